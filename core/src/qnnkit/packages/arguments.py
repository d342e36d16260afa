"""A node's parameters and encodings, as qnnkit_kernel.h lays them out for a C kernel."""

from collections.abc import Iterator
from enum import Enum
from typing import Any

from qnnkit.ir.opdef import OpDef
from qnnkit.ir.tensor_type import Quantization
from qnnkit.sizes import Size


def kernel_parameters(node: OpDef) -> tuple[list[Size], list[float]]:
    """A C kernel's `ints` and `floats`. The declaration, not the value, decides the array."""
    ints: list[Size] = []
    floats: list[float] = []
    for name, value in node.params.items():
        if (param := node.declared_params[name]).element_type is Quantization:
            continue
        ints += param.counts(value)
        if param.is_real:
            floats += flat_values(value)
        else:
            ints += flat_values(value)
    return ints, floats


def kernel_encodings(node: OpDef) -> list[float]:
    """A C kernel's `encodings`; empty if the node has no fixed-point tensor."""
    encodings = [tensor and tensor.quantization for tensor in (*node.inputs, *node.outputs)]
    packed: list[float] = []
    for encoding in encodings if any(encodings) else ():
        packed += [len(encoding.scale), encoding.axis or 0, *encoding.scale, *encoding.offset] if encoding else [0, 0]
    return packed


def flat_values(value: Any) -> Iterator[Any]:
    """The numbers that stand for a parameter's value."""
    if isinstance(value, tuple):
        for entry in value:
            yield from flat_values(entry)
    elif isinstance(value, str):
        yield from (*value.encode(), 0)
    elif isinstance(value, Enum):
        yield from flat_values(value.value)
    elif value is not None:
        yield int(value) if isinstance(value, bool) else value
