"""Each primitive against cpu, at sizes on both sides of every vector, tile and block, on each instruction set."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qnnkit

from .graphs import assert_agree, assert_close, execute, finalized, kernels, normal, run

floats = st.sampled_from([np.float16, np.float32])
small = st.sampled_from([1, 2, 3, 5, 7, 8, 9, 13, 15, 16, 17, 31, 32, 33, 48])
awkward = small | st.sampled_from([0, 49, 97, 145, 300, 385, 513, 800])
few = settings(max_examples=40)

EVERY_HALF = np.arange(1 << 16, dtype=np.uint16).view(np.float16)


@few
@given(awkward, awkward, awkward, floats, st.lists(st.booleans(), min_size=4, max_size=4))
def test_matrix_products(each_isa, cpu, rows, depth, columns, dtype, choices):
    flip_a, flip_b, constant, biased = choices
    a, b = normal(0, rows, depth, dtype=dtype), normal(1, depth, columns, dtype=dtype)
    a, b = (a.T if flip_a else a), (b.T if flip_b else b)

    def build(g, x, y):
        bias = normal(2, columns, dtype=dtype) if biased else None
        return g.op("MatMul", x, b if constant else y, bias, transpose_in0=flip_a, transpose_in1=flip_b)

    assert_agree(each_isa, cpu, build, a, b)


@pytest.mark.parametrize(("left", "right"), [((2, 3), (2, 3)), ((2, 1), (3,)), ((), (4,)), ((2, 3), ()), ((0,), (1,))])
def test_batches_of_products_broadcast(each_isa, cpu, left, right):
    assert_agree(
        each_isa, cpu, lambda g, a, b: g.op("MatMul", a, b), normal(0, *left, 7, 19), normal(1, *right, 19, 18)
    )


@few
@given(st.data(), st.sampled_from([2, 3]), floats)
def test_convolutions(each_isa, cpu, data, rank, dtype):
    def per_axis(lowest, highest):
        return data.draw(st.lists(st.integers(lowest, highest), min_size=rank, max_size=rank))

    taps, stride, dilation = per_axis(1, 4), per_axis(1, 3), per_axis(1, 2)
    pads = list(zip(per_axis(0, 4), per_axis(0, 4), strict=True))
    size = [(t - 1) * d + extra for t, d, extra in zip(taps, dilation, per_axis(1, 9), strict=True)]
    groups, depth, outputs = data.draw(
        st.tuples(st.sampled_from([1, 1, 2, 3]), small, small) | st.tuples(small, st.just(1), st.just(1))
    )
    weights, bias = normal(1, *taps, depth, groups * outputs, dtype=dtype), normal(2, groups * outputs, dtype=dtype)

    def build(g, x):
        return g.op(f"Conv{rank}d", x, weights, bias, stride=stride, dilation=dilation, pad_amount=pads, group=groups)

    assert_agree(each_isa, cpu, build, normal(0, 2, *size, groups * depth, dtype=dtype))


@pytest.mark.parametrize(("taps", "channels"), [((13, 11), 5), ((3, 3), 300), ((1, 200), 33)])
def test_depthwise_with_many_taps_or_channels(each_isa, cpu, taps, channels):
    def build(g, x):
        return g.op("DepthWiseConv2d", x, normal(1, *taps, 1, channels), pad_amount=[(t // 2, t // 2) for t in taps])

    assert_agree(each_isa, cpu, build, normal(0, 1, 15, 140 // taps[0] + taps[1], channels))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(("taps", "group", "channels"), [(3, 4, 128), (3, 2, 48), (5, 8, 400), (1, 8, 16)])
def test_convolutions_in_small_groups_keep_each_group_to_itself(each_isa, cpu, taps, group, channels, dtype):
    def build(g, x):
        weights = normal(1, taps, taps, group, channels, dtype=dtype)
        return g.op("Conv2d", x, weights, pad_amount=[(taps // 2,) * 2] * 2, stride=(2, 1), group=channels // group)

    x = normal(0, 2, 5, 11, channels, dtype=dtype)
    x[0, 2, 3, 5] = np.inf
    assert "window" in kernels(finalized(each_isa, build, x))
    assert_agree(each_isa, cpu, build, x)


def three_by_three(channels, outputs, pad, group=1):
    weights, bias = normal(1, 3, 3, channels // group, outputs, scale=0.1), normal(2, outputs)
    return lambda g, x: g.op("Conv2d", x, weights, bias, pad_amount=[(pad, 1), (1, pad)], group=group)


@pytest.mark.parametrize(
    ("shape", "outputs", "pad"),
    [((1, 14, 14, 32), 32, 1), ((2, 13, 47, 48), 144, 0), ((1, 3, 60, 32), 48, 2), ((1, 16, 15, 400), 32, 1)],
)
def test_winograd_convolutions(each_isa, cpu, shape, outputs, pad):
    assert_agree(each_isa, cpu, three_by_three(shape[-1], outputs, pad), normal(0, *shape))


@pytest.mark.parametrize(("channels", "outputs", "group"), [(96, 144, 3), (800, 64, 2), (64, 288, 2)])
def test_winograd_convolutions_in_groups(each_isa, cpu, channels, outputs, group):
    assert_agree(each_isa, cpu, three_by_three(channels, outputs, 1, group), normal(0, 2, 14, 19, channels))


@pytest.mark.parametrize("poison", [np.inf, -np.inf, np.nan])
def test_winograd_keeps_an_infinity_to_its_own_windows(each_isa, cpu, poison):
    x = normal(0, 1, 16, 16, 32)
    x[0, 5, 6, 7] = poison
    build = three_by_three(32, 32, 1)
    ((actual,), (expected,)) = run(each_isa, build, x), run(cpu, build, x)
    assert np.count_nonzero(~np.isfinite(actual)) == 9 * 32
    assert_close(actual, expected)


@few
@given(st.sampled_from(["PoolMax2d", "PoolAvg2d"]), small, floats, st.data())
def test_pools(each_isa, cpu, op, channels, dtype, data):
    pair = st.tuples(st.integers(1, 13), st.integers(1, 13))
    window, extra, stride = data.draw(pair), data.draw(pair), data.draw(st.tuples(*[st.integers(1, 3)] * 2))
    params = {
        "filter_size": window,
        "stride": stride,
        "pad_amount": [data.draw(st.tuples(*[st.integers(0, size - 1)] * 2)) for size in window],
        "rounding_mode": data.draw(st.sampled_from(["FLOOR", "CEIL"])),
    } | ({"count_pad_for_edges": data.draw(st.booleans())} if op == "PoolAvg2d" else {})
    x = normal(0, 2, window[0] + extra[0], window[1] + extra[1], channels, dtype=dtype)
    assert_agree(each_isa, cpu, lambda g, x: g.op(op, x, **params), x)


@few
@given(
    st.sampled_from(["Softmax", "LogSoftmax", "LayerNorm", "RmsNorm", "L2Norm"]),
    small,
    awkward,
    st.integers(0, 1),
    floats,
)
def test_norms(each_isa, cpu, op, rows, length, axis, dtype):
    params = {"axes": [axis]} if op in ("LayerNorm", "RmsNorm") else {"axis": axis}
    assert_agree(each_isa, cpu, lambda g, x: g.op(op, x, **params), normal(0, rows, length, dtype=dtype, scale=4))


@pytest.mark.parametrize("length", [131072, 131073])
def test_softmax_of_a_row_as_long_as_scratch_memory_and_longer(each_isa, cpu, length):
    assert_agree(each_isa, cpu, lambda g, x: g.op("Softmax", x), normal(0, 2, length, dtype=np.float32), noise=1e-4)


@few
@given(
    st.sampled_from(["Sum", "Mean", "Max", "Min"]),
    st.tuples(small, awkward, small),
    st.sets(st.integers(0, 2), min_size=1),
    floats,
)
def test_reductions(each_isa, cpu, op, shape, axes, dtype):
    x = np.abs(normal(0, *shape, dtype=dtype, scale=0.01))
    assert_agree(each_isa, cpu, lambda g, x: g.op(f"Reduce{op}", x, axes=sorted(axes)), x)


@few
@given(small, awkward, awkward.filter(bool), small | st.just(140), st.booleans(), floats)
def test_attention(each_isa, cpu, depth, queries, keys, width, masked, dtype):
    def build(g, q, k, v, mask):
        scores = g.op("ElementWiseMultiply", g.op("MatMul", q, k, transpose_in1=True), 0.25)
        return g.op("MatMul", g.op("Softmax", g.op("ElementWiseAdd", scores, mask) if masked else scores), v)

    shapes = [(2, queries, depth), (2, keys, depth), (2, keys, width), (1, 1, keys)]
    arrays = [normal(i, *shape, dtype=dtype) for i, shape in enumerate(shapes)]
    assert queries == 0 or "attention" in kernels(finalized(each_isa, build, *arrays, relaxed_precision=False))
    assert_agree(each_isa, cpu, build, *arrays, noise=4e-3 if dtype is np.float16 else 2e-5)


def with_ties(shape, dtype, poisoned):
    rng = np.random.default_rng(0)
    x = rng.normal(0, 40, shape).round().astype(dtype)
    if poisoned and x.dtype.kind == "f":
        x.flat[rng.integers(x.size, size=6)] = [np.nan, np.nan, np.inf, -np.inf, -0.0, np.inf]
    return x


long = small | st.sampled_from([64, 255, 256, 321, 1100, 4500])
ordered = floats | st.just(np.int32)


@few
@given(st.sampled_from(["Argmax", "Argmin"]), small, long, st.sampled_from([1, 1, 3, 70]), ordered, st.booleans())
def test_the_first_extreme_is_found(each_isa, cpu, op, outer, length, inner, dtype, poisoned):
    assert_agree(each_isa, cpu, lambda g, x: g.op(op, x, axis=1), with_ties((outer, length, inner), dtype, poisoned))


@few
@given(long, small, st.booleans(), ordered, st.booleans())
def test_top_k(each_isa, cpu, length, k, largest, dtype, poisoned):
    x = with_ties((3, length), dtype, poisoned)
    assert_agree(each_isa, cpu, lambda g, x: list(g.op("TopK", x, k=min(k, length), largest=largest)), x)


@few
@given(st.tuples(small, small, awkward), st.integers(0, 2), st.booleans(), st.booleans(), ordered)
def test_running_sums(each_isa, cpu, shape, axis, exclusive, reverse, dtype):
    params = {"axis": axis, "exclusive": exclusive, "reverse": reverse}
    assert_agree(each_isa, cpu, lambda g, x: g.op("CumulativeSum", x, **params), with_ties(shape, dtype, False))


@few
@given(awkward, awkward, floats | st.sampled_from([np.int8, np.uint16, np.int32, np.int64]))
def test_transposes_moved_and_widened(each_isa, cpu, rows, columns, dtype):
    def build(g, x):
        turned = g.op("Transpose", x, perm=(0, 2, 1))
        return [turned, g.op("ElementWiseAdd", turned, turned)]

    x = (np.arange(2 * rows * columns) % 2039).astype(dtype).reshape(2, rows, columns)
    assert_agree(each_isa, cpu, build, x, noise=0)


FUNCTIONS = ["Sigmoid", "Tanh", "Gelu", "Elu", "HardSwish", "Relu", "Relu6"] + [
    f"ElementWise{name}"
    for name in "Abs Asin Atan Ceil Cos Exp Floor Log Neg Round Rsqrt Sign Sin Softplus SquareRoot".split()  # noqa: SIM905
]


@pytest.mark.parametrize("op", FUNCTIONS)
def test_functions_of_every_float16(each_isa, cpu, op):
    assert_agree(each_isa, cpu, lambda g, x: g.op(op, x), EVERY_HALF, noise=0)


@pytest.mark.parametrize("op", FUNCTIONS)
def test_functions_across_float32(each_isa, cpu, op):
    spread = np.random.default_rng(0).integers(0, 1 << 32, 20000).astype(np.uint32).view(np.float32)
    x = np.concatenate([spread[~np.isnan(spread)], normal(0, 20000, dtype=np.float32, scale=3)])
    ((actual,), (expected,)) = (
        run(each, lambda g, x: g.op(op, x), x, relaxed_precision=False) for each in (each_isa, cpu)
    )
    # Far down Gelu's tail, the rounding of x * x alone is worth several steps. Beside -3, HardSwish cancels.
    np.testing.assert_allclose(actual, expected, 2e-5 if op in ("Gelu", "HardSwish") else 1e-6, 1e-35)


@pytest.mark.parametrize("op", ["Power", "Fmod", "Maximum", "Minimum", "Divide", "FloorDiv"])
def test_binary_functions_at_their_edges(each_isa, cpu, op):
    edges = np.array([0, 6e-8, 0.3, 0.5, 1, 2, 3, 7.5, 65504, np.inf, np.nan], np.float16)
    edges = np.concatenate([edges, -edges])
    assert_agree(each_isa, cpu, lambda g, a, b: g.op(f"ElementWise{op}", a, b), edges[:, None], edges, noise=0)


@pytest.mark.parametrize("exponent", [1, 2, 3, 4, -1, -2, 0.5, -0.5])
def test_constant_powers_of_every_float16(each_isa, cpu, exponent):
    (actual,) = run(each_isa, lambda g, x: g.op("ElementWisePower", x, exponent), EVERY_HALF)
    # Given a lone 0.5, numpy takes a root, which differs from C's pow at -infinity.
    (expected,) = run(cpu, lambda g, x: g.op("ElementWisePower", x, np.full(x.shape, exponent, np.float16)), EVERY_HALF)
    assert_close(actual, expected, noise=0)


def test_casts_are_exact_for_every_float16_and_every_tie(each_isa):
    finite = np.sort(EVERY_HALF[np.isfinite(EVERY_HALF)].astype(np.float32))
    ties = np.concatenate([(finite[1:] + finite[:-1]) / 2, np.float32([65520, -65520])])
    wide = np.concatenate(
        [EVERY_HALF.astype(np.float32), ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)]
    )
    widened, narrowed = run(
        each_isa, lambda g, a, b: [g.op("Cast", a, dtype="float32"), g.op("Cast", b, dtype="float16")], EVERY_HALF, wide
    )
    with np.errstate(all="ignore"):
        for actual, expected in [(widened, EVERY_HALF.astype(np.float32)), (narrowed, wide.astype(np.float16))]:
            np.testing.assert_array_equal(actual, expected)
            np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))


def test_results_do_not_depend_on_the_thread_count(each_isa):
    def build(g, x):
        y = g.op("Relu", three_by_three(64, 96, 1)(g, x))
        y = g.op("Conv2d", y, normal(3, 2, 2, 96, 80, scale=0.1), stride=(2, 1))
        rows = g.op("Reshape", g.op("LayerNorm", y, axes=[-1]), shape=(2, -1, 80))
        mixed = g.op("MatMul", g.op("Softmax", g.op("MatMul", rows, rows, transpose_in1=True)), rows)
        return [mixed, g.op("ReduceSum", mixed, axes=[1])]

    x = normal(0, 2, 30, 30, 64)
    expected = run(each_isa, build, x)
    for threads in (1, 2, 7):
        with qnnkit.open_backend("htp", threads=threads) as backend:
            graph = finalized(backend, build, x)
            for _ in range(2):
                assert [y.tobytes() for y in execute(graph, x)] == [y.tobytes() for y in expected]
