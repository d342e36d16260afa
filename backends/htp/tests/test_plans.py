"""What preparation makes of a graph, and how the runtime binds it."""

import dataclasses

import numpy as np
import pytest

import qnnkit
from qnnkit import ErrorCode, QnnError
from qnnkit_htp.execution.executable import HostExecutable
from qnnkit_htp.execution.machine import ISA_VARIABLE, usable_cores

from .graphs import execute, finalized, kernels, normal, run


def test_a_residual_block_is_one_step_for_each_convolution(htp):
    def build(g, x):
        y = g.op("Relu", g.op("Conv2d", x, normal(1, 3, 3, 16, 16), pad_amount=[(1, 1), (1, 1)]))
        return g.op("Relu", g.op("ElementWiseAdd", g.op("Conv2d", y, normal(2, 1, 1, 16, 16)), x))

    assert kernels(finalized(htp, build, normal(0, 1, 5, 5, 16))) == ["conv", "matmul"]


def test_reshapes_transposes_and_slices_cost_no_step(htp):
    def build(g, x):
        heads = g.op("Transpose", g.op("Reshape", x, shape=(-1, 4, 6)), perm=(1, 0, 2))
        return g.op("MatMul", g.op("Split", heads, axis=2, split_index=[2])[1], normal(1, 4, 4, 3))

    assert kernels(finalized(htp, build, normal(0, 5, 24), dynamic=True)) == ["matmul"]


def test_a_step_is_named_after_the_node_that_does_the_work(htp):
    def build(g, x):
        return g.op("Relu", g.op("MatMul", x, normal(1, 4, 4), name="dense"), name="activation")

    assert [step.source for step in finalized(htp, build, normal(0, 2, 4)).describe().steps] == ["dense"]


def test_a_chain_longer_than_one_program_is_split(htp):
    def build(g, x):
        for _ in range(200):
            x = g.op("ElementWiseAdd", x, 1.0)
        return x

    graph = finalized(htp, build, np.zeros(3, np.float32))
    assert 1 < len(kernels(graph)) < 20
    assert execute(graph, np.float32([0, 1, 2]))[0].tolist() == [200, 201, 202]


def test_an_output_may_be_an_input_a_constant_or_another_output(htp):
    def build(g, x):
        y = g.op("Relu", x)
        return [x, g.constant(np.int32([1, 2])), y, y, g.op("Reshape", y, shape=(2, 1))]

    x = np.float16([-1, 2])
    results = run(htp, build, x)
    assert [y.tolist() for y in results] == [[-1, 2], [1, 2], [0, 2], [0, 2], [[0], [2]]]
    assert not any(np.shares_memory(a, b) for i, a in enumerate([x, *results]) for b in results[i:] if a is not b)


def test_a_step_that_writes_over_its_input_is_refused(htp):
    plan = finalized(htp, lambda g, x: g.op("Softmax", x), normal(0, 4))._finalized().executable.plan
    words = plan.words.copy()
    step = 8 + 3 * words[4] + words[5]
    for _ in range(words[6]):
        step += 3 + words[step + 2]
    assert words[step + 6 : step + 8].tolist() == [0, 1]  # The tensors that it reads and writes.
    words[step + 6] = 1
    with pytest.raises(QnnError, match="damaged"):
        HostExecutable(dataclasses.replace(plan, words=words), None, htp.driver.machine)


def test_one_plan_serves_every_size_and_survives_a_misfit(htp):
    graph = finalized(htp, lambda g, a, b: g.op("ElementWiseAdd", a, b), normal(0, 9, 2), normal(1, 9, 2), dynamic=True)
    for rows, other in [(9, 9), (3, 1), (1, 4), (0, 1), (2, 2)]:
        a, b = normal(0, rows, 2), normal(1, other, 2)
        np.testing.assert_array_equal(execute(graph, a, b)[0], a + b)
        with pytest.raises(QnnError, match="do not broadcast") as raised:
            execute(graph, normal(0, 2, 2), normal(1, 3, 2))
        assert raised.value.code == ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE


def test_float64_arithmetic_is_refused_by_name(htp):
    with pytest.raises(QnnError, match=r"node 'wide' \(Tanh\) cannot run on backend 'htp'"):
        run(htp, lambda g, x: g.op("Tanh", x, name="wide"), np.zeros(2))


def test_an_instruction_set_that_is_missing_is_an_error(monkeypatch):
    monkeypatch.setenv(ISA_VARIABLE, "mmx")
    with qnnkit.open_backend("htp") as backend, pytest.raises(QnnError, match="'portable'"):
        run(backend, lambda g, x: g.op("Relu", x), normal(0, 2))


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_threads_follow_affinity_and_quota(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)))
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == cores
