"""The rewrite engine, its patterns and the clean-up, on programs that no backend has touched."""

import sys

import numpy as np
import pytest

from qnnkit import (
    Builder,
    DType,
    ErrorCode,
    Flag,
    Pass,
    Plugins,
    QnnError,
    Quantization,
    Rule,
    TensorType,
    autosplit,
    ops,
    rule,
)
from qnnkit.ir.program import Program
from qnnkit.ir.simplify import clean_up
from qnnkit.packages.catalog import Catalog
from qnnkit.rewrite.engine import rewrite


@pytest.fixture
def g():
    return Builder(Program(), Catalog(references=Plugins.installed().references))


@pytest.fixture
def x(g):
    return g.input("x", TensorType((2, 5), DType.FLOAT32))


def make_rule(match, replace, constraint=None, *, name="Sample", priority=Pass.MIDDLE, flag=None):
    parts = {"match": match, "replace": replace} | ({"constraint": constraint} if constraint else {})
    return rule(priority, flag)(type(name, (Rule,), {key: staticmethod(part) for key, part in parts.items()}))


def swap(old, new, **options):
    return make_rule(lambda g, x: g.op(old, x), lambda g, x: g.op(new, x), name=f"{old}To{new}", **options)


def apply(g, outputs, *rules, flags=()):
    """The ops that are left."""
    for number, tensor in enumerate(outputs if isinstance(outputs, list) else [outputs]):
        g.program.set_output(f"y{number}", tensor)
    rewrite(g.program, rules, g.catalog, flags)
    return [node.op_type for node in g.program]


def test_the_named_priorities_are_the_vendors():
    assert [int(each) for each in Pass] == [0, 2000, 3000, 4000]


@pytest.mark.parametrize(
    ("first", "second", "left"),
    [(Pass.EARLY, Pass.EARLY + 1, "Gelu"), (Pass.LATE, Pass.LATE, "Gelu"), (Pass.EARLY + 1, Pass.EARLY, "Tanh")],
)
def test_passes_run_lowest_first_and_never_recur(g, x, first, second, left):
    assert apply(g, g.Relu(x), swap("Tanh", "Gelu", priority=second), swap("Relu", "Tanh", priority=first)) == [left]


def test_within_a_pass_the_rule_listed_first_wins(g, x):
    assert apply(g, g.Relu(x), swap("Relu", "Gelu"), swap("Relu", "Tanh")) == ["Gelu"]


@pytest.mark.parametrize(("flags", "left"), [([], ["Relu", "Relu"]), ([Flag.RELAXED_PRECISION], ["Relu", "Tanh"])])
def test_a_flagged_rule_waits_for_its_flag_and_spares_exact_nodes(g, x, flags, left):
    exact = g.Relu(x)
    exact.producer.keeps_precision = True
    assert apply(g, g.Relu(exact), swap("Relu", "Tanh", flag=Flag.RELAXED_PRECISION), flags=flags) == left


SWISH = make_rule(lambda g, x: g.ElementWiseMultiply(x, g.Sigmoid(x)), lambda g, x: g.HardSwish(x))


def test_commutative_operands_match_in_either_order(g, x):
    both = [g.ElementWiseMultiply(x, g.Sigmoid(x)), g.ElementWiseMultiply(g.Sigmoid(x), x)]
    assert apply(g, both, SWISH) == ["HardSwish", "HardSwish"]


def test_other_operands_keep_their_order(g, x):
    less_zero = make_rule(lambda g, x: g.ElementWiseSubtract(x, 0), lambda g, x: x)
    assert apply(g, [g.ElementWiseSubtract(x, 0), g.ElementWiseSubtract(0, x)], less_zero) == ["ElementWiseSubtract"]
    assert g.program.outputs["y0"] is x


def test_a_repeated_capture_means_the_same_tensor(g, x):
    assert "HardSwish" not in apply(g, g.ElementWiseMultiply(g.Relu(x), g.Sigmoid(x)), SWISH)


@pytest.mark.parametrize("other_use", [lambda g, inner: inner, lambda g, inner: g.Tanh(inner)])
def test_a_match_leaves_an_inner_tensor_that_something_else_needs(g, x, other_use):
    inner = g.Sigmoid(x)
    assert apply(g, [g.ElementWiseMultiply(x, inner), other_use(g, inner)], SWISH)[:2] == ["Sigmoid", "HardSwish"]
    assert inner.uses == 1


def test_a_named_inner_tensor_reaches_the_constraint(g, x):
    alone = make_rule(
        lambda g, x: g.Relu(g.capture("inner", g.Tanh(x))), lambda g, x: g.Gelu(x), lambda inner: inner.uses == 1
    )
    shared = g.Tanh(x)
    assert apply(g, [shared, g.Relu(shared), g.Relu(g.Tanh(x))], alone) == ["Tanh", "Relu", "Gelu"]


def test_a_variadic_pattern_takes_any_number_of_inputs(g, x):
    flatten = make_rule(
        lambda g, a, b, *rest: g.Concat(g.Concat(a, b, axis=0), *rest, axis=0),
        lambda g, a, b, *rest: g.Concat(a, b, *rest, axis=0),
    )
    assert apply(g, g.Concat(g.Concat(x, x, axis=0), x, x, x, axis=0), flatten) == ["Concat"]
    assert g.program.outputs["y0"].producer.inputs == [x] * 5


def test_a_pattern_has_exactly_its_inputs_and_at_least_its_parameters(g, x):
    w = np.ones((5, 5), np.float32)
    rules = [
        make_rule(lambda g, x, w: g.MatMul(x, w), lambda g, x: g.Relu(x)),
        make_rule(lambda g, x: g.Softmax(x, axis=-1), lambda g, x: g.Tanh(x)),
    ]
    outputs = [g.MatMul(x, w), g.MatMul(x, w, w[0]), g.Softmax(x, axis=1), g.Softmax(x, axis=0)]
    assert apply(g, outputs, *rules) == ["Relu", "MatMul", "Tanh", "Softmax"]


@pytest.mark.parametrize(
    ("literal", "constant", "matches"),
    [
        (0.1, np.float16(0.1), True),
        (0.1, np.float32(0.1), True),
        (0.1, np.float32(np.float16(0.1)), False),
        (1e9, np.float16("inf"), False),
        (2, np.int32(2), True),
        (2.5, np.int32(2), False),
        (2, np.float32([2, 2]), False),
    ],
)
def test_a_number_matches_a_constant_to_that_constants_precision(g, literal, constant, matches):
    x = g.input("x", TensorType((2,), DType.of(constant.dtype)))
    dropped = make_rule(lambda g, x: g.ElementWiseAdd(x, literal), lambda g, x: x)
    assert (apply(g, g.ElementWiseAdd(constant, x), dropped) == []) == matches


def test_a_family_matches_its_members_and_alternatives_fill_in_defaults(g, x):
    to_sum = make_rule(
        lambda g, x, y: [g.op(ops.Unary, x), g.ElementWiseMaximum(x, y)], lambda g, x, y=1: g.ElementWiseAdd(x, y)
    )
    assert apply(g, [g.Tanh(x), g.ElementWiseMaximum(x, x)], to_sum) == ["ElementWiseAdd"] * 2
    assert [node.b.scalar for node in g.program] == [1, None]


def test_a_constraint_sees_quantization_and_a_replacement_sets_it(g):
    def relu(name, offset):
        encoding = Quantization(0.5, offset)
        return g.Relu(g.input(name, TensorType((3,), DType.UFIXED8, encoding)), dtype="ufixed16", quantization=encoding)

    never_negative = make_rule(
        lambda g, x: g.Relu(x),
        lambda g, x, out: g.Convert(x, dtype=out.dtype, quantization=out.quantization),
        lambda x: x.quantization.offset == (0,),
    )
    assert apply(g, [relu("a", 0), relu("b", -128)], never_negative) == ["Convert", "Relu"]


def test_a_replacement_may_have_several_outputs(g, x):
    sliced = make_rule(lambda g, x: g.Split(x), lambda g, node: node.decompose(g))
    assert apply(g, list(g.Split(x, axis=1, split_index=[2])), sliced) == ["StridedSlice"] * 2


def test_autosplit_joins_pieces_of_at_most_the_size(g, x):
    tiled = make_rule(
        lambda g, x, w: g.FullyConnected(x, w),
        lambda g, x, w, out: autosplit(g, out, -1, 3, lambda piece: g.FullyConnected(x, piece.of(w, axis=0))),
        lambda out: out.shape[-1] > 3,
    )
    w = np.arange(35, dtype=np.float32).reshape(7, 5)
    apply(g, g.FullyConnected(x, w), tiled)
    clean_up(g.program, g.catalog.evaluate)
    *tiles, joined = g.program
    assert [tile.inputs[1].data.tolist() for tile in tiles] == [w[:3].tolist(), w[3:6].tolist(), w[6:].tolist()]
    assert (joined.op_type, joined.axis) == ("Concat", 1)


@pytest.mark.parametrize(
    ("replace", "cause"),
    [
        (lambda g, x: g.Transpose(x, perm=(1, 0)), r"float32\[5, 2\], and 'Relu:0' is float32\[2, 5\]"),
        (lambda g, x: g.Cast(x, dtype="float16"), "the replacement is float16"),
        (lambda g, x: None, "must return 1 tensor"),
        (lambda g, x: [x, x], "must return 1 tensor"),
        (lambda g, out: out, "the very tensor"),
        (lambda g, out: g.Tanh(out), "the very tensor"),
        (lambda g, x: g.Softmax(x, axis=7), "must name an axis"),
        (lambda g, x: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_wrong_replacement_is_refused_with_the_rules_name(g, x, replace, cause):
    with pytest.raises(QnnError, match=cause) as caught:
        apply(g, g.Relu(x), make_rule(lambda g, x: g.Relu(x), replace))
    assert caught.value.code == ErrorCode.GRAPH_ERROR_OPTIMIZATION_FAILED
    assert caught.value.summary == "rule Sample failed on node 'Relu' (Relu)."


@pytest.mark.parametrize(
    ("match", "constraint", "cause"),
    [
        (lambda g, x: g.Rellu(x), None, "did you mean 'Relu'"),
        (lambda g, x: x, None, "must return a pattern"),
        (lambda g, x: g.Softmax(x, axes=1), None, "did you mean 'axis'"),
        (lambda g, x: g.Relu("x"), None, "an operand must be"),
        (lambda g, x, *rest: g.Concat(*rest, x), None, "last operand"),
        (lambda g, x, out: g.Prelu(x, out), None, "cannot be named 'out'"),
        (lambda g, x: g.Relu(x), lambda y: True, "asks for 'y', and its pattern offers 'x'"),
        (lambda g, x: g.Relu(x), lambda x: x.colour, "its constraint raised AttributeError"),
    ],
)
def test_a_wrong_declaration_is_refused_with_the_rules_name(g, x, match, constraint, cause):
    with pytest.raises(QnnError, match=cause) as caught:
        apply(g, g.Relu(x), make_rule(match, lambda g, x: x, constraint))
    assert "rule Sample" in caught.value.summary


@pytest.mark.parametrize(
    ("rules", "named"),
    [
        ([swap("Relu", "Tanh"), swap("Tanh", "Relu"), swap("Gelu", "Elu")], "rule ReluToTanh and rule TanhToRelu"),
        ([swap("Relu", "Relu")], "rule ReluToRelu"),
        ([make_rule(lambda g, x: g.Relu(x), lambda g, x: g.Relu(g.Relu(x)))], "rule Sample"),
    ],
)
def test_rules_that_never_end_are_stopped_and_named(g, x, rules, named):
    with pytest.raises(QnnError, match=f"again and again, by {named}."):
        apply(g, g.Relu(g.Gelu(x)), *rules)


def _feeds_no_relu(out):
    return not any(reader.op_type == "Relu" for reader in out.consumers)


@pytest.mark.parametrize(
    "sample",
    [
        swap("Relu", "Tanh"),
        make_rule(lambda g, x: g.Relu(g.Relu(x)), lambda g, x: g.Relu(x)),
        swap("Relu", "Tanh", constraint=_feeds_no_relu),  # Only the last node matches at first.
        make_rule(lambda g, x: g.Relu(g.Gelu(x)), lambda g, x: g.Gelu(g.Relu(x))),  # It carries one node to the end.
    ],
    ids=["each", "collapsing", "backwards", "carrying"],
)
def test_work_is_linear_and_nothing_recurses_on_depth(sample):
    def calls_and_depth(length):
        g = Builder(Program(), Catalog())
        x = g.Gelu(g.input("x", TensorType((1,), DType.FLOAT32)))
        for _ in range(length):
            x = g.Relu(x)
        g.program.set_output("y", x)
        calls = depth = deepest = 0

        def count(frame, event, argument):
            nonlocal calls, depth, deepest
            calls += event in ("call", "c_call")
            depth += (event == "call") - (event == "return")
            deepest = max(deepest, depth)

        sys.setprofile(count)
        try:
            firings = rewrite(g.program, [sample], g.catalog, after_pass=clean_up)
            g.program.copy()
        finally:
            sys.setprofile(None)
        assert len(firings) >= length - 1
        return calls, deepest

    (short, shallow), (long, deep) = calls_and_depth(300), calls_and_depth(1200)
    assert long < 4.1 * short
    assert deep <= shallow


def test_a_very_deep_dead_branch_is_removed(g, x):
    dead = x
    for _ in range(5 * sys.getrecursionlimit()):
        dead = g.Relu(dead)
    g.program.set_output("y", g.Tanh(x))
    clean_up(g.program)
    assert [node.op_type for node in g.program] == ["Tanh"]


def test_clean_up_folds_constants_and_merges_duplicates(g, x):
    total = g.ElementWiseAdd(g.Relu(x), g.ElementWiseNeg(g.Relu(np.float32([-1, 1, 2, 3, 4]))))
    g.program.set_output("y", g.ElementWiseMultiply(total, g.Relu(x)))
    clean_up(g.program, g.catalog.evaluate)
    assert [node.op_type for node in g.program] == ["Relu", "ElementWiseAdd", "ElementWiseMultiply"]
    assert total.producer.b.data.tolist() == [0, -1, -2, -3, -4]


def test_clean_up_keeps_apart_what_differs_or_has_state(g, x):
    frame = g.constant(np.zeros(1, np.float32))
    outputs = [
        *(g.Pad(x, pad_amount=[(1, 1)] * 2, pad_constant_value=zero) for zero in (0.0, -0.0)),
        *(g.Buffer(frame, buffer_size=2, buffer_dim=0) for _ in range(2)),
    ]
    apply(g, outputs)
    clean_up(g.program, g.catalog.evaluate)
    assert len(g.program) == 4
