"""Finds the first node whose result is wrong.

Exposing inner tensors changes how a backend fuses nodes. So each trial cuts the graph off at one tensor, and leaves
all before it as it ships.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from qnnkit import ops
from qnnkit.base.errors import QnnError
from qnnkit.ir.program import Node, Tensor
from qnnkit.ir.simplify import is_constant
from qnnkit.probing.probe import Sample
from qnnkit.probing.verification.comparison import Comparison, ancestors
from qnnkit.probing.verification.tolerance import TELLING_DB, Verdict


@dataclass(frozen=True)
class Divergence:
    """Where a backend first leaves the right values."""

    node: str
    """The model's name for the node."""
    op: str
    """Its QNN op."""
    sample: int
    """The first sample that shows it, counted from 0."""
    overflow: bool
    """Whether the node gives infinity or NaN on `htp` too, so that the fault is the model's and not the backend's."""
    detail: str
    """How wrong its result is."""

    def __str__(self) -> str:
        if self.overflow:
            return f"node '{self.node}' ({self.op}) is the first to give infinity or NaN in float16"
        return f"node '{self.node}' ({self.op}) is the first to diverge: {self.detail}"


def locate(
    whole: Comparison, output: str, verdict: Verdict, sample: Sample, number: int, *, made_up: bool
) -> tuple[Divergence, Tensor]:
    """The cause of an output's `verdict`, and the tensor at which it shows."""
    tensor = whole.program.outputs[output]
    details = {tensor: verdict.detail}

    def diverges(probed: Tensor) -> bool | None:
        with contextlib.suppress(QnnError), whole.of(probed) as part:  # A backend may refuse a tensor as an output.
            (found,) = part.judge(sample, skips_overflow=True).values()
            details[probed] = found.detail
            return found.status == "diverges"
        return None

    def overflows(probed: Tensor) -> bool:
        with whole.of(probed) as part:
            return part.overflows(sample)

    first = _first(tensor, diverges)
    # An infinity that real inputs bring about and `htp` gets over is part of the model, which the backend must compute.
    may_overflow = first.producer and (made_up or verdict.htp_sqnr is None or verdict.htp_sqnr < TELLING_DB)
    nearby = [x for x in (first, *_culprit(first).operands) if _is_cut_point(x)] if may_overflow else []
    if overflowing := next(filter(overflows, nearby), None):
        first = _first(overflowing, overflows)
    node, op = (_culprit(first).source, _culprit(first).op_type) if first.producer else (output, "output")
    return Divergence(node, op, number, overflowing is not None, details.get(first, verdict.detail)), first


def _first(bad: Tensor, is_bad: Callable[[Tensor], bool | None]) -> Tensor:
    """A bad tensor that is computed from sound ones, found as `git bisect` does. `None` means "cannot tell"."""
    earlier = ancestors(bad) - {bad}
    suspects = [x for node in bad.program for x in node.outputs if x in earlier and _is_cut_point(x)]
    while suspects:
        middle = suspects.pop(len(suspects) // 2)
        if (found := is_bad(middle)) is not None:
            earlier = ancestors(middle)
            suspects = [x for x in suspects if (x in earlier) == found]
            bad = middle if found else bad
    return bad


def _is_cut_point(tensor: Tensor) -> bool:
    """Not inside a quantized op, which a cut would turn into a float one."""
    computed = tensor.producer is not None and not is_constant(tensor.producer)
    return computed and not tensor.dtype.is_quantized and not _is_about_to_be_quantized(tensor)


def _is_about_to_be_quantized(tensor: Tensor) -> bool:
    if isinstance(tensor.producer, ops.Dequantize) or not tensor.consumers:
        return False
    return all(
        isinstance(node, ops.Quantize) or (_only_passes_on(node) and _is_about_to_be_quantized(node.out))
        for node in tensor.consumers
    )


def _only_passes_on(node: Node) -> bool:
    return isinstance(node, ops.Quantize | ops.Dequantize | ops.Reshape | ops.Transpose | ops.Relu | ops.ReluMinMax)


def _culprit(tensor: Tensor) -> Node:
    """The node that computes a cut point: for a dequantized one, the op before the Quantize."""
    node = tensor.producer
    assert node
    while _only_passes_on(node) and (earlier := node.operands[0]).producer and not _is_cut_point(earlier):
        node = earlier.producer
    return node
