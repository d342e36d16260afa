"""Runs samples in float32 and in float16, side by side, and records how each tensor fares."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from qnnkit import Array, DType, Node, Tensor, ops
from qnnkit.extend import FLOAT16_MAX
from qnnkit.targets import htp_limits
from qnnkit.tooling import Batch, real_values
from qnnkit_accuracy.measure.dumps import Dump
from qnnkit_accuracy.measure.importing import opened
from qnnkit_accuracy.measure.instrumented import InstrumentedModel
from qnnkit_accuracy.measure.masks import Masks
from qnnkit_accuracy.measure.quantization import FloatOriginal
from qnnkit_accuracy.measure.segments import SEGMENT_BYTES, RunConfig, Segment, Subgraph, Values, byte_count, walk
from qnnkit_accuracy.measure.statistics import FLOAT16_SMALLEST_NORMAL, MASK_FLOOR, Share, compare, peak_of, range_of
from qnnkit_accuracy.measure.survey import Constant, Run, Statistics
from qnnkit_accuracy.measure.ties import is_choice, near_ties

Observer = Callable[[int, str, Values, Values], None]
"""Takes a sample's index, a tensor's name, and the values of the float32 and the float16 run."""


@dataclass(frozen=True)
class Job:
    """What to measure. It can be sent to another process, if its models are paths or messages."""

    model: object
    masks: Masks
    engine: RunConfig
    other_backend: RunConfig | None = None
    dump: Path | None = None
    reference: object = None
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)


def measure(job: Job, batches: Sequence[Batch], advance: Callable[[float], None] = lambda _: None) -> Statistics:
    """Statistics some samples. `advance` hears of the progress, in samples."""
    model, catalog, whole = opened(job.model, job.engine, job.shapes), job.engine.catalog(), Statistics()
    reference = None if job.reference is None else opened(job.reference, job.engine, job.shapes)
    while batches:
        fused, written = (InstrumentedModel(model, catalog, batches[0].inputs, fuse=fuse) for fuse in (True, False))
        alike = [batches[0], *itertools.takewhile(written.suits, batches[1:])]
        batches, statistics = batches[len(alike) :], Statistics()
        _note_limits(fused, statistics)
        subjects = [(written, statistics.written), (fused, statistics.fused)]
        if nothing_fuses := fused.places.keys() == written.places.keys():
            del subjects[0]
        # A segment is prepared once for as many samples as can be carried from one segment to the next.
        carried = max((byte_count(segment.survivors) for segment in written.segments), default=0)
        count = max(SEGMENT_BYTES // max(2 * carried, 1), 1)
        for some in (alike[start : start + count] for start in range(0, len(alike), count)):
            for instrumented, run in subjects:
                with contextlib.ExitStack() as stack:
                    passing = _Pass(job, instrumented, some, stack)
                    if job.dump and instrumented is subjects[0][0]:
                        passing.observers.append(
                            Dump(job.dump, instrumented, some, job.masks.tensors, statistics.device).observe
                        )
                    if reference and instrumented is fused:
                        original = FloatOriginal(reference, model, instrumented, some, catalog, job.engine)
                        stack.callback(original.close)
                        passing.observers.append(original.recorder(statistics))
                    share = (
                        sum(len(batch.numbers) for batch in some) / len(subjects) / max(len(instrumented.segments), 1)
                    )
                    for _ in passing.record(run, statistics if job.other_backend and instrumented is fused else None):
                        advance(share)
        if nothing_fuses:
            statistics.written.absorb(statistics.fused)
        whole.absorb(statistics)
    return whole


def _note_limits(instrumented: InstrumentedModel, statistics: Statistics) -> None:
    for node in instrumented.program:
        statistics.limits.update({(node.source, sentence): None for sentence in htp_limits.violations(node)})
        on_floats = any(x.dtype.is_float for x in node.operands) and not isinstance(node, ops.Quantize)
        if on_floats and not node.keeps_precision:
            statistics.float_nodes[node.source] = None


class _Pass:
    """Samples of one shape on their way through one translation."""

    def __init__(
        self, job: Job, instrumented: InstrumentedModel, batches: Sequence[Batch], stack: contextlib.ExitStack
    ) -> None:
        self.observers: list[Observer] = []
        self._job = job
        self._instrumented = instrumented
        self._batches = batches
        self._stack = stack
        self._feeds = [instrumented.feeds(batch.inputs) for batch in batches]
        named = {**instrumented.names, **{tensor: [name] for name, tensor in instrumented.program.inputs.items()}}
        self._masked = {tensor for tensor, names in named.items() if names[0] in job.masks.tensors}
        self._cut = {tensor for tensor in instrumented.names if not any(tensor.type.dynamic)}

    def record(self, run: Run, with_device: Statistics | None) -> Iterator[None]:
        """Measure every tensor, pausing after each segment."""
        job, names = self._job, self._instrumented.names
        self._record_edges(run)
        exact_walk, half_walk = self._walk(replace(job.engine, float16=False), every=True), self._walk(job.engine)
        device_walk = self._walk(job.other_backend) if with_device and job.other_backend else itertools.repeat({})
        for segment in self._instrumented.segments:
            for index, (exact, alone) in enumerate(self._with_nodes_alone(segment, exact_walk)):
                half, device, sample = next(half_walk), next(device_walk), self._batches[index].numbers[0]
                for node in filter(is_choice, segment.nodes):
                    run.ties.add(node.source, _settle_ties(node, exact, half))
                    _settle_ties(node, exact, alone)
                    _settle_ties(node, exact, device)
                for tensor in segment.results:
                    if tensor not in names:
                        self._record_inner(run, tensor, exact[tensor], sample)
                        continue
                    name, (expected, *actual) = names[tensor][0], self._comparable(tensor, exact, half, alone, device)
                    assert expected is not None
                    for each in names[tensor]:
                        run.shapes[each] = exact[tensor].transpose(self._instrumented.places[each].perm).shape
                    if _is_narrowed_by_readers(tensor):
                        actual[:2] = (None if array is None else _in_float16(array) for array in actual[:2])
                    run.ranges.add(name, range_of(expected, sample))
                    tallies = (run.drift, run.alone, with_device.device if with_device else None)
                    for tally, array in zip(tallies, actual, strict=True):
                        if tally is not None and array is not None:
                            tally.add(name, compare(expected, array))
                    if tensor not in half:
                        run.lost[name] = None
                    for observer, each in itertools.product(self.observers, names[tensor]):
                        observer(index, each, exact, half)
            yield

    def _walk(self, engine: RunConfig, *, every: bool = False) -> Iterator[Values]:
        steps = walk(self._instrumented.segments, self._feeds, engine, None if every else self._instrumented.names)
        return self._stack.enter_context(contextlib.closing(steps))

    def _with_nodes_alone(self, segment: Segment, exact_walk: Iterator[Values]) -> Iterator[tuple[Values, Values]]:
        """Each sample's float32 values, and what each node makes of those in float16."""
        piece = Subgraph(segment, self._instrumented.names, self._cut)
        with self._job.engine.load(piece) if piece.results else contextlib.nullcontext() as model:
            for exact in itertools.islice(exact_walk, len(self._batches)):
                fed = {x: _clamped(exact[x]) if x in self._masked else exact[x] for x in piece.fed}
                yield exact, piece.attempt(model, fed) if model else {}

    def _comparable(self, tensor: Tensor, exact: Values, *others: Values) -> list[Array | None]:
        """A tensor's real values in each run, without the elements that a mask leaves out."""
        arrays = [real_values(run[tensor], tensor.type) if tensor in run else None for run in (exact, *others)]
        if tensor not in self._masked:
            return arrays
        kept = np.abs(exact[tensor]) < MASK_FLOOR
        return [each[kept] if each is not None and each.shape == kept.shape else each for each in arrays]

    def _record_inner(self, run: Run, tensor: Tensor, array: Array, sample: int) -> None:
        if (node := tensor.producer) and tensor.dtype is DType.FLOAT32 and not node.moves_data:
            kept = np.abs(array) < MASK_FLOOR if node.source in self._job.masks.nodes else ...
            run.inner.add(node.source, range_of(array[kept], sample))

    def _record_edges(self, run: Run) -> None:
        """Record the inputs, and what needs no run."""
        run.types.update(self._instrumented.types)
        for name, tensor in self._instrumented.program.inputs.items():
            if tensor.dtype is DType.FLOAT32 and not all(_spares_float16(reader) for reader in tensor.consumers):
                run.sources[name] = ""
                for batch, feeds in zip(self._batches, self._feeds, strict=True):
                    (array,) = self._comparable(tensor, feeds)
                    assert array is not None
                    agreement = compare(array, _in_float16(array))
                    run.ranges.add(name, range_of(array, batch.numbers[0]))
                    run.drift.add(name, agreement)
                    run.alone.add(name, agreement)
        for tensor, (name, *others) in self._instrumented.names.items():
            run.aliases.update(dict.fromkeys(others, name))
            computed_in_float16 = tensor.dtype is DType.FLOAT32 and not _spares_float16(tensor.producer)
            if tensor.producer and (computed_in_float16 or _is_narrowed_by_readers(tensor)):
                run.sources[name] = tensor.producer.source
        first_readers = {x: node for node in reversed(list(self._instrumented.program)) for x in node.operands}
        for tensor, node in first_readers.items():
            if tensor.data is None or tensor.dtype is not DType.FLOAT32 or _spares_float16(node):
                continue
            if (peak := peak_of(tensor.data)) > FLOAT16_MAX or 0 < peak < FLOAT16_SMALLEST_NORMAL:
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


def _clamped(mask: Array) -> Array:
    """A mask as a float16 run has it, where its constant was clamped."""
    return np.where(np.isfinite(mask), np.clip(mask, -FLOAT16_MAX, FLOAT16_MAX), mask)
