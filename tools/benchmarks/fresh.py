"""Jobs that scaling.py measures in a process of their own. Each imports only the runtime that it measures."""

import json
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

RUNS = 3


def megabytes(field: str) -> float:
    """A line of /proc/self/status: VmRSS is the resident memory now, and VmHWM its peak."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def run_model(runtime: str, path: str, samples: str, threads: str, backend: str) -> dict[str, float]:
    inputs = dict(np.load(samples))
    if runtime == "qnnkit":
        import qnnkit

        start = time.perf_counter()
        run: Callable[[Any], object] = qnnkit.load(path, backend, threads=int(threads)).run
    else:
        import onnxruntime

        start = time.perf_counter()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(threads)
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        run = partial(session.run, None)
    loaded = megabytes("VmRSS")
    run(inputs)
    first = time.perf_counter() - start
    for _ in range(RUNS):
        run(inputs)
    return {"ms": 1000 * first, "mb": megabytes("VmHWM"), "run_mb": megabytes("VmRSS") - loaded}


def finalize(count: str, threads: str, backend: str) -> dict[str, float]:
    """A deep residual net of small layers."""
    import qnnkit

    def build(nodes: int) -> qnnkit.Graph:
        graph = qnnkit.open_backend(backend, threads=int(threads)).create_context().create_graph("deep")
        x = graph.input("x", (4, 16))
        for _ in range(nodes // 4):
            y = graph.op("Relu", graph.op("MatMul", x, np.eye(16, dtype=np.float32)))
            x = graph.op("Softmax", graph.op("ElementWiseAdd", x, y))
        graph.output("y", x)
        return graph

    build(4).finalize()  # Imports and one-time set-up are not what grows.
    before = megabytes("VmRSS")
    graph = build(int(count))
    start = time.perf_counter()
    graph.finalize()
    return {"ms": 1000 * (time.perf_counter() - start), "added_mb": megabytes("VmHWM") - before}


def check(length: str, threads: str) -> dict[str, float]:
    """One layer of attention, with eight heads."""
    import onnx.parser

    import qnnkit_accuracy

    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        attention (float[1, 8, n, 64] query, float[1, 8, 64, n] key, float[1, 8, n, 64] value) => (float[1, 8, n, 64] y)
        <float scale = {0.125}> {
            products = MatMul(query, key)
            scores = Mul(products, scale)
            weights = Softmax(scores)
            y = MatMul(weights, value)
        }""")

    def sample(length: int) -> dict[str, Any]:
        query, key, value = np.random.default_rng(0).standard_normal((3, 1, 8, length, 64), np.float32)
        return {"query": query, "key": key.swapaxes(2, 3), "value": value}

    qnnkit_accuracy.check(model, sample(4), threads=int(threads))  # Imports are not what grows.
    inputs = sample(int(length))
    before = megabytes("VmRSS")
    qnnkit_accuracy.check(model, inputs, threads=int(threads))
    return {"added_mb": megabytes("VmHWM") - before}


JOBS: dict[str, Callable[..., dict[str, float]]] = {
    "qnnkit": partial(run_model, "qnnkit"),
    "onnxruntime": partial(run_model, "onnxruntime"),
    "finalize": finalize,
    "check": check,
}

if __name__ == "__main__":
    print(json.dumps(JOBS[sys.argv[1]](*sys.argv[2:])))
