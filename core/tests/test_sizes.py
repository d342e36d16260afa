"""Symbolic sizes against the same arithmetic on integers."""

import operator
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qnnkit import sizes

N, M = sizes.symbol("n", 9), sizes.symbol("m")

# Each operation, on sizes and on integers.
OPERATIONS = [(each, each) for each in (operator.add, operator.sub, operator.mul)]
OPERATIONS += [(sizes.minimum, min), (sizes.maximum, max)]
DIVISIONS = [(operator.floordiv, operator.floordiv), (operator.mod, operator.mod)]

leaves = st.sampled_from(["n", "m"]) | st.integers(-6, 12)
divisors = st.sampled_from([1, 2, 3, 4, -2, (OPERATIONS[0], "m", 1)])
trees = st.recursive(
    leaves,
    lambda inner: (
        st.tuples(st.sampled_from(OPERATIONS), inner, inner) | st.tuples(st.sampled_from(DIVISIONS), inner, divisors)
    ),
    max_leaves=8,
)


def evaluate(tree, values, side):
    if not isinstance(tree, tuple):
        return values.get(tree, tree)
    return tree[0][side](evaluate(tree[1], values, side), evaluate(tree[2], values, side))


@given(trees, st.integers(0, 9), st.integers(0, 50))
def test_simplifying_changes_no_value_and_bounds_hold(tree, n, m):
    size, expected = evaluate(tree, {"n": N, "m": M}, 0), evaluate(tree, {"n": n, "m": m}, 1)
    assert sizes.substitute(size, {N.symbol: n, M.symbol: m}) == expected
    assert sizes.bounds(size)[0] <= expected <= sizes.bounds(size)[1]
    assert pickle.loads(pickle.dumps(size)) == size


def test_equal_sizes_have_one_form():
    assert (N + M) * (N - M) == N * N - M * M
    assert (N + 1) * M * 12 // (M * 4) == 3 * N + 3
    assert (N + M) * 64 * N // (N + M) == 64 * N
    assert (2 * N + 5) // 2 == N + 2
    assert sizes.minimum(M, sizes.minimum(N, M)) == sizes.minimum(N, M)
    assert sizes.minimum(N, 9) == N
    assert N - N == 0


def test_only_what_holds_for_every_input_is_answered():
    assert N < 10
    assert M + 1 > 0
    for question in (lambda: N < 5, lambda: int(M), lambda: range(N), lambda: bool(N)):
        with pytest.raises(sizes.UnknownSizeError):
            question()
