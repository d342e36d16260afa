"""Times what surrounds a run: the cost of a call, of a new input shape, and of waiting behind less urgent work.

tools/bazel run //tools/benchmarks:runs -- call shapes priority
python -m tools.benchmarks.runs call shapes priority
"""

import random
import statistics
import sys
import threading
import time
import timeit

import numpy as np
from onnx import TensorProto, helper

import qnnkit
from tools.benchmarks.models import fetch
from tools.benchmarks.timing import milliseconds, onnxruntime_session, report

SMALL = {"x": np.linspace(-1, 1, 64, dtype=np.float32)}
URGENT_RUNS = 200


def small_graph(context: qnnkit.Context) -> qnnkit.Graph:
    graph = context.create_graph("small")
    graph.output("y", graph.op("Relu", graph.input("x", SMALL["x"].shape)))
    graph.finalize()
    return graph


def call(backend: str, threads: int) -> dict[str, float]:
    """One small Relu, beside ONNX Runtime. The target is a ratio of at most 1."""
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, SMALL["x"].shape) for name in "xy")
    proto = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "small", [x], [y])
    model = helper.make_model(proto, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    session = onnxruntime_session(model.SerializeToString(), threads)
    with qnnkit.open_backend(backend, threads=threads) as opened:
        graph = small_graph(opened.create_context())
        runs = [lambda: graph.execute(SMALL), lambda: session.run(None, SMALL)]
        blocks = [[1000 * timeit.timeit(run, number=1000) for run in runs] for _ in range(51)]
    ours, theirs = map(statistics.median, zip(*blocks, strict=True))
    return {"qnnkit_us": ours, "onnxruntime_us": theirs, "ratio": ours / theirs}


def shapes(backend: str, threads: int) -> dict[str, float]:
    """MiniLM's first run at each length from 1 to 128, less its repeats. The target is at most 5 ms."""
    path, inputs = fetch("minilm")
    extra = []
    with qnnkit.load(path, backend, threads=threads) as model:
        model.run({name: array[:, :1].repeat(2, axis=0) for name, array in inputs.items()})
        for length in random.Random(0).sample(range(1, 129), 128):
            cut = {name: np.ascontiguousarray(array[:, :length]) for name, array in inputs.items()}
            first, *repeats = (milliseconds(model.run, cut) for _ in range(4))
            extra.append(first - statistics.median(repeats))
    return {"median_extra_ms": statistics.median(extra), "p95_extra_ms": float(np.percentile(extra, 95))}


def priority(backend: str, threads: int) -> dict[str, float]:
    """A small HIGH run, from call to result, under a full queue of LOW ResNet-50 runs. The target ratio is 0.25."""
    path, inputs = fetch("resnet50")
    with qnnkit.load(path, backend, threads=threads) as model:
        alone = statistics.median(milliseconds(model.run, inputs) for _ in range(9))
        model.priority = qnnkit.Priority.LOW
        urgent = small_graph(model.backend.create_context(priority=qnnkit.Priority.HIGH))
        full, finished = threading.Event(), threading.Event()

        def keep_full() -> None:
            for _ in range(model.graph.context.queue_depth):
                model.graph.execute_async(inputs)
            full.set()
            while not finished.is_set():
                model.graph.execute_async(inputs)

        feeder = threading.Thread(target=keep_full)
        feeder.start()
        full.wait()
        waits, chooser = [], random.Random(0)
        try:
            for _ in range(URGENT_RUNS):
                time.sleep(chooser.uniform(0, 0.02))  # So that it arrives anywhere in a ResNet-50 run.
                waits.append(milliseconds(urgent.execute, SMALL))
        finally:
            finished.set()
            feeder.join()
    worst = max(waits)
    return {"resnet50_ms": alone, "median_ms": statistics.median(waits), "worst_ms": worst, "ratio": worst / alone}


if __name__ == "__main__":
    sys.exit(report("runs", __doc__, [call, shapes, priority]))
