"""Runs samples in float32 and in float16, side by side, and records how each tensor fares."""

import contextlib
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qnnkit import Array, DType, Node, QnnError, Tensor, ops
from qnnkit.extend import FLOAT16_MAX, Shapes
from qnnkit.probing import Probe, RunConfig, Segment, Subgraph, Values, clamped, probes
from qnnkit.sizes import size_mismatch
from qnnkit.targets import htp_limits
from qnnkit.tooling import Batch, real_values
from qnnkit_accuracy.measure.dumps import Dump
from qnnkit_accuracy.measure.importing import CheckedModel, opened
from qnnkit_accuracy.measure.masks import Masks
from qnnkit_accuracy.measure.quantization import FloatOriginal
from qnnkit_accuracy.measure.statistics import (
    FLOAT16_SMALLEST_NORMAL,
    MASK_FLOOR,
    Errors,
    Share,
    compare,
    errors_of,
    peak_of,
    range_of,
)
from qnnkit_accuracy.measure.survey import Constant, Run, Statistics, Tally
from qnnkit_accuracy.measure.ties import is_choice, near_ties

log = logging.getLogger(__name__)

_CARRIED_BYTES = 64 << 20

Observer = Callable[[int, str, Values, Values], None]
"""Takes a sample's index, a tensor's name, and the values of the float32 and the float16 run."""


class _Runs(NamedTuple):
    """One sample's values in one segment, or in one tile of it."""

    exact: Values
    half: Values
    alone: Values
    """What each node gives in float16, fed with the exact values."""


class _Errors(NamedTuple):
    """Those of one sample's tensors in one segment, over the tiles so far."""

    drift: Tally[Errors]
    alone: Tally[Errors]


@dataclass(frozen=True)
class Job:
    """What to measure. It can be sent to another process, if its models are paths or messages."""

    model: object
    masks: Masks
    engine: RunConfig
    dump: Path | None = None
    reference: object = None
    shapes: Shapes = field(default_factory=dict)


def measure(job: Job, batches: Sequence[Batch], advance: Callable[[float], None] = lambda share: None) -> Statistics:
    """The statistics of some samples. `advance` hears of each share of the work that is done."""
    model = opened(job.model, job.engine, job.shapes)
    reference = None if job.reference is None else opened(job.reference, job.engine, job.shapes)
    if len({tuple(array.shape for array in batch.inputs.values()) for batch in batches}) > 1:
        try:
            return _measure(job, model, reference, batches, advance, others=[batch.inputs for batch in batches])
        except QnnError as reason:  # If the shapes are not to blame, it comes again.
            log.info("the model will be prepared for each sample's shapes: %s %s", reason.summary, reason.cause)
    return _measure(job, model, reference, batches, advance, others=[])


def _measure(
    job: Job,
    model: CheckedModel,
    reference: CheckedModel | None,
    batches: Sequence[Batch],
    advance: Callable[[float], None],
    others: Sequence[Mapping[str, Array]],
) -> Statistics:
    """`others` are the samples that each translation must suit, beside the one that it is made for."""
    catalog = job.engine.catalog()
    # A choice ends its segment, so that near ties can be settled before any node reads it.
    # A dump and a float model give whole tensors, which are compared with whole ones.
    tiled = not job.dump and not reference
    probe_for = partial(Probe, model, catalog, ends_segment=is_choice, others=others, tiled=tiled)
    total, fused = Statistics(), None
    for written, group in probes(batches, partial(probe_for, fuse=False), _CARRIED_BYTES):
        if fused is None or not fused.suits(group[0].inputs):
            fused = probe_for(group[0].inputs)
        statistics = Statistics(samples=sum(len(batch.numbers) for batch in group))
        _note_limits(fused, statistics)
        fused_run = _Recorder(job, fused, group, statistics.fused)
        recorders = [fused_run]
        if anything_fuses := fused.places.keys() != written.places.keys():
            recorders.insert(0, _Recorder(job, written, group, statistics.written))
        if job.dump:  # A device may have fused less than qnnkit does.
            dump = Dump(job.dump, recorders[0].probe, group, job.masks.tensors, statistics.device)
            recorders[0].observers.append(dump.observe)
        with contextlib.ExitStack() as stack:
            if reference:
                original = FloatOriginal(reference, model, fused, group, catalog, job.engine)
                fused_run.observers.append(stack.enter_context(contextlib.closing(original)).recorder(statistics))
            for recorder in recorders:
                recorder.record(advance, len(group) / len(batches) / len(recorders))
        if not anything_fuses:
            statistics.written.absorb(statistics.fused)
        total.absorb(statistics)
    return total


def _note_limits(probe: Probe, statistics: Statistics) -> None:
    for node in probe.program:
        statistics.limits.update({(node.source, sentence): None for sentence in htp_limits.violations(node)})


class _Recorder:
    """Measures samples on their way through one translation."""

    def __init__(self, job: Job, probe: Probe, batches: Sequence[Batch], run: Run) -> None:
        self.probe = probe
        self.observers: list[Observer] = []
        self._job = job
        self._batches = batches
        self._run = run
        named = {**probe.names, **{tensor: [name] for name, tensor in probe.program.inputs.items()}}
        self._masked = {tensor for tensor, names in named.items() if names[0] in job.masks.tensors}
        self._masked |= {tensor for tensor, source in probe.size_constants.items() if source in job.masks.nodes}
        self._cut = {tensor for tensor in probe.names if not probe.depends_on_data(tensor)}

    def record(self, advance: Callable[[float], None], share: float) -> None:
        """Measure every tensor. It is this `share` of the work that `advance` hears of."""
        job, samples = self._job, [batch.inputs for batch in self._batches]
        self._record_edges(self._run)
        with contextlib.ExitStack() as stack:

            def walk(config: RunConfig, *, every: bool = False) -> Iterator[Values]:
                return stack.enter_context(contextlib.closing(self.probe.walk(samples, config, every=every)))

            exact_walk = walk(replace(job.engine, float16=False), every=True)
            half_walk = walk(job.engine)
            for segment in self.probe.segments:
                with self._nodes_alone(segment) as alone:
                    for index, sample in enumerate(samples):
                        exact_tiles = itertools.islice(exact_walk, len(self.probe.tiles(segment, sample)))
                        tiles = (_Runs(exact, next(half_walk), alone(exact)) for exact in exact_tiles)
                        self._record_sample(segment, index, tiles)
                advance(share / len(self.probe.segments))

    def _record_sample(self, segment: Segment, index: int, tiles: Iterable[_Runs]) -> None:
        run, errors = self._run, _Errors(Tally(), Tally())
        shapes: dict[Tensor, list[int]] = {}
        for runs in tiles:
            self._record_tile(segment, index, runs, errors)
            for tensor in filter(self.probe.names.__contains__, segment.results):
                if tensor in shapes:
                    shapes[tensor][-2] += runs.exact[tensor].shape[-2]
                else:
                    shapes[tensor] = list(runs.exact[tensor].shape)
        for tensor, shape in shapes.items():
            for name in self.probe.names[tensor]:
                run.shapes[name] = tuple(shape[axis] for axis in self.probe.places[name].perm)
        for tally, own in zip((run.drift, run.alone), errors, strict=True):
            for name, found in own.items():
                tally.add(name, found.agreement)

    def _record_tile(self, segment: Segment, index: int, runs: _Runs, errors: _Errors) -> None:
        sample = self._batches[index].numbers[0]
        for node in filter(is_choice, segment.nodes):
            self._run.ties.add(node.source, _settle_ties(node, runs.exact, runs.half))
            _settle_ties(node, runs.exact, runs.alone)
        for tensor in segment.results:
            if tensor not in self.probe.names:
                self._record_inner(self._run, tensor, runs.exact[tensor], sample)
                continue
            self._record_named(tensor, runs, sample, errors)
            for observer, name in itertools.product(self.observers, self.probe.names[tensor]):
                observer(index, name, runs.exact, runs.half)

    def _record_named(self, tensor: Tensor, runs: _Runs, sample: int, errors: _Errors) -> None:
        name = self.probe.names[tensor][0]
        expected, half, alone = self._comparable(tensor, *runs)
        assert expected is not None
        if _is_narrowed_by_readers(tensor):
            half, alone = (None if array is None else _in_float16(array) for array in (half, alone))
        self._run.ranges.add(name, range_of(expected, sample))
        for tally, actual in zip(errors, (half, alone), strict=True):
            if actual is not None:
                tally.add(name, errors_of(expected, actual))
        if half is None:
            self._run.lost[name] = None

    @contextlib.contextmanager
    def _nodes_alone(self, segment: Segment) -> Iterator[Callable[[Values], Values]]:
        """A function that gives what each node makes, in float16, of the float32 run's values."""
        subgraph = Subgraph(segment, self.probe.names, self._cut)

        def alone(exact: Values) -> Values:
            fed = {x: clamped(exact[x]) if x in self._masked else exact[x] for x in subgraph.fed}
            return subgraph.attempt(model, fed) if model else {}

        with self._job.engine.load(subgraph) if subgraph.results else contextlib.nullcontext() as model:
            yield alone

    def _comparable(self, tensor: Tensor, exact: Values, *others: Values) -> list[Array | None]:
        """A tensor's real values in each run, without the elements that a mask leaves out."""
        arrays = [real_values(run[tensor], tensor.type) if tensor in run else None for run in (exact, *others)]
        if tensor not in self._masked:
            return arrays
        kept = np.abs(exact[tensor]) < MASK_FLOOR
        return [array[kept] if array is not None and array.shape == kept.shape else array for array in arrays]

    def _record_inner(self, run: Run, tensor: Tensor, array: Array, sample: int) -> None:
        if (node := tensor.producer) and tensor.dtype is DType.FLOAT32 and not node.moves_data:
            kept = np.abs(array) < MASK_FLOOR if node.source in self._job.masks.nodes else ...
            run.inner.add(node.source, range_of(array[kept], sample))

    def _record_edges(self, run: Run) -> None:
        """Record the inputs, and what needs no run."""
        run.types.update(self.probe.types)
        feeds = [self.probe.feeds(batch.inputs) for batch in self._batches]
        for name, tensor in self.probe.program.inputs.items():
            if tensor.dtype is DType.FLOAT32 and not all(_spares_float16(reader) for reader in tensor.consumers):
                run.sources[name] = ""
                for batch, values in zip(self._batches, feeds, strict=True):
                    (array,) = self._comparable(tensor, values)
                    assert array is not None
                    agreement = compare(array, _in_float16(array))
                    run.ranges.add(name, range_of(array, batch.numbers[0]))
                    run.drift.add(name, agreement)
                    run.alone.add(name, agreement)
        for tensor, (name, *others) in self.probe.names.items():
            run.aliases.update(dict.fromkeys(others, name))
            computed_in_float16 = tensor.dtype is DType.FLOAT32 and not _spares_float16(tensor.producer)
            if tensor.producer and (computed_in_float16 or _is_narrowed_by_readers(tensor)):
                run.sources[name] = tensor.producer.source
        self._record_constants(run, feeds)

    def _record_constants(self, run: Run, feeds: Sequence[Values]) -> None:
        first_readers = {x: node for node in reversed(list(self.probe.program)) for x in node.operands}
        for tensor, node in first_readers.items():
            if tensor.dtype is not DType.FLOAT32 or _spares_float16(node):
                continue
            varies = tensor in self.probe.size_constants
            arrays = [values[tensor] for values in feeds] if varies else [] if tensor.data is None else [tensor.data]
            for peak in map(peak_of, arrays):
                if peak > FLOAT16_MAX or 0 < peak < FLOAT16_SMALLEST_NORMAL:
                    if varies and tensor not in self._masked:
                        raise size_mismatch(f"'{tensor.name}' has to be a constant, so that it is fitted to float16.")
                    run.constants[Constant(node.source, tensor.name, peak)] = None


def _settle_ties(node: Node, exact: Values, values: Values) -> Share:
    """Give a run float32's choice wherever it was a near tie, so that what follows is judged on its own."""
    choice = node.outputs[-1]
    expected, actual = exact[choice], values.get(choice)
    operands = [array for x in node.operands if (array := exact.get(x, x.data)) is not None]
    if actual is None or actual.shape != expected.shape or len(operands) < len(node.operands):
        return Share(0, expected.size)
    ties = near_ties(node, operands, expected, actual)
    values[choice] = np.where(ties, expected, actual)
    return Share(int(np.count_nonzero(ties)), expected.size)


def _is_narrowed_by_readers(tensor: Tensor) -> bool:
    """Whether a node gives float32, as a Cast of integers does, that becomes float16 only where it is read."""
    if tensor.dtype is not DType.FLOAT32 or not (node := tensor.producer):
        return False
    stays_wide = _spares_float16(node) or all(x.dtype is not DType.FLOAT32 for x in node.operands)
    return stays_wide and not all(_spares_float16(reader) for reader in tensor.consumers)


def _in_float16(array: Array) -> Array:
    with np.errstate(over="ignore"):
        return array.astype(np.float16)


def _spares_float16(node: object) -> bool:
    return isinstance(node, ops.Quantize | ops.Dequantize) or getattr(node, "keeps_precision", False)
