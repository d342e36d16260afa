"""A seed's random graph."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tools.differential.graphs import Graph, GraphBuilder, Scheme, UnfitError
from tools.differential.recipes import RECIPES, data, size

KINDS = ("float", "float", "float", "qdq8", "qdq8", "qdq16", "qdq16", "integer", "mixed")
"""The kinds of graph, as often as they are drawn."""
_USUAL_ELEMENTS = 6000
_REALISTIC_SHAPES = (
    (1, 3, 32, 32),
    (1, 32, 14, 14),
    (1, 64, 7, 7),
    (1, 16, 128),
    (1, 4, 16, 32),
    (1, 80, 50),
    (4, 384),
)


def random_graph(seed: int, kinds: Sequence[str] = KINDS) -> tuple[str, Graph]:
    """A graph of up to six recipes, and its kind."""
    rng = np.random.default_rng(seed)
    kind = kinds[int(rng.integers(len(kinds)))]
    while True:
        g = GraphBuilder(rng, None)
        g.scheme = _scheme(g, kind)
        if _grow(g, kind):
            return kind, Graph(g.steps)


def _scheme(g: GraphBuilder, kind: str) -> Scheme | None:
    if kind in ("float", "integer"):
        return None
    wide = kind == "qdq16" or (kind == "mixed" and g.chance(0.5))
    activations = g.choose(np.uint16, np.uint16, np.uint16, np.int16) if wide else g.choose(np.uint8, np.uint8, np.int8)
    weights = g.choose(np.int8, np.int8, np.int8, np.uint8, np.int16 if wide else np.int8)
    return Scheme(activations, weights, weights == np.int8 and g.chance(0.5), 0.7 if kind == "mixed" else 1.0)


def _shape(g: GraphBuilder) -> Any:
    if g.chance(0.06):
        return g.choose(*_REALISTIC_SHAPES)
    if g.chance(0.03):
        return g.choose((1, 70_000), (2, 4100), (3000, 3), (1, 2, 2500), (1, 5000), (1100,), (1, 1030, 1, 2))
    while True:
        shape = [size(g) for _ in range(g.choose(1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4, 4, 4, 5, g.choose(5, 6)))]
        shape[0] = g.choose(1, 1, 2, shape[0]) if len(shape) > 2 else shape[0]
        if math.prod(shape) <= _USUAL_ELEMENTS:
            return shape


def _grow(g: GraphBuilder, kind: str) -> bool:
    """Whether any recipe fitted."""
    small = g.choose(np.uint8, np.int8, np.int16)
    dtype = g.choose(np.int32, np.int32, np.int64, np.int64, np.bool_, small) if kind == "integer" else np.float32
    tensors = [g.input(data(g, _shape(g), dtype))]
    wanted = 2 if tensors[0].data.size > 2**16 else g.between(2, 7)  # The library takes seconds for each long node.
    for _ in range(30):
        x = tensors[-1] if g.chance(0.85) else g.choose(*tensors)
        fitting = [recipe for recipe in RECIPES if x.data.dtype.kind in recipe.kinds and x.rank in recipe.ranks]
        if not fitting:
            break
        weights = np.array([recipe.weight for recipe in fitting])
        before = len(g.steps)
        try:
            y = fitting[g.rng.choice(len(fitting), p=weights / weights.sum())].build(g, x)
            if y.data.size > max(4 * _USUAL_ELEMENTS, x.data.size):
                raise UnfitError
            tensors.append(y)
        except UnfitError:
            del g.steps[before:]
        if len(tensors) == wanted:
            break
    return len(tensors) > 1
