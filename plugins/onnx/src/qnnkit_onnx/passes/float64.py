"""Takes models off their detours through float64, which no HTP has.

PyTorch's TorchScript exporter makes one for each power and each decomposed norm of a float16 tensor, and for
each `isinf`.
"""

from functools import partial
from typing import Any

import numpy as np

from qnnkit import Builder, DType, Node, Tensor, ops
from qnnkit.extend import Catalog, Program
from qnnkit.passes import cast_back, replace_node, retyped

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def narrow_detours(program: Program, catalog: Catalog) -> None:
    """Compute in float32 whatever float64 holds of float16 data and constants alone, or only classifies."""
    widened: set[Tensor] = set()
    for node in list(program):
        doubles = [each for each in node.operands if each.dtype is DType.FLOAT64]
        if widened.intersection(doubles) and all(each in widened or _fits_float32(each) for each in doubles):
            added = replace_node(program, catalog, node, partial(_in_float32, node=node), "float64 narrowing")
        elif isinstance(node, ops.Cast) and node.x.dtype is DType.FLOAT16 and node.out.dtype is DType.FLOAT64:
            added = replace_node(program, catalog, node, partial(_by_way_of_float32, x=node.x), "float64 narrowing")
        elif isinstance(node, ops.IsInf | ops.IsNan) and _is_widened_float32(node.x):
            added = replace_node(program, catalog, node, partial(_in_float32, node=node), "float64 narrowing")
        else:
            continue
        widened.update(each.out for each in added if isinstance(each, ops.Cast) and each.out.dtype is DType.FLOAT64)


def _is_widened_float32(x: Tensor) -> bool:
    return x.dtype is DType.FLOAT64 and isinstance(x.producer, ops.Cast) and x.producer.x.dtype is DType.FLOAT32


def _fits_float32(x: Tensor) -> bool:
    return x.data is not None and np.abs(x.data[np.isfinite(x.data)]).max(initial=0) <= _LARGEST_FLOAT32


def _by_way_of_float32(g: Builder, x: Tensor) -> Any:
    return g.Cast(g.Cast(x, dtype=DType.FLOAT32), dtype=DType.FLOAT64)


def _in_float32(g: Builder, node: Node) -> list[Tensor]:
    """The node on float32 operands, and then casts to its own types, which the next such node looks through."""
    if isinstance(node, ops.Cast):
        return cast_back(g, _narrowed(g, node.x), node)
    return retyped(g, node, partial(_narrowed, g))


def _narrowed(g: Builder, x: Tensor) -> Tensor:
    if x.dtype is not DType.FLOAT64:
        return x
    return x.producer.operands[0] if x.producer else g.constant(np.asarray(x.data, np.float32), name=x.name)
