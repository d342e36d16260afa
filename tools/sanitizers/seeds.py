"""Saved graphs that between them use every primitive, at sizes on both sides of the kernels' vectors and blocks."""

import re
import runpy
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import qnnkit
import qnnkit_cpu
import qnnkit_htp
from qnnkit import Array, Graph, Tensor
from qnnkit_pytest.table import EXAMPLES
from tools.native.make import ROOT

Build = Callable[[Graph], object]


def open_htp() -> qnnkit.Backend:
    """The backend, from sources that need not be installed."""
    return qnnkit.open_backend("htp", threads=1, plugins=qnnkit.Plugins([qnnkit_cpu, qnnkit_htp]))


def write_seeds(folder: Path) -> None:
    """One context binary for each graph, but for examples whose kernels and types repeat an earlier one's."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    seen = set()
    with open_htp() as backend:
        for number, (name, build) in enumerate(_graphs()):
            with backend.create_context() as context:
                graph = context.create_graph(name, relaxed_precision=number % 3 > 0)
                build(graph)
                graph.finalize()
                types = tuple(each.dtype for each in graph.outputs.values())
                if (kind := (name, types, *(step.kernel for step in graph.describe().steps))) not in seen:
                    seen.add(kind)
                    (folder / f"{number}-{name}").write_bytes(context.to_bytes())
    primitives = re.findall(r'^ +\{"(\w+)",', (ROOT / "backends/htp/runtime/primitives.c").read_text(), re.MULTILINE)
    unused = set(primitives).difference(*(kind[2:] for kind in seen))
    assert primitives and not unused, f"add a seed that uses {unused}"


def _graphs() -> Iterator[tuple[str, Build]]:
    for number, example in enumerate(EXAMPLES):
        yield example.op, partial(example.build, dynamic=number % 2 == 0)
    arithmetic = (_product, _attention, _cached_attention, _convolutions, _winograd, _windows, _rows)
    for build in (*arithmetic, _elements, _table, _buffer, _sparse, _random):
        for dtype in ("float16", "float32"):
            yield build.__name__[1:], partial(_with_outputs, build, dtype)
    quantized = runpy.run_path(str(ROOT / "backends/htp/tests/quantized.py"))
    with qnnkit.open_backend("cpu", plugins=qnnkit.Plugins([qnnkit_cpu])) as cpu:
        for kind in (*quantized["INTEGER_CASES"], *quantized["WEIGHT_ONLY_CASES"]):
            for number, (_, case) in enumerate(quantized["cases"](kind, cpu, 6, large=False)):
                yield f"{kind.__name__}-{number}", partial(case.build, dynamic=number % 2 == 0)


def _with_outputs(build: Callable[[Graph, str], list[Tensor]], dtype: str, graph: Graph) -> None:
    for number, tensor in enumerate(build(graph, dtype)):
        graph.output(f"y{number}", tensor)


def _input(g: Graph, dtype: Any, *shape: int) -> Tensor:
    """A negative size stands for a dynamic one's maximum."""
    return g.input(f"x{len(g.inputs)}", [abs(size) for size in shape], dtype, dynamic=[size < 0 for size in shape])


def _weights(dtype: str, *shape: int) -> Array:
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(dtype)


def _product(g: Graph, dtype: str) -> list[Tensor]:
    x, other = _input(g, dtype, -150, 17), _input(g, dtype, 17, -530)
    tall = g.op("MatMul", x, _weights(dtype, 17, 48), _weights(dtype, 48))
    deep = g.op("MatMul", _input(g, dtype, -13, 401), _input(g, dtype, -35, 401), transpose_in1=True)
    column = g.op(
        "MatMul", deep, g.op("ReduceSum", _input(g, dtype, 2, 35), axes=[0], keep_dims=True), transpose_in1=True
    )
    return [g.op("Relu", g.op("ElementWiseAdd", tall, g.op("Tanh", tall))), column, g.op("MatMul", x, other)]


def _attention(g: Graph, dtype: str) -> list[Tensor]:
    queries, keys = _input(g, dtype, 2, -50, 5), _input(g, dtype, 2, -70, 5)
    scores = g.op("ElementWiseMultiply", g.op("MatMul", queries, keys, transpose_in1=True), 0.25)
    return [g.op("MatMul", g.op("Softmax", scores), g.op("Tile", keys, multiples=[1, 1, 27]))]


def _cached_attention(g: Graph, dtype: str) -> list[Tensor]:
    query, new, past = _input(g, dtype, 1, 4, 3, 20), _input(g, dtype, 1, 2, 3, 20), _input(g, dtype, 1, 2, -90, 20)
    cached = g.op(qnnkit.ops.Attention, query, new, new, None, np.array([[0, 1, 2]], np.int32), past, past, scale=0.2)
    return [cached, g.op(qnnkit.ops.Attention, query, past, past, scale=0.2)]


def _elements(g: Graph, dtype: str) -> list[Tensor]:
    x, indices = _input(g, dtype, 3, -7, 5), _input(g, "int32", 3, -4, 5)
    picked = g.op("GatherElements", x, indices, axis=1)
    return [g.op("ScatterElements", x, indices, picked, axis=1, reduction=fold) for fold in ("NONE", "ADD")]


def _table(g: Graph, dtype: str) -> list[Tensor]:
    return [g.op("ElementWisePower", _input(g, dtype, 300, 450), 2.2)]


def _convolutions(g: Graph, dtype: str) -> list[Tensor]:
    x, pads = _input(g, dtype, -2, -9, -21, 6), [(2, 1), (3, 4)]
    plain = g.op("Conv2d", x, _weights(dtype, 3, 5, 6, 16), _weights(dtype, 16), pad_amount=pads, stride=[2, 1])
    return [plain, g.op("Conv2d", x, _weights(dtype, 2, 3, 2, 9), pad_amount=pads, dilation=[1, 2], group=3)]


def _winograd(g: Graph, dtype: str) -> list[Tensor]:
    x, filters = _input(g, dtype, 1, -17, -23, 64), _weights(dtype, 3, 3, 32, 64)
    return [g.op("Conv2d", x, filters, _weights(dtype, 64), pad_amount=[(5, 4), (7, 6)], group=2)]


def _windows(g: Graph, dtype: str) -> list[Tensor]:
    x, wide = _input(g, dtype, 1, -13, -14, 5), _input(g, dtype, 1, -3, -5, 400)
    return [
        g.op("DepthWiseConv2d", x, _weights(dtype, 13, 11, 1, 5), pad_amount=[(6, 6), (5, 5)]),
        g.op("Relu", g.op("DepthWiseConv2d", wide, _weights(dtype, 1, 3, 1, 400), pad_amount=[(0, 0), (1, 1)])),
        g.op("DepthWiseConv2d", wide, _weights(dtype, 2, 5, 1, 400), pad_amount=[(3, 1), (6, 7)], stride=[1, 2]),
        g.op("PoolAvg2d", x, filter_size=[3, 2], stride=[2, 3], pad_amount=[(2, 1), (1, 1)]),
    ]


def _rows(g: Graph, dtype: str) -> list[Tensor]:
    x, pixels = _input(g, dtype, -70, -600), _input(g, dtype, -3, -2100)
    sums = [g.op("ReduceSum", x, axes=[axis]) for axis in (0, 1)]
    return [*sums, g.op("LayerNorm", x, axes=[1]), g.op("Relu", g.op("Transpose", pixels, perm=[1, 0]))]


def _buffer(g: Graph, dtype: str) -> list[Tensor]:
    x, reset = _input(g, dtype, 2, 2, 3), _input(g, bool)
    modes = ["BLOCKING", "NON_BLOCKING_LEFT", "NON_BLOCKING_RIGHT"]
    return [g.op("Buffer", x, reset, buffer_size=4, buffer_dim=1, stride=2, mode=mode) for mode in modes]


def _sparse(g: Graph, dtype: str) -> list[Tensor]:
    sparse = g.op("CreateSparse", _input(g, "int32", -9, 3), _input(g, dtype, -9, 2), shape=(2, 4, 5, 2))
    return [g.op("SparseToDense", g.op("Conv2d", sparse, _weights(dtype, 3, 3, 2, 3), pad_amount=[(1, 1), (1, 1)]))]


def _random(g: Graph, dtype: str) -> list[Tensor]:
    return [
        g.op(
            "ElementWiseAdd",
            _input(g, dtype, -2, 5),
            g.op("RandomUniformLike", np.array([2, 5], np.uint32), dtype=dtype),
        )
    ]
