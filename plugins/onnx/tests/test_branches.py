"""An If that the data decide: both branches run, and the one not taken leaves no trace."""

from importlib.util import find_spec

import numpy as np
import pytest

import qnnkit

from .helpers import assert_close, check, oracle, parse, random, refusal

POSITIVE = np.abs(random(2, 3)) + 0.5


def choice(then_body, else_body, inputs="float[2,3] x", output="float", **constants):
    """The first branch computes `a` if x's sum is positive; otherwise the second computes `b`."""
    body = f"""total = ReduceSum<keepdims=0>(x)
        positive = Greater(total, zero)
        [choice] y = If(positive) <then_branch = yes () => ({output}[] a) {{ {then_body} }},
                                   else_branch = no () => ({output}[] b) {{ {else_body} }}>"""
    return parse(f"({inputs}) => ({output} y)", body, zero=0.0, **constants)


def with_integers(good, bad):
    return [{"x": POSITIVE, "i": np.int64(good)}, {"x": -POSITIVE, "i": np.int64(bad)}]


BOTH_SIGNS = [{"x": POSITIVE}, {"x": -POSITIVE}]
INTEGERS = "float[2,3] x, int64[2,3] i"
ONES = np.ones((2, 3), np.int64)
NESTED = """top = ReduceMax<keepdims=0>(i)
    some = Greater(top, none)
    a = If(some) <then_branch = p () => (float[] c) { c = GatherElements(x, i) },
                  else_branch = q () => (float[] d) { d = Sqrt(x) }>"""
CASES = {
    "nan": (choice("a = Log(x)", "n = Neg(x) b = Sqrt(n)"), BOTH_SIGNS),
    "infinity": (choice("a = Neg(x)", "m = Mul(x, big) b = Exp(m)", big=2.0), [{"x": POSITIVE * 50}, BOTH_SIGNS[1]]),
    "index": (choice("a = GatherElements(x, i)", "b = Neg(x)", INTEGERS), with_integers(ONES, ONES * 99)),
    "scatter": (
        choice("n = Neg(x) a = ScatterElements<axis=1>(x, i, n)", "b = Neg(x)", INTEGERS),
        with_integers([[2, 0, 1]] * 2, ONES * 99),
    ),
    "divisor": (
        choice("a = Div(seven, i)", "b = Neg(i)", INTEGERS, "int64", seven=7),
        with_integers(ONES * 2, ONES * 0),
    ),
    "booleans": (choice("a = Greater(x, one)", "b = Less(x, one)", output="bool", one=1.0), BOTH_SIGNS),
    "sampling": (
        choice(
            "l = Log(x) m = Reshape(x, image) p = Reshape(l, grid) s = GridSample(m, p) a = Reshape(s, row)",
            "b = ReduceMax<keepdims=0>(x, first)",
            image=[1, 1, 2, 3],
            grid=[1, 1, 3, 2],
            row=[3],
            first=[0],
        ),
        BOTH_SIGNS,
    ),
    "nested": (
        choice(NESTED, "b = Neg(x)", INTEGERS, none=0),
        with_integers(ONES, ONES * 99) + with_integers(ONES * -99, ONES * -99),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_branch_not_taken_leaves_no_trace(case):
    model, feeds = CASES[case]
    check(model, *feeds)


@pytest.mark.skipif(not find_spec("onnxruntime_qnn"), reason="needs Qualcomm's library")
@pytest.mark.parametrize("case", CASES)
def test_nor_does_it_on_qualcomms_library(case):
    model, feeds = CASES[case]
    with qnnkit.load(model, "qualcomm") as loaded:
        for inputs in feeds:
            assert_close(loaded.run(inputs), oracle(model, inputs), 1e-2)


def test_the_branch_that_is_taken_still_fails_on_a_bad_index():
    with qnnkit.load(CASES["index"][0], "cpu") as loaded, pytest.raises(qnnkit.QnnError, match="out of range"):
        loaded.run({"x": POSITIVE, "i": ONES * 99})


def test_branches_may_have_dynamic_sizes():
    check(choice("a = Log(x)", "b = Neg(x)", "float[n,3] x"), *BOTH_SIGNS, {"x": POSITIVE[:1]})


@pytest.mark.parametrize("other", ["Transpose(x)", "ReduceMax(x)", "ReduceMax<keepdims=0>(x)"])
def test_branches_of_different_shapes_are_refused(other):
    cause = refusal(choice("a = Neg(x)", f"b = {other}")).cause
    assert "If 'choice'" in cause
    assert "must give the same shapes" in cause


def test_branches_may_give_sequences():
    body = """total = ReduceSum<keepdims=0>(x)
        positive = Greater(total, zero)
        parts = If(positive) <
            then_branch = yes () => (seq(float[2,3]) a) { l = Log(x) a = SequenceConstruct(l, x) },
            else_branch = no () => (seq(float[2,3]) b) { n = Neg(x) b = SequenceConstruct(x, n) }>
        y = ConcatFromSequence<axis=0>(parts)"""
    check(parse("(float[2,3] x) => (float y)", body, zero=0.0), *BOTH_SIGNS)
