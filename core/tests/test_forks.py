"""Forking beside a thread that computes in numpy."""

import os
import subprocess
import sys

PROGRAM = """
import os, threading, time
import numpy as np, qnnkit

graph = qnnkit.open_backend("cpu").create_context().create_graph("product")
x = np.ones((256, 256), np.float32)
graph.output("y", graph.op("MatMul", graph.input("x", x.shape), x))
graph.finalize()
done = threading.Event()

def spin():
    while not done.is_set():
        graph.execute({"x": x})

thread = threading.Thread(target=spin)
thread.start()
for _ in range(15):
    time.sleep(0.01)
    if not (child := os.fork()):
        os._exit(int(graph.execute({"x": x})["y"][0, 0] != 256))
    assert os.waitpid(child, 0)[1] == 0
done.set()
"""


def test_a_fork_does_not_deadlock_with_a_product_on_cpu():
    subprocess.run(
        [sys.executable, "-c", PROGRAM], check=True, timeout=60, env={**os.environ, "OPENBLAS_NUM_THREADS": "2"}
    )
