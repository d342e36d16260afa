"""The kit catches a wrong kernel, a wrong rule and a false capability."""

from dataclasses import replace

import numpy as np
import pytest

from qnnkit import (
    FLOATS,
    Capability,
    DType,
    Input,
    Kernel,
    OpDef,
    OpPackage,
    OptionalInput,
    Pass,
    Rule,
    op,
    ops,
    reference,
    rule,
)
from qnnkit_cpu.driver import CpuDriver, Interpreter
from qnnkit_htp.driver import HtpDriver
from qnnkit_pytest import BackendConformance, Example, PackageConformance, real


@op("Sample::Leak")
class Leak(OpDef):
    x = Input(FLOATS)
    bias = OptionalInput(like="x")
    slope: float = 0.25

    def decompose(self, g):
        leaked = g.Prelu(self.x, self.slope)
        return g.ElementWiseAdd(leaked, self.bias) if self.bias else leaked


@reference(Leak)
def leak(x, bias, slope):
    return np.where(x >= 0, x, x * slope) + (0 if bias is None else bias)


def right(x, bias, slope):
    with np.errstate(all="ignore"):
        return np.asarray(leak(x.astype(float), bias, slope), x.dtype)


def suite(examples=(), **parts):
    made = PackageConformance()
    made.package, made.examples = OpPackage("Sample", **{"ops": [Leak], "references": [leak]} | parts), examples
    return made


def test_a_right_kernel_and_op_pass():
    suite().test_op(Leak)
    suite().test_kernel(Kernel(Leak, right))


def test_an_op_that_takes_only_float16_gets_examples():
    @op("Sample::Half")
    class Half(OpDef):
        x = Input(frozenset({DType.FLOAT16}))

    made = suite(ops=[Half], references=[reference(Half)(lambda x: -x)])
    made.test_op(Half)
    made.test_kernel(Kernel(Half, np.negative))


def drops_the_tail(x, bias, slope):
    y = right(x, bias, slope)
    y.reshape(-1)[65536:] = 0
    return y


WRONG_KERNELS = {
    "ignores a parameter": lambda x, bias: right(x, bias, 0.25),
    "ignores an optional input": lambda x, bias, slope: right(x, None, slope),
    "loses NaN": lambda x, bias, slope: right(np.where(np.isnan(x), x.dtype.type(0), x), bias, slope),
    "is slightly off": lambda x, bias, slope: right(x, bias, slope * 1.01),
    "fails on empty tensors": lambda x, bias, slope: right(x, bias, slope) if x.size else x.max(),
    "returns float32": lambda x, bias, slope: right(x, bias, slope).astype(np.float32),
    "drops the tail": drops_the_tail,
}


@pytest.mark.parametrize("fault", WRONG_KERNELS)
def test_a_wrong_kernel_is_caught_even_behind_a_cheaper_one(fault):
    wrong = Kernel(Leak, WRONG_KERNELS[fault], np.float16)
    with pytest.raises(AssertionError, match=r"kernel 'Sample::.*' on Sample::Leak\("):
        suite(kernels=[Kernel(Leak, right, cost=0), wrong]).test_kernel(wrong)


def test_a_wrong_kernel_for_a_standard_op_is_caught():
    with pytest.raises(AssertionError, match="on Tanh.* is wrong"):
        suite().test_kernel(Kernel(ops.Tanh, np.arctan))


def test_a_kernel_that_no_example_reaches_fails_until_one_does():
    picky = Kernel(Leak, right, accepts=lambda node: node.x.shape == (11, 13))
    with pytest.raises(AssertionError, match="accepts no generated example"):
        suite().test_kernel(picky)
    suite([Example(Leak, real(11, 13))]).test_kernel(picky)


def test_an_op_whose_two_definitions_differ_or_are_missing_is_caught():
    with pytest.raises(AssertionError, match="is wrong"):
        suite(references=[reference(Leak)(lambda x, bias: x)]).test_op(Leak)

    @op("Sample::Bare")
    class Bare(OpDef):
        x = Input()

    with pytest.raises(AssertionError, match="no reference or decomposition"):
        suite(ops=[Bare], references=[]).test_op(Bare)


@rule(Pass.GRAPH_CLEANUP)
class Fuse(Rule):
    def match(self, g, x, slope):
        return g.ElementWiseMaximum(x, g.ElementWiseMultiply(x, slope))

    def constraint(self, slope):
        return slope.scalar is not None and slope.scalar <= 1

    def replace(self, g, x, slope):
        return g.op(Leak, x, slope=slope.scalar)


class ForgetsTheSlope(Fuse):
    def replace(self, g, x):
        return g.op(Leak, x)


class TakesAnySlope(Fuse):
    def constraint(self, slope):
        return slope.scalar is not None


class NeverFires(Fuse):
    def constraint(self):
        return False


def test_a_right_rule_passes():
    suite(rules=[Fuse]).test_rule(Fuse)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (ForgetsTheSlope, "rule ForgetsTheSlope changed the result"),
        (TakesAnySlope, "rule TakesAnySlope changed the result"),
        (NeverFires, "(?s)fires on no generated example.*the constraint is false"),
    ],
)
def test_a_wrong_rule_is_caught(wrong, message):
    with pytest.raises(AssertionError, match=message):
        suite(rules=[wrong]).test_rule(wrong)


class Deaf(Interpreter):
    def run(self, inputs, outputs, control):
        return super().run([np.abs(x) if x.shape == (3, 37) else x for x in inputs], outputs, None)


class Boastful(CpuDriver):
    capabilities = CpuDriver.capabilities | {Capability.CONTEXT_SUPPORT_CACHING}

    def prepare(self, program, options):
        return Deaf(program, self.catalog)


class BoastfulSuite(BackendConformance):
    backend = Boastful
    supported_ops = ()


@pytest.mark.parametrize("claim", [Capability.CONTEXT_SUPPORT_CACHING, Capability.SIGNAL_SUPPORT_ABORT], ids=repr)
def test_a_false_capability_is_caught(claim):
    assert claim in BoastfulSuite().cases()["claimed"].values()
    with pytest.raises(AssertionError, match=f"the claim to {claim.name}"):
        BoastfulSuite().test_claimed_capability(claim)


def test_a_backend_that_has_only_float16_can_say_so():
    class HalfOnly(HtpDriver):
        def prepare(self, program, options):
            return super().prepare(program, replace(options, relaxed_precision=True))

    class Suite(BackendConformance):
        backend = HalfOnly

    with pytest.raises(AssertionError, match="is wrong"):
        Suite().test_op(ops.Tanh)
    Suite.float32 = False
    Suite().test_op(ops.Tanh)


def test_a_wrong_op_is_caught_even_if_it_is_not_said_to_be_supported():
    with pytest.raises(AssertionError, match=r"Tanh\(float32\[3, 37\]\).* is wrong"):
        BoastfulSuite().test_op(ops.Tanh)
