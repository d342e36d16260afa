"""What a trace says about rules and kernels, and the checking mode."""

import numpy as np
import pytest

from qnnkit import Cost, Flag, Kernel, Pass, QnnError, Quantization, Rule, Trace, float16_rule, rule

from .samples import Scale, X, finalized, package


@rule(Pass.GRAPH_CLEANUP, Flag.RELAXED_PRECISION)
class Fuse(Rule):
    def match(self, g, x, gain):
        return g.ElementWiseMultiply(g.ElementWiseAdd(x, x), gain)

    def constraint(self, gain):
        return gain.scalar is not None

    def replace(self, g, x, gain):
        return g.op(Scale, x, gain=2 * gain.scalar)


@rule(Pass.GRAPH_CLEANUP)
class Forgetful(Fuse):
    def replace(self, g, x, gain):
        return g.op(Scale, x, gain=gain.scalar)


@rule(Pass.LATE)
class Late(Fuse):
    pass


def fusable(g, x):
    return g.op("ElementWiseMultiply", 3, g.op("ElementWiseAdd", x, x), name="product")


def traced(build=fusable, rules=(Fuse, Late), kernels=(), relaxed=True, declared=None, **options):
    with Trace(**options) as trace:
        finalized([package(*kernels, rules=rules), "ReluFp16"], build, relaxed=relaxed, **declared or {})
    return trace


def test_firings_and_both_graphs_are_recorded():
    trace = traced(rules=[Fuse, float16_rule(Scale)])
    assert [(each.priority, each.rule, each.node) for each in trace.firings] == [
        (0, "Fuse", "product"),
        (0, "ScaleInFloat16", "product"),
    ]
    assert [node.type for node in trace.before.nodes] == ["ElementWiseAdd", "ElementWiseMultiply"]
    assert trace.after.edges == (("x", 0, "float32[2, 3]"), (0, 1, "float16[2, 3]"), (1, 2, "float16[2, 3]"))
    finalized([package()])
    assert len(trace.firings) == 2, "the trace ended with its block"


def test_a_selection_says_why_each_other_kernel_lost():
    kernels = [Kernel(Scale, np.abs, np.int32), Kernel(Scale, np.sin), Kernel(Scale, np.cos, cost=Cost.FAST)]
    (selection,) = traced(kernels=[*kernels, Kernel(Scale, np.tan, cost=Cost.FAST)]).selections
    assert (selection.node, selection.kernel) == ("product", "Sample::cos")
    assert selection.reason.split("; ") == [
        "it costs 10",
        "Sample::absolute takes int32, not float32",
        "Sample::sin costs 100000",
        "Sample::tan costs the same, and comes later",
        "Sample::scale is a last resort",
    ]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"relaxed": False}, "its flag, relaxed_precision, is off"),
        ({"build": lambda g, x: g.op("Tanh", x)}, "the graph has no ElementWiseMultiply node in pass 0"),
        (
            {"build": lambda g, x: g.op("ElementWiseMultiply", g.op("Tanh", x), 3)},
            "it found node 'Tanh' (Tanh) where the pattern has ElementWiseAdd",
        ),
        (
            {"build": lambda g, x: g.op("ElementWiseMultiply", g.op("ElementWiseAdd", x, 1), 3)},
            "'x' would be both 'x' (float32[2, 3]) and the constant 1",
        ),
        (
            {"build": lambda g, x: g.op("ElementWiseMultiply", g.op("ElementWiseAdd", x, x), x)},
            "gain = 'x' (float32[2, 3])",
        ),
        ({"explain": "Late"}, "rule Fuse replaced it first, in pass 0"),
    ],
)
def test_a_named_rule_says_why_it_did_not_match(options, reason):
    (miss,) = traced(**{"explain": "Fuse"} | options).misses
    assert reason in miss.reason


def test_a_rule_that_fired_everywhere_has_no_misses():
    assert traced(explain="Fuse").misses == []


def test_checking_names_the_first_rule_that_changes_the_result():
    def build(g, x):
        return fusable(g, g.op("Relu", x))

    with pytest.raises(QnnError, match=r"rule Forgetful changed the result of node 'product'") as caught:
        traced(build, [Forgetful], check=True, inputs={"x": X})
    assert caught.value.cause == "3 of 6 elements differ: [1, 0] was 6, and is 3."
    with pytest.raises(QnnError, match="rule Forgetful"):
        traced(build, [Forgetful], check=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_checking_passes_right_rules_whatever_they_round(dynamic):
    def build(g, x):
        large = g.op("ElementWiseExp", g.op("Relu6", fusable(g, x)))
        masked = g.op("Pad", g.op("ElementWiseMultiply", large, 1e4), pad_amount=[(1, 0)] * 2, pad_constant_value=-1e30)
        stored = g.op("Quantize", x, dtype="ufixed8", quantization=Quantization(0.1, -100))
        return {
            "y": g.op("MatMul", g.op("ElementWiseFloor", masked), np.full((4, 2), 0.1, np.float32)),
            "q": g.op("Tanh", stored, quantization=Quantization(1 / 128, -128)),
            "where": g.op("NonZero", g.op("Relu", x)),
        }

    trace = traced(build, check=True, declared={"dynamic": (dynamic, False)})
    assert trace.checked == len(trace.firings) > 10
