"""Turns what the library logs of a refusal into its reason, and a remedy that fits."""

import re
from typing import NamedTuple

from qnnkit import DType, Node, QnnError
from qnnkit.targets import Chip

NO_FLOAT16 = "doesn't support FP16"
"""How the library says that a chip has none."""
NO_SHARED_WEIGHTS = "Shared weights buffer isn't supported"

_OTHER_OPS = "build it from other ops, or end the model before it and compute the rest on the CPU."
_BOILERPLATE = re.compile(
    r"validateOpConfig failed|Failed to (validate op|construct common node|add node)|prepare failed|^\.\."
)
_SOURCE_LINE = re.compile(r"\w+\.cc:\d+:+(ERROR:)?\s*")


class Reason(NamedTuple):
    """Why a node is refused, and what to do about it."""

    cause: str
    remedy: str


def reason_for(node: Node, error: QnnError, chip: Chip) -> Reason:
    """The reason behind an error about a node. `-v` shows the library's own words."""
    said = " ".join(filter(None, [error.summary, error.cause]))
    if NO_FLOAT16 in said:
        return Reason(f"{chip.name} has no float16, and this node computes in floats.", _quantize_for(chip))
    if violation := chip.quantization.violation(node):
        return Reason(f"on {chip.name}, {violation}", _quantize_for(chip))
    if "Unsupported input/output datatypes" in said:
        return Reason(f"the library has no {node.op_type} for these element types.", _other_types(node, chip))
    if rank := re.search(r"incorrect Rank (\d+)", said):
        cause = f"the library's {node.op_type} does not take a tensor of rank {rank[1]}."
        return Reason(cause, "reshape around it, so that it has four axes.")
    if needed := re.search(r"fit in TCM\. Requires (\d+) bytes", said):
        cause = f"the library cannot tile it, and it needs {int(needed[1]) / 2**20:.1f} MB of VTCM at once."
        has = f"{chip.name} has {chip.vtcm_mb} MB: " if chip.vtcm_mb else ""
        return Reason(cause, f"{has}split its longest axis, or use smaller inputs or narrower types.")
    if "could not create op" in said:
        return Reason(f"the library accepts {node.op_type}, and has no kernel for these types and sizes.", _OTHER_OPS)
    if "empty tensors" in said:
        return Reason(said, "give every input a size of at least 1, and remove what computes nothing.")
    logged = said.partition("the library logged: ")[2].removesuffix(".").split("; ")
    lines = [_SOURCE_LINE.sub("", line) for line in logged if line and not _BOILERPLATE.search(line)]
    return Reason(f"the library says: {'; '.join(lines)}." if lines else said, _OTHER_OPS)


def data_dependent_size(node: Node) -> Reason:
    """For a node such as NonZero."""
    return Reason(
        "the size of its result depends on the data, and every size on the NPU is fixed.",
        f"end the model before '{node.source}', and compute the rest on the CPU.",
    )


def refusing(node: Node, error: QnnError) -> QnnError:
    """An error, marked as the refusal of one node, which an EPContext model can then leave to the CPU."""
    error.refused_nodes = {node.source: error.cause}
    return error


def _quantize_for(chip: Chip) -> str:
    soc = chip.name if chip.hexagon else chip.model
    return f"quantize the float model for this chip: `qnnkit quantize MODEL --inputs SAMPLES --soc {soc} -o OUT.onnx`."


def _other_types(node: Node, chip: Chip) -> str:
    dtypes = {tensor.dtype for tensor in (*node.operands, *node.outputs)}
    if dtypes & {DType.FLOAT64, DType.UINT64}:
        return "export the model with float32 for float64, and int32 for uint64."
    if any(dtype.is_quantized for dtype in dtypes):
        return _quantize_for(chip)
    if any(dtype.is_integer and dtype.bits < 32 for dtype in dtypes):
        return "export the model with int32 in place of its narrow integers."
    if not any(dtype.is_float for dtype in dtypes) and chip.float16:
        return "cast its inputs to float32 first, if float16 holds their values."
    return _OTHER_OPS
