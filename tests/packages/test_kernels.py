"""Declaring packages, choosing their kernels, and running numpy ones."""

from dataclasses import replace

import numpy as np
import pytest

import qnnkit
from qnnkit import (
    Cost,
    DType,
    ErrorCode,
    Input,
    Kernel,
    KernelFlag,
    OpDef,
    OpPackage,
    OptionalInput,
    QnnError,
    Quantization,
    TensorType,
    float16_rule,
    op,
    ops,
    reference,
)

from .samples import Scale, X, finalized, kernels_of, package, scale


def first(x, gain):
    return x * x.dtype.type(gain)


def second(x, gain):
    return first(x, gain)


@pytest.mark.parametrize("backend", ["cpu", "htp"])
def test_an_op_with_only_a_reference_runs_from_an_object(backend):
    graph = finalized([package()], lambda g, x: g.op("Sample::Scale", g.op("Relu", x), gain=3), backend=backend)
    assert graph.execute({"x": X})["y"].tolist() == [[0, 0, 0], [3, 6, 9]]


def test_one_line_moves_an_op_to_float16():
    sample = package(Kernel(Scale, first, np.float16), rules=[float16_rule(Scale)])
    graph = finalized([sample], relaxed=True)
    assert kernels_of(graph) == ["Htp::cast", "Sample::first", "Htp::cast"]
    assert graph.execute({"x": X + 0.1})["y"].tolist() == (np.float16(X + 0.1) * 2).tolist()
    assert kernels_of(finalized([sample])) == ["Sample::scale"]


def test_the_named_costs_descend():
    assert Cost.GLACIAL > Cost.SNAIL > Cost.FAST > Cost.FREE


@pytest.mark.parametrize(
    ("one", "other", "chosen"),
    [
        ({}, {"cost": Cost.FAST}, "second"),
        ({}, {}, "first"),
        ({"cost": Cost.FREE, "dtype": DType.FLOAT16}, {}, "second"),
        ({"cost": Cost.FREE, "accepts": lambda node: node.gain > 2}, {}, "second"),
        ({"cost": lambda node: node.x.size}, {"cost": 7}, "first"),
        ({"cost": lambda node: node.x.size}, {"cost": 5}, "second"),
    ],
)
def test_the_cheapest_kernel_that_accepts_a_node_wins(one, other, chosen):
    graph = finalized([package(Kernel(Scale, first, **one), Kernel(Scale, second, **other))])
    assert kernels_of(graph) == [f"Sample::{chosen}"]


def test_a_tie_goes_to_the_package_loaded_first_and_then_to_the_built_ins():
    def chosen(*costs):
        packages = [
            OpPackage(name, kernels=[Kernel(ops.Tanh, lambda x: np.tanh(x), cost=cost)]) for name, cost in costs
        ]
        return kernels_of(finalized(packages, lambda g, x: g.op("Tanh", x)))[0].partition("::")[0]

    assert chosen(("B", Cost.SNAIL), ("A", Cost.SNAIL)) == "B"
    assert chosen(("A", Cost.SNAIL), ("B", Cost.SNAIL)) == "A"
    assert chosen(("A", Cost.SNAIL + 1)) == "Htp"


def test_a_numpy_ufunc_is_a_kernel():
    graph = finalized([package(Kernel(ops.Tanh, np.tanh, cost=Cost.FAST))], lambda g, x: g.op("Tanh", x))
    assert kernels_of(graph) == ["Sample::tanh"]
    np.testing.assert_array_equal(graph.execute({"x": X})["y"], np.tanh(X))


@pytest.mark.parametrize("fault", [{"cost": lambda node: 1 / 0}, {"cost": np.nan}, {"accepts": lambda node: node.y}])
def test_a_faulty_price_names_its_kernel(fault):
    with pytest.raises(QnnError, match=r"kernel 'Sample::first' failed to price node 'mine'"):
        finalized([package(Kernel(Scale, first, **fault))])


def test_a_fixed_point_kernel_gets_the_stored_integers():
    def relu_u8(x, *, node):
        return np.maximum(x, -node.x.quantization.offset[0])

    encoding = {"dtype": DType.UFIXED8, "quantization": Quantization(0.5, -2)}
    sample = package(Kernel(ops.Relu, relu_u8, DType.UFIXED8, Cost.FAST))
    graph = finalized([sample], lambda g, x: g.op("Relu", x), shape=(4,), relaxed=True, **encoding)
    assert kernels_of(graph) == ["Sample::relu_u8"]
    assert graph.execute({"x": np.uint8([0, 1, 2, 3])})["y"].tolist() == [2, 2, 2, 3]


def counting(calls, function):
    def counted(x, *, out):
        calls.append(x.copy())
        return function(x).astype(out.dtype.numpy)

    return counted


def test_is_const_runs_once_and_what_follows_is_folded():
    def build(g, x):
        return g.op("ElementWiseAdd", x, g.op("ElementWiseNeg", g.op(Scale, x)))

    calls = []
    kernel = Kernel(Scale, counting(calls, lambda x: np.full(x.shape, x.size)))
    assert len(kernels_of(finalized([package(kernel)], build))) == 3
    graph = finalized([package(replace(kernel, flags=KernelFlag.IS_CONST))], build)
    assert [node.type for node in graph.describe().nodes] == ["ElementWiseAdd"]
    for _ in range(2):
        np.testing.assert_array_equal(graph.execute({"x": X})["y"], X - 6)
    assert len(calls) == 1


@pytest.mark.parametrize("relaxed", [False, True])
@pytest.mark.parametrize(("flags", "runs"), [(KernelFlag.NONE, 0), (KernelFlag.INHIBIT_CONST_PROP, 2)])
def test_inhibit_const_prop_keeps_a_constant_node_in_every_run(flags, runs, relaxed):
    calls = []
    kernel = Kernel(Scale, counting(calls, lambda x: 2 * x), np.float16 if relaxed else np.float32, flags=flags)
    sample = package(kernel, rules=[float16_rule(Scale)])
    graph = finalized([sample], lambda g, x: g.op("ElementWiseAdd", x, g.op(Scale, X)), relaxed=relaxed)
    for _ in range(2):
        np.testing.assert_array_equal(graph.execute({"x": X})["y"], 3 * X)
    assert len(calls) == runs


def write_into(x):
    x[...] = 0


def refuse(x):
    raise QnnError(ErrorCode.GRAPH_ERROR_INVALID_TENSOR, "not this one.")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda x: 1 / 0, "ZeroDivisionError"),
        (lambda x: x.T, r"the shape \[3, 2\], and 'mine:0' is float32\[2, 3\]"),
        (lambda x: x.astype(np.float64), "returned float64, and 'mine:0' is float32"),
        (lambda x: (x, x), "2 arrays for 1 outputs"),
        (lambda x: "text", "returned <U4"),
        (write_into, "read-only"),
        (refuse, "not this one"),
    ],
)
def test_a_faulty_numpy_kernel_fails_the_run_by_name_and_the_graph_survives(fault, cause):
    def moody(x):
        return fault(x) if x.any() else x

    graph = finalized([package(Kernel(Scale, moody))])
    with pytest.raises(QnnError, match=cause) as caught:
        graph.execute({"x": X})
    assert caught.value.summary == "kernel 'Sample::moody' for node 'mine' (Sample::Scale) failed."
    assert not graph.execute({"x": 0 * X})["y"].any()


def test_a_numpy_kernel_sees_each_runs_sizes_and_is_profiled():
    @op("Sample::Pair")
    class Pair(OpDef):
        x = Input()
        unused = OptionalInput()

        def infer(self):
            return self.x.type.with_shape((2 * self.x.size,)), TensorType((), DType.INT32)

    def pair(x, unused, *, out):
        assert unused is None
        return np.resize(x, out.shape), np.int32(len(x))

    def build(g, x):
        return dict(zip("yn", g.op(Pair, g.op("Concat", x, x, axis=0), name="mine"), strict=True))

    graph = finalized([package(Kernel(Pair, pair), ops=[Pair])], build, dynamic=(True, False))
    for rows in (2, 0, 1):
        profile = graph.context.backend.create_profile()
        outputs = graph.execute({"x": X[:rows]}, profile=profile)
        assert (outputs["y"].tolist(), outputs["n"]) == (4 * X[:rows].ravel().tolist(), 2 * rows)
        assert "mine" in profile.nodes


@op("Sample::Positives")
class Positives(OpDef):
    x = Input()

    def infer(self):
        return self.x.type.with_shape((self.extent(2),))


def positives(x):
    return x[x > 0] if x.any() else qnnkit.NOT_PRODUCED


def test_a_numpy_kernel_finds_an_extent_and_ends_a_branch():
    def build(g, x):
        return {"y": g.op("ElementWiseNeg", g.op(Positives, x)), "other": g.op("Relu", x)}

    graph = finalized([package(Kernel(Positives, positives), ops=[Positives])], build)
    assert graph.execute({"x": X - 1})["y"].tolist() == [-1, -2]
    assert graph.execute({"x": X - 9})["y"].tolist() == []
    outputs = graph.execute({"x": 0 * X})
    assert (list(outputs), outputs.terminated_early) == (["other"], True)
    with pytest.raises(QnnError, match="found 3 elements, and has room for 2") as caught:
        graph.execute({"x": X})
    assert caught.value.code == ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE


def test_a_stateful_numpy_kernel_keeps_its_state_in_the_graph():
    @op("Sample::Delay")
    class Delay(OpDef):
        stateful = True
        x = Input()

    def delay(x, *, state):
        previous, state["x"] = state.get("x", 0 * x), x
        return previous

    sample = package(Kernel(Delay, delay), ops=[Delay])
    graphs = [finalized([sample], lambda g, x: g.op(Delay, g.op("ElementWiseNeg", x))) for _ in range(2)]
    assert [graph.execute({"x": X * i})["y"][1, 0] for i in (1, 2) for graph in graphs] == [0, 0, -1, -1]


def test_a_graph_with_a_numpy_kernel_refuses_to_be_saved(tmp_path):
    with pytest.raises(QnnError, match="'mine' .* numpy kernel 'Sample::first', which runs only on the host"):
        finalized([package(Kernel(Scale, first))]).context.save(tmp_path / "graph.qnnctx")
    assert not list(tmp_path.iterdir())


def test_two_packages_of_one_name_are_both_named():
    one = OpPackage("Duplicate")
    other = OpPackage("Duplicate")
    with pytest.raises(QnnError) as caught:
        qnnkit.open_backend("cpu", [one, one, other])
    assert caught.value.code == ErrorCode.BACKEND_ERROR_OP_PACKAGE_DUPLICATE
    assert one.origin != other.origin
    assert all(each.origin in caught.value.cause and __file__ in each.origin for each in (one, other))


@op("Sample::Scale")
class Rival(OpDef):
    x = Input()


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: OpPackage("A::B"), "cannot be named"),
        (lambda: OpPackage("Other", ops=[Scale]), r'@op\("Other::Scale"\)'),
        (lambda: OpPackage("Sample", ops=Scale), "as `ops`"),
        (lambda: OpPackage("Sample", ops=[Scale, Rival]), "both Scale and Rival"),
        (lambda: OpPackage("Sample", ops=[Scale], references=[first]), "@reference"),
        (lambda: OpPackage("Sample", references=[scale]), "not among its ops"),
        (lambda: OpPackage("Sample", references=[reference(ops.Relu)(first)]), "as a `Kernel`"),
        (lambda: OpPackage("Sample", kernels=[first]), "wrap each function"),
        (lambda: OpPackage("Sample", rules=[first]), "derive from `Rule`"),
        (lambda: Kernel("Relu", first), "an op's class"),
        (lambda: qnnkit.CFunction("nothing"), "has no code"),
    ],
)
def test_a_wrong_declaration_is_refused_where_it_is_made(declare, message):
    with pytest.raises(QnnError, match=message):
        declare()
