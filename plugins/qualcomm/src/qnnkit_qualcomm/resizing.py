"""Rules for the forms of Resize that the library refuses or gets wrong. Each works one axis at a time."""

from typing import Any

import numpy as np

from qnnkit import Array, Builder, ops, sizes
from qnnkit.extend import REALS
from qnnkit_qualcomm.known_bugs import interpolation_fault
from qnnkit_qualcomm.legalization import is_float, when

_SOUND_NEAREST = {
    (ops.TransformationMode.ASYMMETRIC, ops.NearestMode.FLOOR),
    (ops.TransformationMode.ALIGN_CORNERS, ops.NearestMode.ROUND_PREFER_CEIL),
}


def _is_unsound_nearest(node: ops.Resize) -> bool:
    is_image = node.x.rank == 4 and node.x.dtype in REALS
    is_sound = is_image and (node.transformation_mode, node.nearest_mode) in _SOUND_NEAREST
    return node.interpolation_mode is ops.InterpolationMode.NEAREST and not is_sound


@when(ops.Resize, _is_unsound_nearest)
def nearest_by_gathering(g: Builder, node: ops.Resize) -> Any:
    """Resizing the positions themselves tells which to take."""
    y = node.x
    for axis in range(1, node.x.rank - 1):
        positions = np.arange(int(y.shape[axis]), dtype=np.int32)[:, None]
        y = g.Gather(y, _resized(g, node, axis, positions).ravel(), axis=axis)
    return y if y.type == node.out.type else g.Convert(y, dtype=node.out.dtype, quantization=node.out.quantization)


@when(ops.Resize, lambda node: is_float(node) and interpolation_fault(node))
def interpolation_by_products(g: Builder, node: ops.Resize) -> Any:
    """Resizing the identity matrix gives the weights."""
    y = node.x
    for axis in range(1, node.x.rank - 1):
        before, length, after = y.shape[:axis], int(y.shape[axis]), y.shape[axis + 1 :]
        if length != node.out.shape[axis]:
            weights = g.constant(_resized(g, node, axis, np.eye(length, dtype=np.float32)), y.dtype)
            columns = g.Reshape(y, shape=(sizes.product(before), length, sizes.product(after)))
            y = g.Reshape(g.MatMul(weights, columns), shape=(*before, node.out.shape[axis], *after))
    return y


def _resized(g: Builder, node: ops.Resize, axis: int, rows: Array) -> Array:
    """What the node makes of a matrix whose rows lie along one of its axes."""
    line = g.catalog.builder()
    shape = (1, node.out.shape[axis], rows.shape[1])
    resized = line.Resize(line.constant(rows[None]), **(node.params | {"shape": shape}))
    (result,) = g.catalog.evaluate(resized.producer) or node.refuse("the cpu plugin is needed to plan it.")
    return np.asarray(result[0])
