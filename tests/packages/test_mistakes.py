"""What a package's author might plausibly write either works, or gets a `QnnError` that says what to write instead."""

from typing import Literal

import numpy as np
import pytest

import qnnkit
from qnnkit import (
    DType,
    Input,
    Inputs,
    Kernel,
    KernelFlag,
    OpDef,
    OpPackage,
    OptionalInput,
    QnnError,
    Rule,
    TensorType,
    op,
    reference,
    rule,
)
from qnnkit_pytest import PackageConformance

from .samples import Scale, X, finalized, package


class TileRows(Rule):
    def match(self, g, x):
        return g.op(Scale, x)

    def constraint(self, x):
        return x.shape[0] > 1

    def replace(self, g, x, out, node):
        return qnnkit.autosplit(g, out, 0, 1, lambda piece: g.like(node, piece.of(x)))


def declare(annotations=None, **members):
    return op("Sample::Op")(type("Op", (OpDef,), {"__annotations__": annotations or {}, "x": Input(), **members}))


def run(definition, formula=lambda x: x, backend="htp", x=X, **params):
    sample = OpPackage("Sample", [definition], [reference(definition)(formula)] if formula else [])
    graph = finalized(sample, lambda g, x: g.op(definition, x, **params), backend=backend, dtype=x.dtype)
    return graph.execute({"x": x})["y"]


def rewritten(build=lambda g, x: g.op("Relu", x), **members):
    members = {"match": lambda _, g, x: g.Relu(x), "replace": lambda _, g, x: g.Tanh(x), **members}
    return [node.type for node in finalized(package(rules=[type("Mine", (Rule,), members)]), build).describe().nodes]


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: op(Scale), "Package::Op"),
        (lambda: op("Sample::"), "Package::Op"),
        (lambda: reference(lambda x: x), r"@reference\(TheOp\)"),
        (lambda: rule(Rule), r"@rule\(Pass.EARLY\)"),
        (lambda: rule(0, "relaxed_precision"), "Flag.RELAXED_PRECISION"),
        (lambda: qnnkit.float16_rule([Scale]), r"float16_rule\(TheOp"),
        (lambda: Kernel(Scale, abs, cost="FAST"), "a `Cost`"),
        (lambda: Kernel(Scale, abs, flags=[KernelFlag.IS_CONST]), "combine members"),
        (lambda: package(Kernel(Scale, lambda x, w: x)), "missing a required argument: 'w'"),
        (lambda: finalized([], lambda g, x: g.op(type("Bare", (OpDef,), {}), x)), "has no name"),
        (lambda: run(declare(x=Input)), r"x = Input\(\)"),
        (lambda: run(declare(w=Input(like="xx"))), "did you mean 'x'"),
        (lambda: run(declare(x=Inputs(), w=Input())), "declare it last"),
        (lambda: run(declare({"k": list[int]})), r"tuple\[T, ...\]"),
        (lambda: run(declare({"k": tuple[int, float]})), r"tuple\[T, ...\]"),
        (lambda: run(declare({"k": Literal["a"]})), "IntEnum"),
        (lambda: run(declare({"k": int}, k=0.5)), "correct the default"),
        (lambda: run(declare({"state": int})), "choose another name"),
        (lambda: run(declare(gain=1.5), gain=2), "`gain: float = 1.5`"),
        (lambda: run(declare({"gain": float}), lambda x, *, gian: x), "did you mean 'gain'"),
        (lambda: run(declare({"gain": float}, w=OptionalInput()), lambda x, gain: x), "every input in order"),
        (lambda: run(declare(), lambda x, *, state: x), "stateful = True"),
        (lambda: run(declare(), lambda x: None), "NOT_PRODUCED"),
        (lambda: run(declare(infer=lambda self: self.x.shape[5])), r"`infer` failed on node 'Op' \(Sample::Op\)"),
        (lambda: run(declare(infer=lambda self: self.x.shape)), "return a `TensorType`"),
        (lambda: run(declare(infer=lambda self: [])), "return a `TensorType`"),
        (lambda: run(declare(infer=lambda self: self.x.type.with_shape((6 / 2,)))), "divide sizes with"),
        (lambda: rewritten(constraints=lambda _: False), "name the method `constraint`"),
        (lambda: rewritten(replace=lambda _, x: x), "must take the builder"),
        (lambda: rewritten(match=lambda _, g, x: []), "must return a pattern"),
        (lambda: rewritten(match=lambda _, g, x: g.Relu(x, x)), "Relu takes 'x'"),
        (lambda: rewritten(match=lambda _, g, x: g.ElementWiseAdd(x)), "takes 'a', 'b'"),
        (lambda: rewritten(match=lambda _, g, x: g.ElementWiseNeuron(x, operation="RELOO")), "must be one of"),
        (lambda: rewritten(match=lambda _, g, x, axis: g.Softmax(x, axis=axis)), "read `node.axis`"),
        (lambda: rewritten(match=lambda _, g, x: g.Relu(g.capture("y", x))), "takes an op's pattern"),
    ],
)
def test_a_mistake_is_refused_with_advice(mistake, advice):
    with pytest.raises(QnnError, match=advice):
        mistake()


@pytest.mark.parametrize("backend", ["cpu", "htp"])
@pytest.mark.parametrize(
    "decompose", [lambda self, g: None, lambda self, g: self.missing, lambda self, g: g.like(self, self.x)]
)
def test_a_faulty_decomposition_is_blamed_by_name(backend, decompose):
    with pytest.raises(QnnError, match="the decomposition of Sample::Op"):
        run(declare(decompose=decompose), None, backend)


@pytest.mark.parametrize("dtypes", [DType.FLOAT32, np.float32, "float32", [np.float32, DType.INT8]])
def test_types_and_shapes_may_be_spelt_as_in_numpy(dtypes):
    definition = declare(x=Input(dtypes), infer=lambda self: TensorType([np.prod(self.x.shape)], np.int32))
    assert run(definition, np.ravel).tolist() == [-2, -1, 0, 1, 2, 3]
    with pytest.raises(QnnError, match="must be one of"):
        run(definition, np.ravel, x=X.astype(np.float16))


def test_a_function_gets_the_parameters_however_it_asks():
    definition = declare({"gain": float | None}, gain=3)
    np.testing.assert_array_equal(run(definition, lambda x, **params: x * params["gain"]), X * 3)
    np.testing.assert_array_equal(run(definition, lambda x, *, gain, own=2: x * (gain or own), gain=None), X * 2)


@pytest.mark.parametrize("backend", ["cpu", "htp"])
def test_a_reference_that_writes_to_its_input_leaves_the_callers_array_alone(backend):
    x = X.astype(np.int32)
    np.testing.assert_array_equal(run(declare(), lambda x: np.add(x, 1, out=x), backend, x), X + 1)
    np.testing.assert_array_equal(x, X)


@pytest.mark.parametrize(
    ("parts", "culprit"),
    [
        ({"kernels": [Kernel(Scale, abs, cost=lambda node: float(node.x.size))]}, "kernel 'Sample::abs'"),
        ({"rules": [TileRows]}, "rule TileRows"),
    ],
)
def test_whatever_needs_a_dynamic_sizes_value_is_named(parts, culprit):
    with pytest.raises(QnnError, match=f"{culprit}, on node 'mine'") as caught:
        finalized(OpPackage("Sample", [Scale], **parts), dynamic=(True, False))
    assert caught.value.code == qnnkit.ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE


def test_a_trace_takes_a_rules_class_and_says_when_a_name_is_no_rules():
    with qnnkit.Trace([TileRows, "TileRow"]) as trace:
        finalized(package(rules=[TileRows]), shape=(1, 3))
    refused, unknown = trace.misses
    assert "the constraint is false" in refused.reason
    assert "did you mean 'TileRows'" in unknown.reason


def test_the_kit_does_not_take_a_crash_in_infer_for_a_refusal():
    definition = declare(infer=lambda self: self.x.type.with_shape((*self.x.shape[:-1], self.x.shape[-1])))

    class Suite(PackageConformance):
        package = OpPackage("Sample", [definition], [reference(definition)(lambda x: x)])

    with pytest.raises(QnnError, match=r"(?s)Sample::Op\(float32\[\]\): `infer` failed.*IndexError"):
        Suite().test_op(definition)


def test_a_capture_may_follow_the_remaining_inputs():
    assert rewritten(
        lambda g, x: g.op("Relu", g.op("Concat", x, g.op("Tanh", x), axis=0)),
        match=lambda _, g, *parts: g.Relu(g.capture("joined", g.Concat(*parts))),
        replace=lambda _, g, *parts, joined: g.like(joined.producer, *map(g.Relu, parts)),
    ) == ["Tanh", "Relu", "Relu", "Concat"]
