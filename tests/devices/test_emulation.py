"""The emulated devices as Python's users meet them."""

import gc
import os
from pathlib import Path

import numpy as np
import pytest

import qnnkit
from backends.htp.tests.graphs import execute, finalized, normal, run
from qnnkit import CFunction, Cost, ErrorCode, Kernel, OpPackage, QnnError, ops
from qnnkit_htp.emulation.emulators import ROOT_VARIABLE
from qnnkit_htp.emulation.link import C, Place
from qnnkit_htp.emulation.service import Block, Caller
from qnnkit_htp.native import lib
from tools.benchmarks.devices import relu_packets

from .conftest import open_on
from .models import MODELS, SQUARE, TOKENS, decibels, endless, transformer_block

X = np.float32([1, -2, 3, 9])


@pytest.fixture
def backend(device):
    with open_on(device) as opened:
        yield opened


def negate(g, x):
    return g.op("ElementWiseNeg", x)


def with_kernel(device, body):
    """A backend on which C text computes ElementWiseNeg."""
    source = f"""
        #include "qnnkit_kernel.h"
        float missing_function(float);
        QK_EXPORT qk_status mine(const qk_call *call) {{
          const float *x = call->inputs->data;
          float *y = call->outputs->data;
          for (size_t i = 0; i < call->inputs->count; i++) {body};
          return QK_OK;
        }}"""
    kernel = Kernel(ops.ElementWiseNeg, CFunction("mine", source=source), cost=Cost.FREE)
    return open_on(device, op_packages=[OpPackage("Mine", kernels=[kernel])])


@pytest.mark.parametrize("name", MODELS)
def test_one_saved_file_agrees_with_the_host(device, host, cpu, tmp_path, name):
    build, x, dynamic = MODELS[name]
    finalized(host, build, x, dynamic=dynamic).context.save(tmp_path / "model")
    with (
        qnnkit.load(tmp_path / "model", op_packages=["ReluFp16"]) as here,
        qnnkit.load(tmp_path / "model", device=device, op_packages=["ReluFp16"]) as there,
    ):
        for each in (x, x[:5]):
            actual = there.run({"x0": each})["y0"]
            assert decibels(actual, here.run({"x0": each})["y0"]) > 55
            assert decibels(actual, run(cpu, build, each)[0]) > 45
        assert there.graph.context.to_bytes() == (tmp_path / "model").read_bytes()


def test_registered_memory_is_not_copied(backend):
    graph, profile = finalized(backend, negate, X), backend.create_profile()
    x, y = (graph.context.allocate(X.shape, X.dtype) for _ in range(2))
    x.array[:] = X
    graph.execute({"x0": x}, {"y0": y}, profile=profile)
    assert (y.array.tolist(), profile.copied_bytes) == ((-X).tolist(), 0)
    graph.execute({"x0": X}, profile=profile)
    assert profile.copied_bytes == 2 * X.nbytes
    assert profile.nodes


def test_sizes_that_depend_on_data_and_empty_tensors(backend):
    graph = finalized(backend, lambda g, x: g.op("NonZero", x), X, dynamic=True)
    for x in (X, np.float32([0, 5, 0, 0]), X[:0], X):
        np.testing.assert_array_equal(execute(graph, x)[0], np.argwhere(x))


def test_a_failed_step_is_named_and_the_graph_lives_on(backend):
    graph = finalized(backend, lambda g, x, i: g.op("Gather", x, i, name="lookup"), X, np.int32([0]))
    with pytest.raises(QnnError, match="lookup.*\n.*out of range"):
        execute(graph, X, np.int32([4]))
    assert execute(graph, X, np.int32([3]))[0].tolist() == [9]


def test_a_signal_stops_a_run(backend):
    graph = finalized(backend, endless, SQUARE)
    with pytest.raises(QnnError) as raised:
        graph.execute({"x0": SQUARE}, signal=backend.create_signal(timeout=0.01))
    assert raised.value.code == ErrorCode.GRAPH_ERROR_TIMED_OUT


def test_graphs_share_an_emulator_across_threads(backend):
    graphs = [finalized(backend, transformer_block, TOKENS) for _ in range(3)]
    (expected,) = execute(graphs[0], TOKENS)
    for future in [graph.execute_async({"x0": TOKENS}) for graph in graphs * 2]:
        np.testing.assert_array_equal(future.result()["y0"], expected)


def test_ctrl_c_in_the_middle_of_a_run_leaves_the_link_usable(backend, device, monkeypatch):
    slow, quick = finalized(backend, endless, SQUARE), finalized(backend, negate, X)
    link = backend.driver.emulated.link(device)
    receive = link._receive

    def interrupted_once_paused():
        if (answer := receive()).status == lib.QK_PAUSED:
            raise KeyboardInterrupt
        return answer

    monkeypatch.setattr(link, "_receive", interrupted_once_paused)
    with pytest.raises(KeyboardInterrupt):
        execute(slow, SQUARE)
    monkeypatch.undo()
    np.testing.assert_array_equal(execute(quick, X)[0], -X)


@pytest.mark.parametrize("point", ["_exchange", "_receive"])
def test_an_interruption_on_either_side_of_an_answer_leaves_the_link_usable(backend, device, monkeypatch, point):
    graph, link = finalized(backend, negate, X), backend.driver.emulated.link(device)

    def interrupted(*arguments):
        monkeypatch.undo()
        if point == "_exchange":
            link._exchange(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(link, point, interrupted)
    with pytest.raises(KeyboardInterrupt):
        execute(graph, X)
    np.testing.assert_array_equal(execute(graph, 2 * X)[0], -2 * X)


def test_a_third_partys_source_is_cross_compiled(device):
    with with_kernel(device, "y[i] = (float)(x[i] / (double)(100 / ((int)i + 1)))") as backend:
        (actual,) = run(backend, negate, X, relaxed_precision=False)
    np.testing.assert_array_equal(actual, (X / np.float64([100, 50, 33, 25])).astype(np.float32))


def test_division_and_roots_of_doubles_are_exact(device):
    bits = np.random.default_rng(0).integers(0, 1 << 64, 4000, np.uint64).view(np.float64)
    edges = np.float64([0, -0.0, 5e-324, 1e-310, 1, 3, 1e308, np.inf, np.nan])
    pairs = np.concatenate([bits.reshape(-1, 2), np.stack(np.meshgrid(edges, edges), -1).reshape(-1, 2)])
    body = """if (i % 4 == 0) {
        const double *in = (const double *)(x + i);
        double *out = (double *)(y + i);
        out[0] = in[0] / in[1], out[1] = __builtin_sqrt(in[1]);
    }"""
    with with_kernel(device, body) as backend, np.errstate(all="ignore"):
        (actual,) = run(backend, negate, pairs.view(np.float32), relaxed_precision=False)
        expected = np.stack([pairs[:, 0] / pairs[:, 1], np.sqrt(pairs[:, 1])], -1)
    np.testing.assert_array_equal(actual.view(np.float64), expected)


def test_a_function_that_the_device_lacks_is_named(device):
    with (
        with_kernel(device, "y[i] = missing_function(x[i])") as backend,
        pytest.raises(QnnError, match="missing_function"),
    ):
        run(backend, negate, X, relaxed_precision=False)


def test_a_numpy_kernel_is_refused(device):
    package = OpPackage("Mine", kernels=[Kernel(ops.ElementWiseNeg, lambda x: -x, cost=Cost.FREE)])
    with (
        open_on(device, op_packages=[package]) as backend,
        pytest.raises(QnnError, match=f"cannot be run on '{device}'"),
    ):
        run(backend, negate, X)


def test_a_crash_is_an_error_and_the_next_graph_gets_a_new_emulator(device):
    with with_kernel(device, "y[i] = x[i] + *(volatile float *)16") as backend:
        graph = finalized(backend, negate, X, relaxed_precision=False)
        for _ in range(2):
            with pytest.raises(QnnError, match="has stopped"):
                execute(graph, X)
        assert run(backend, lambda g, x: g.op("Relu", x), X)[0].tolist() == [1, 0, 3, 9]


def test_a_missing_emulator_says_how_to_install_it(device, monkeypatch, tmp_path):
    monkeypatch.setenv(ROOT_VARIABLE, str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    with open_on(device) as backend, pytest.raises(QnnError, match="apt install qemu-user-static") as raised:
        backend.create_context()
    assert raised.value.code == ErrorCode.DEVICE_ERROR_HARDWARE_UNAVAILABLE


def test_closing_leaves_no_process_or_descriptor(device):
    def cycle():
        with open_on(device) as backend:
            run(backend, negate, X)
            return backend.driver.emulated.link(device)._process.pid

    cycle()
    gc.collect()
    before = len(list(Path("/proc/self/fd").iterdir()))
    process = cycle()
    gc.collect()
    assert len(list(Path("/proc/self/fd").iterdir())) <= before
    with pytest.raises(ChildProcessError):
        os.waitpid(process, os.WNOHANG)


def test_random_messages_cannot_crash_the_runner(backend):
    graph = finalized(backend, negate, X)
    service = graph._finalized().executable.caller.service
    block, rng = Block(service.link, [4096]), np.random.default_rng(0)
    region, caller = block.places[0].region, Caller(service)

    def places():
        sizes = rng.choice([0, 1, 8, 16, 80, 4096, 1 << 33], rng.integers(5))
        return [Place(region + (rng.random() < 0.02) * 99, int(rng.choice([0, 1, 128])), int(size)) for size in sizes]

    statuses = set()
    for _ in range(1000):
        block.arrays[0].view(np.uint64)[:] = rng.choice([4, 1 << 40])
        operation = int(rng.integers(C.QK_INTERRUPT + 2))
        statuses.add(caller.call(operation, places(), places(), graph=int(rng.random() < 0.1)).status)
    assert statuses >= {lib.QK_OK, lib.QK_INVALID}
    np.testing.assert_array_equal(execute(graph, X)[0], -X)


def test_hvx_relu_takes_a_twentieth_of_the_scalar_packets(emulators):
    packets = relu_packets()
    assert packets["scalar"] >= 20 * packets["hvx"] > 0


@pytest.mark.parametrize(
    ("source", "result"), [(np.float16, np.float32), (np.float32, np.float16), (np.uint8, np.uint8)]
)
def test_hvx_casts_and_copies_take_under_two_packets_an_element(emulators, source, result):
    x = np.abs(normal(0, 1 << 16)).astype(source)
    with open_on("hexagon-qemu") as backend:
        graph = finalized(backend, lambda g, x: g.op("Cast", x, dtype=result), x, relaxed_precision=False)
        execute(graph, x)
        assert 0 < graph._finalized().executable.caller.instruction_packets < 2 * x.size
