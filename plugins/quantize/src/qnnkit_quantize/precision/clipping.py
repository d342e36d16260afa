"""Clips the 8-bit activations that cost most by what it does to the outputs, which their own error does not tell.

A norm hides how large an outlier was, for one, and a layer may read its small channels with large weights.
"""

import numpy as np

from qnnkit.probing import Replay
from qnnkit.tooling import Progress
from qnnkit_accuracy.api import relative_noise
from qnnkit_quantize.encodings.activations import Ranges
from qnnkit_quantize.graph.layers import Network
from qnnkit_quantize.methods import Encoding
from qnnkit_quantize.scoring import Judge

_BITS = 8
_RANKING_SAMPLES = 2
_MOST_TUNED = 24
_NOTABLE_SHARE = 0.01
_SHRINKINGS = (0.7, 0.5, 0.35, 0.25, 0.125, 0.06, 0.03)
_WIDENINGS = (1.4, 2.0)
_WORTHWHILE = 0.6  # A few samples show too little of what clipping costs for a small gain to be trusted.
_HOPELESS = 1.5


def tune_ranges(network: Network, ranges: Ranges, judge: Judge) -> int:
    """Narrow or widen ranges, by the judge's samples, and return how many."""
    outline = network.outline
    names = [name for name in ranges.free_tensors() if name in outline.varying]
    with Replay(outline.model, judge.samples[:_RANKING_SAMPLES], outline.config) as replay:
        noises = {}
        with Progress("weighing each tensor", len(names)) as bar:
            for name in filter(replay.__contains__, names):
                noises[name] = _noise(replay, judge, name, ranges.encoding(name, _BITS))
                bar.advance()
    notable = [name for name, noise in noises.items() if noise > _NOTABLE_SHARE * sum(noises.values())]
    costliest, tuned = sorted(notable, key=lambda name: -noises[name])[:_MOST_TUNED], 0
    with (
        Replay(outline.model, judge.samples, outline.config) as replay,
        Progress("tuning ranges", len(costliest)) as bar,
    ):
        for name in costliest:
            if better := _search(replay, judge, name, ranges):
                ranges.tuned[name] = better
                tuned += 1
            bar.advance()
    return tuned


def _search(replay: Replay, judge: Judge, name: str, ranges: Ranges) -> Encoding | None:
    start, widest = ranges.encoding(name, _BITS), ranges.encoding(name, 16).range
    low, high = start.range
    peak = max(-low, high)
    narrower = [(max(low, -peak * factor), min(high, peak * factor)) for factor in _SHRINKINGS]
    wider = [(max(low * factor, widest[0]), min(high * factor, widest[1])) for factor in _WIDENINGS]
    noises = {start: _noise(replay, judge, name, start)}
    for direction in (narrower, wider):
        for candidate in (Encoding.covering(*ends, _BITS) for ends in direction):
            noises[candidate] = _noise(replay, judge, name, candidate)
            if noises[candidate] > _HOPELESS * min(noises.values()):
                break
        best = min(noises, key=noises.__getitem__)
        if noises[best] < _WORTHWHILE * noises[start]:
            return best
    return None


def _noise(replay: Replay, judge: Judge, name: str, encoding: Encoding) -> float:
    rounded = [
        np.rint(np.clip(array, *encoding.range) / encoding.scale) * encoding.scale for array in replay.arrays(name)
    ]
    return relative_noise(replay, name, rounded, judge.counted)
