"""Past a limit, or out of memory, the answer is a quick `QnnError`. Each case has a process with little of either."""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper, parser

import qnnkit
from qnnkit.base import limits
from qnnkit.tooling.input_lists import parse_input_list

SPARE_BYTES = 1 << 30
PROCESSOR_SECONDS = 10
ONE = np.ones((1, 1), np.float32)
HUGE = (1 << 17, 1 << 16)  # 32 GiB of float32: within the limit, and beyond the cap.
ACCENTS = "a" + "\u0301\u0316" * 200_000  # Normalising it would take minutes.
CASES = {}


def answers(words):
    """Registers a function of a graph, whose result or error must have these words."""
    return lambda function: CASES.setdefault(function.__name__, (function, words))


def run(g, y, x=None):
    g.output("y", y)
    g.finalize()
    return g.execute({} if x is None else {"x": x})


def repeated(g, times, step):
    x = g.input("x", (4,), dynamic=[True])
    for _ in range(times):
        x = step(x)
    return run(g, x, np.ones(4))


def loaded(g, body, **constants):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> g (float[n] t0) => (float y) {{ {body} }}')
    model.graph.initializer.extend(numpy_helper.from_array(np.array(each), name) for name, each in constants.items())
    return qnnkit.load(model, g.context.backend.name, threads=1)


@answers(f"the limit is {limits.MAX_RANK}")
def too_many_axes(g):
    g.input("x", [1] * (limits.MAX_RANK + 1))


@answers("limit of 64 GiB")
def terabyte_tile(g):
    g.op("Tile", ONE, multiples=[1 << 20, 1 << 20])


@answers("limit of 64 GiB")
def terabyte_constant_of_shape(g):
    g.op("ConstantOfShape", shape=[1 << 20, 1 << 20], value=1.0, dtype="float32")


@answers("limit of 64 GiB")
def empty_tensor_with_a_vast_axis(g):
    g.input("x", (0, 1 << 70))


@answers("finalized")
def large_constants_are_not_folded(g):
    ones = g.op("ConstantOfShape", shape=HUGE, value=1.0, dtype="float32")
    g.output("y", g.op("ElementWiseAdd", ones, g.op("Tile", ONE, multiples=HUGE)))
    g.finalize()
    return "finalized"


@answers("MEM_ALLOC")
def output_beyond_memory(g):
    run(g, g.op("Tile", ONE, multiples=HUGE))


@answers("MEM_ALLOC [4. 4.]")
def graph_outlives_a_terabyte_from_a_dynamic_size(g):
    x = g.input("x", (1 << 30, 1), dynamic=[True, False])
    table = g.op("ElementWiseAdd", x, g.op("Reshape", x, shape=(1, -1)))
    try:
        run(g, g.op("ReduceSum", table, axes=[0]), np.ones((1 << 20, 1)))
    except qnnkit.QnnError as error:
        return f"{error.name} {g.execute({'x': np.ones((2, 1))})['y']}"


@answers("MEM_ALLOC")
def state_beyond_memory(g):
    run(g, g.op("Buffer", g.input("x", (4,)), buffer_size=1 << 32, buffer_dim=0, stride=4, mode=1), np.ones(4))


@answers("adding a constant ran out of memory")
def constant_beyond_memory(g):
    g.constant(np.broadcast_to(ONE, HUGE))


@answers("converting input 'x' ran out of memory")
def input_beyond_memory(g):
    run(g, g.op("Relu", g.input("x", HUGE)), np.broadcast_to(1.0, HUGE))


@answers("copying input 'x' ran out of memory")
def snapshot_beyond_memory(g):
    g.output("y", g.op("Relu", g.input("x", (SPARE_BYTES // 6,))))
    g.finalize()
    g.execute_async({"x": np.empty(SPARE_BYTES // 6, np.float32)})


@answers(f"the limit is {limits.MAX_NODE_OUTPUTS}")
def too_many_outputs(g):
    g.op("UnPack", g.input("x", (1 << 28,)), axis=0)


def nested(depth):
    value = 1
    for _ in range(depth):
        value = [value]
    return value


@answers("is not an array")
def deeply_nested_constant(g):
    g.constant(nested(100))


@answers("must be made of integers")
def deeply_nested_parameter(g):
    g.op("Tile", ONE, multiples=nested(5000))


@answers("past the limits")
def size_doubled_again_and_again(g):
    repeated(g, 2000, lambda x: g.op("Concat", x, x, axis=0))


def squared(g, x):
    return g.op("Reshape", g.op("ElementWiseAdd", g.op("Reshape", x, shape=(-1, 1)), x), shape=(-1,))


@answers("past the limits")
def size_squared_again_and_again(g):
    repeated(g, 40, lambda x: squared(g, x))


@answers("past the limits")
def size_of_more_and_more_terms(g):
    repeated(g, 40, lambda x: squared(g, g.op("Concat", x, ONE[0], g.input(f"x{len(g.inputs)}", (4,), dynamic=[True]))))


@answers("past the limits")
def size_nested_again_and_again(g):
    def thinned(x, stride):
        return g.op("StridedSlice", x, ranges=[(0, 0, stride)], end_mask=1)

    repeated(g, 60, lambda x: g.op("Concat", thinned(x, 2), thinned(x, 3), axis=0))


@answers("[16.]")
def model_whose_size_has_no_short_formula_runs(g):
    step = "a{0} = Slice(t{0}, zero, end, zero, two) b{0} = Slice(t{0}, one, end, zero, two)"
    step += " t{1} = Concat<axis=0>(a{0}, b{0})"
    body = " ".join(step.format(i, i + 1) for i in range(60)) + " y = ReduceSum(t60)"
    return loaded(g, body, zero=[0], one=[1], two=[2], end=[1 << 62]).run({"t0": np.ones(16)})["y"]


@answers("GiB")
def model_that_asks_for_a_terabyte(g):
    loaded(g, "c = ConstantOfShape(shape) y = Add(t0, c)", shape=[1 << 19, 1 << 19])


@answers("GiB")
def model_that_doubles_a_constant_again_and_again(g):
    body = " ".join(f"c{i + 1} = Concat<axis=0>(c{i}, c{i})" for i in range(60))
    loaded(g, f"{body} y = Add(t0, c60)", c0=ONE[0])


@answers("cycle")
def model_with_a_cycle(g):
    loaded(g, "a = Add(t0, y) y = Relu(a)")


def read_list(text, name="x"):
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        print(text, file=file, flush=True)
        parse_input_list(file.name, [name])


@answers("there is no file")
def path_with_a_long_run_of_accents(g):
    read_list(ACCENTS)


@answers("there is no input")
def name_with_a_long_run_of_accents(g):
    read_list(f"{ACCENTS}:=x.raw")


@answers("there is no input")
def models_name_with_a_long_run_of_accents(g):
    read_list("x:=x.raw", ACCENTS)


def answer_under_caps(function, backend):
    """Ends the process."""
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + SPARE_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (PROCESSOR_SECONDS,) * 2)
    try:
        answer = function(backend.create_context().create_graph("g"))
    except qnnkit.QnnError as error:
        answer = f"{error.name} {error}"
    except BaseException as error:
        answer = f"it raised {type(error)}"
    print(function.__name__, repr(str(answer)), flush=True)
    os._exit(0)


@pytest.fixture(scope="module", params=["cpu", "htp"])
def printed(request):
    output = subprocess.run([sys.executable, __file__, request.param], stdout=subprocess.PIPE, text=True, check=True)
    return dict(line.split(" ", 1) for line in output.stdout.splitlines())


@pytest.mark.parametrize("case", CASES)
def test_under_caps(printed, case):
    assert CASES[case][1] in printed.get(case, "the process was killed")


if __name__ == "__main__":
    with qnnkit.open_backend(sys.argv[1], threads=1) as opened:
        loaded(opened.create_context().create_graph("imports"), "y = Relu(t0)").close()
        for case, _ in CASES.values():
            os.waitpid(os.fork() or answer_under_caps(case, opened), 0)
