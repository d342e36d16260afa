"""Runs the float model over the samples, and keeps only figures that merge."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import onnx

from qnnkit import Array
from qnnkit.probing import Probe, RunConfig, probes, sweep
from qnnkit.tooling import Batch, usage_error
from qnnkit_accuracy.api import MASK_FLOOR
from qnnkit_onnx.api import OnnxModel
from qnnkit_quantize.calibration.padding import Padding, unpadded
from qnnkit_quantize.calibration.samples import Subset
from qnnkit_quantize.calibration.unfolding import Unfolding
from qnnkit_quantize.graph.outline import Outline
from qnnkit_quantize.methods import Histogram, Moments

_CARRIED_BYTES = 256 << 20
_ROWS_AT_ONCE = 1024  # Fewer would spend the time on adding up large matrices.
_TASKS_UNDER_WAY = 4  # Each may bring back hundreds of megabytes.


@dataclass(frozen=True)
class Wanted:
    """What to measure."""

    histograms: Sequence[str] = ()
    masked: frozenset[str] = frozenset()
    softmax_axes: Mapping[str, int] = field(default_factory=dict)
    channel_axes: Mapping[str, int] = field(default_factory=dict)
    unfoldings: Sequence[Unfolding] = ()


@dataclass(frozen=True)
class Channels:
    """For each channel of a tensor."""

    peaks: Array
    runners_up: Array
    """The peaks without the sample that reaches each."""
    squares: Array
    count: int

    def merged(self, other: "Channels") -> "Channels":
        *_, runners_up, peaks = np.sort([self.peaks, self.runners_up, other.peaks, other.runners_up], axis=0)
        return Channels(peaks, runners_up, self.squares + other.squares, self.count + other.count)


@dataclass
class Statistics:
    """By tensor, without padded positions and masked scores."""

    histograms: dict[str, Histogram] = field(default_factory=dict)
    softmax_floors: dict[str, float] = field(default_factory=dict)
    """A score at which a whole row of them would weigh no more than the best score of any row."""
    mask_signs: set[tuple[str, int]] = field(default_factory=set)
    """The tensors that held a mask's value, and its sign."""
    channels: dict[str, Channels] = field(default_factory=dict)
    moments: dict[Unfolding, Moments] = field(default_factory=dict)

    def absorb(self, other: "Statistics") -> None:
        """Take in what was measured on later samples."""
        for name, histogram in other.histograms.items():
            self.histograms[name] = self.histograms[name].merged(histogram) if name in self.histograms else histogram
        for name, floor in other.softmax_floors.items():
            self.softmax_floors[name] = min(floor, self.softmax_floors.get(name, floor))
        self.mask_signs |= other.mask_signs
        for name, channels in other.channels.items():
            self.channels[name] = self.channels[name].merged(channels) if name in self.channels else channels
        while other.moments:  # They are large, so each goes as soon as it has been counted.
            unfolding, moments = other.moments.popitem()
            if self.moments.setdefault(unfolding, moments) is not moments:
                self.moments[unfolding].absorb(moments)


@dataclass(frozen=True)
class Calibration:
    """The samples, and where to run them."""

    batches: Subset
    padding: Padding | None
    executor: Executor | None

    def measure(self, outline: Outline, wanted: Wanted, label: str) -> Statistics:
        """One sweep over the samples."""
        model = outline.model.proto if self.executor else outline.model
        task, total = partial(_measure, model, outline.config, wanted, self.padding), Statistics()
        for statistics in sweep(task, self.batches, self.executor, label, tasks_under_way=_TASKS_UNDER_WAY):
            total.absorb(statistics)
        return total


def _measure(
    source: OnnxModel | onnx.ModelProto,
    config: RunConfig,
    wanted: Wanted,
    padding: Padding | None,
    batches: Sequence[Batch],
    advance: Callable[[float], None] = lambda share: None,
) -> Statistics:
    model, total = source if isinstance(source, OnnxModel) else OnnxModel(source), Statistics()
    names = dict.fromkeys([*wanted.histograms, *wanted.channel_axes, *(way.tensor for way in wanted.unfoldings)])
    pending: defaultdict[Unfolding, list[Array]] = defaultdict(list)

    def count_rows(unfolding: Unfolding) -> None:
        total.absorb(Statistics(moments={unfolding: Moments(np.concatenate(pending.pop(unfolding), axis=1))}))

    for probe, group in probes(batches, partial(Probe, model.with_outputs([*names]), config.catalog()), _CARRIED_BYTES):
        for number, name, values, counted in _tensors(probe, group, padding, config):
            total.absorb(_statistics_of(name, values, counted, wanted, number))
            for unfolding in (way for way in wanted.unfoldings if way.tensor == name):
                pending[unfolding].append(unfolding.rows(values, counted, number))
                if sum(rows.shape[1] for rows in pending[unfolding]) >= _ROWS_AT_ONCE:
                    count_rows(unfolding)
            advance(1 / len(names) / len(batches))
    for unfolding in list(pending):
        count_rows(unfolding)
    return total


def _tensors(
    probe: Probe, batches: Sequence[Batch], padding: Padding | None, config: RunConfig
) -> Iterator[tuple[int, str, Array, Array | None]]:
    """A sample's number, an output's name, its values, and which of them are not padding."""
    runs: list[tuple[Mapping[str, Array], int | None]] = []  # A repadded sample runs just before its original.
    for batch in batches:
        if padding and (repadded := padding.repadded(batch.inputs)):
            runs.append((repadded, None))
        runs.append((batch.inputs, batch.numbers[0]))
    repadded_values: dict[tuple[int, str], Array] = {}
    for index, name, values in probe.stream_outputs([inputs for inputs, _ in runs], config):
        if (number := runs[index][1]) is None:
            repadded_values[index + 1, name] = values
        else:
            yield number, name, values, unpadded(values, repadded_values.pop((index, name), None))


def _statistics_of(name: str, values: Array, counted: Array | None, wanted: Wanted, sample: int) -> Statistics:
    found = Statistics()
    if name in wanted.masked:
        found.mask_signs = {(name, sign) for sign in (-1, 1) if np.any(sign * values >= MASK_FLOOR)}
        unmasked = np.abs(values) < MASK_FLOOR
        counted = unmasked if counted is None else counted & unmasked
    if name in wanted.histograms:
        histogram = Histogram.of(values if counted is None else values[counted])
        if not math.isfinite(histogram.high - histogram.low):
            finite = np.isfinite(values)
            if np.isnan(values if counted is None else values[counted]).any():
                summary = f"the float model gives NaN at '{name}' for sample {sample}."
                raise usage_error(summary, "check that the samples are prepared as the model expects.")
            counted = finite if counted is None else counted & finite
            histogram = Histogram.of(values[counted])
        found.histograms[name] = histogram
    if (axis := wanted.softmax_axes.get(name)) is not None:
        best = values.max(axis, initial=-math.inf, where=True if counted is None else counted)
        if np.isfinite(best).any():
            found.softmax_floors[name] = float(best[np.isfinite(best)].min()) - math.log(values.shape[axis])
    if (axis := wanted.channel_axes.get(name)) is not None:
        kept = values if counted is None else np.where(counted, values, 0)
        rows = np.moveaxis(kept, axis, -1).reshape(-1, values.shape[axis])
        peaks = np.maximum(rows.max(axis=0, initial=0), -rows.min(axis=0, initial=0))
        found.channels[name] = Channels(
            peaks, 0 * peaks, np.einsum("ij,ij->j", rows, rows).astype(np.float64), len(rows)
        )
    return found
