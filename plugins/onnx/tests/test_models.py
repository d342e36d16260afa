"""What exporters and optimisers put in models, beyond single standard nodes."""

import numpy as np
import pytest

from .helpers import check, inputs_for, op_counts, parse, random, translate


def test_local_functions_take_attributes_defaults_and_optional_inputs():
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    model = parse(
        "(float[2,3] x) => (float y)",
        "[first] a = local.outer<slope=0.5>(x, w) [second] y = local.outer(a, w, b)",
        extra=f"""
        {header} outer<slope: float = 0.25>(x, w, b) => (y) {{
            [dense] p = Gemm(x, w, b)
            [act] y = local.inner<a: float = @slope>(p)
        }}
        {header} inner<a>(x) => (y) {{ [leak] y = LeakyRelu<alpha: float = @a>(x) }}
        """,
        w=random(3, 3),
        b=random(3),
    )
    check(model)
    sources = [node.source for node in translate(model).program]
    assert sources == ["first/dense", "first/act/leak", "second/dense", "second/act/leak"]


def test_only_the_branch_that_is_taken_must_be_supported():
    body = """y = If<
        then_branch = yes () => (float[2,2] a) { a = Add(x, x) },
        else_branch = no () => (float[2,2] b) { b = RandomNormalLike(x) }>(flag)"""
    check(model := parse("(float[2,2] x) => (float y)", body, flag=True))
    assert op_counts(model) == {"Add": 1}


@pytest.mark.parametrize("limits", ["nine, yes", 'nine, ""', "two, yes", '"", yes'])
def test_a_loop_with_a_constant_end_is_unrolled(limits):
    body = """y, history = Loop<body = step (int64 i, bool going, float[2] a) => (bool more, float[2] b, float[2] c) {
        more = Less(i, two)
        b = Add(a, x)
        c = Neg(b)
    }>"""
    check(parse("(float[2] x) => (float y, float history)", f"{body}({limits}, x)", two=2, nine=9, yes=True))


def test_sequences_leave_no_trace():
    body = """parts = SplitToSequence<axis=1>(x, two) last = SequenceAt(parts, minus) rest = SequenceErase(parts)
        turned = SequenceInsert(rest, last, zero) y = ConcatFromSequence<axis=1>(turned)"""
    check(model := parse("(float[2,5] x) => (float y)", body, two=2, minus=-1, zero=0))
    assert op_counts(model) == {"Split": 1, "Concat": 1}


def test_a_float16_model_keeps_its_type():
    body = "p = MatMul(x, w) q = Add(p, b) n = LayerNormalization(q, b) y = Softmax(n) wide = Cast<to=1>(n)"
    constants = {"w": random(6, 6).astype(np.float16), "b": random(6).astype(np.float16)}
    model = parse("(float16[2,6] x) => (float16 y, float wide)", body, **constants)
    check(model, backends=["cpu"], slack=400)
    check(model, backends=["htp"])


@pytest.mark.parametrize("lengths", ['""', "lengths"])
@pytest.mark.parametrize(("op", "gates"), [("RNN<", 1), ("GRU<", 3), ("GRU<linear_before_reset=1, ", 3), ("LSTM<", 4)])
def test_bidirectional_recurrent_layers(op, gates, lengths):
    call = f'{op}hidden_size=3, direction="bidirectional">(x, w, r, b, {lengths}, h{", h, p" if gates == 4 else ""})'
    weights = {"w": random(2, 3 * gates, 4), "r": random(2, 3 * gates, 3), "b": random(2, 6 * gates), "p": random(2, 9)}
    weights = {name: each / 2 for name, each in weights.items()}
    model = parse(
        "(float[t,2,4] x, float[2,2,3] h) => (float y, float last)",
        f"y, last = {call}",
        lengths=np.int32([5, 2]),
        **weights,
    )
    check(model, inputs_for(model, t=5))


@pytest.mark.parametrize("equation", ["bij,bkj->bik", "...ij,...ij", "bij,bij->jb", "bij,ckl->lbc", "bij,bij,bkj->k"])
def test_einsum(equation):
    operands = ", ".join("abc"[: equation.count(",") + 1])
    model = parse(
        "(float[n,3,4] a, float[n,3,4] b, float[n,3,4] c) => (float y)",
        f'y = Einsum<equation="{equation}">({operands})',
    )
    check(model, inputs_for(model, n=2))


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
def test_before_opset_13_a_softmax_spans_the_later_axes(op, axis):
    check(parse("(float[2,3,4] x) => (float y)", f"y = {op}<axis={axis}>(x)", opset=11))


@pytest.mark.parametrize(
    "body",
    [
        "y = com.microsoft.Gelu(x)",
        "y = com.microsoft.BiasGelu(x, b)",
        "y = com.microsoft.FastGelu(x, b)",
        "y = com.microsoft.QuickGelu(x)",
        "y = com.microsoft.FusedMatMul<alpha=0.5, transA=1>(x, x)",
        "t = Transpose<perm=[1,0,2]>(x) y = com.microsoft.FusedMatMul<transBatchB=1, transB=1>(x, t)",
        "y = com.microsoft.FusedMatMul<transBatchA=1, transBatchB=1, transA=1>(x, x)",
        "y = SimplifiedLayerNormalization<epsilon=0.1>(x, b)",
        "y = com.microsoft.SkipLayerNormalization(x, x, b, b, b)",
        'n, "", "", total = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=0.1>(x, x, b) y = Sub(n, total)',
    ],
)
def test_the_fused_ops_of_onnx_runtime(body):
    check(parse("(float[2,3,8] x) => (float y)", body, b=random(8)))


@pytest.mark.parametrize(
    "options",
    [
        "kernel_shape=[2,2], strides=[2,2]",
        "kernel_shape=[3,2], strides=[2,3], pads=[1,0,1,1], ceil_mode=1",
        "kernel_shape=[2,2], dilations=[2,1], storage_order=1",
    ],
)
def test_a_pool_gives_the_place_of_each_first_maximum(options):
    model = parse("(float[n,3,h,w] x) => (float y, int64 places)", f"y, places = MaxPool<{options}>(x)")
    check(model, *({"x": np.round(random(*shape))} for shape in [(2, 3, 6, 7), (1, 3, 5, 4)]))


@pytest.mark.parametrize(
    ("pool", "sizes"),
    [
        *((pool, sizes) for pool in ("MaxPool<", "AveragePool<") for sizes in ("7,6", "h,w")),
        ("AveragePool<count_include_pad=1, pads=[1,0,0,2], ", "7,6"),
    ],
)
def test_a_window_far_larger_than_the_image_is_a_global_pool(pool, sizes):
    """Hugging Face's EfficientNet ends in one."""
    call = f"y = {pool}kernel_shape=[30000,30000], strides=[30000,30000], ceil_mode=1>(x)"
    check(parse(f"(float[1,64,{sizes}] x) => (float y)", call, opset=19), {"x": random(1, 64, 7, 6)})


def test_unpooling_puts_the_maxima_back():
    window = "<kernel_shape=[2,2], strides=[2,2]>"
    model = parse("(float[2,3,4,6] x) => (float y)", f"a, places = MaxPool{window}(x) y = MaxUnpool{window}(a, places)")
    check(model)


def test_onnx_runtime_writes_layer_norm_into_old_opsets():
    check(parse("(float[2,8] x) => (float y)", "y = LayerNormalization(x, w)", opset=11, w=random(8)))


@pytest.mark.parametrize(
    "call",
    [
        'FusedConv<activation="Relu", pads=[1,1,1,1]>(x, w, b, x)',
        'FusedConv<activation="Clip", activation_params=[-0.5, 6.0], strides=[2,1]>(x, w)',
        'FusedConv<activation="HardSigmoid", activation_params=[0.1, 0.4]>(x, w, b)',
        'FusedConv<activation="LeakyRelu", activation_params=[0.3]>(x, w, b)',
        'FusedGemm<activation="Relu", transB=1>(rows, rows, b)',
    ],
)
def test_activations_that_onnx_runtime_has_fused(call):
    signature = "(float[1,2,5,5] x, float[2,6] rows) => (float y)"
    check(parse(signature, f"y = com.microsoft.{call}", w=random(2, 2, 3, 3), b=random(2)))


@pytest.mark.parametrize("bounds", [(0.0, 0.3, 0.1), (-1.0, 1.0, 0.02), (0.0, 0.7, 0.1), (1.0, 0.1, -0.3)])
def test_a_range_of_floats_that_ends_near_a_step(bounds):
    constants = dict(zip("abc", bounds, strict=True))
    check(parse("(float[1] x) => (float y)", "steps = Range(a, b, c) y = Add(x, steps)", **constants))


@pytest.mark.parametrize("scales", [[1.1, 1.1], [1.1, 0.5]])
@pytest.mark.parametrize("antialias", [0, 1])
def test_a_scale_that_is_too_near_1_to_change_a_size(scales, antialias):
    body = f'y = Resize<mode="linear", antialias={antialias}>(x, "", scales)'
    check(parse("(float[1,2,4,6] x) => (float y)", body, scales=[1, 1, *scales]))


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_an_empty_sequence_ends_in_a_state_of_zeros(op, gates):
    constants = {"w": random(1, 2 * gates, 3), "r": random(1, 2 * gates, 2), "h": random(1, 2, 2)}
    body = f'y, last = {op}<hidden_size=2>(x, w, r, "", lengths, h)'
    check(parse("(float[4,2,3] x) => (float y, float last)", body, lengths=np.int32([0, 3]), **constants))


def test_a_box_of_negative_width_suppresses_nothing():
    body = "y = NonMaxSuppression<center_point_box=1>(boxes, scores, most, overlap)"
    model = parse("(float[1,3,4] boxes) => (int64 y)", body, scores=[[[0.9, 0.8, 0.7]]], most=[3], overlap=[0.5])
    check(model, {"boxes": np.float32([[[0, 0, -2, 2], [0, 0, 2, 2], [0, 0, 2, 2]]])})
