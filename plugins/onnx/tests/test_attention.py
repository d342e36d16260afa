"""The fused attention and embedding ops of ONNX Runtime, against ONNX Runtime."""

import numpy as np
import pytest

import qnnkit

from .helpers import check, inputs_for, parse, random, refusal

ANGLES = np.arange(16)[:, None] * 0.7 ** np.arange(8)
TABLES = {"cos": np.cos(ANGLES).astype(np.float32), "sin": np.sin(ANGLES).astype(np.float32)}
PADDED = np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])


@pytest.mark.parametrize("options", ["", ", unidirectional=1", ", scale=0.3", ", qkv_hidden_sizes=[6,6,12]"])
@pytest.mark.parametrize("mask", [PADDED, PADDED.sum(1, np.int32), np.tril(np.ones((2, 5, 5), np.int32))])
def test_attention_with_its_projections(options, mask):
    body = f'y = com.microsoft.Attention<num_heads=2{options}>(x, w, b, mask, "", bias)'
    constants = {"w": random(8, 24) / 3, "b": random(24), "mask": mask, "bias": random(1, 2, 5, 5)}
    check(parse("(float[2,5,8] x) => (float y)", body, **constants))


def test_attention_with_a_past():
    body = 'y, present = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, b, "", past)'
    signature = "(float[n,new,8] x, float[2,n,2,old,4] past) => (float y, float present)"
    model = parse(signature, body, w=random(8, 24) / 3, b=random(24))
    check(model, inputs_for(model, n=2, new=3, old=2), inputs_for(model, n=1, new=1, old=6))


@pytest.mark.parametrize(
    "call",
    [
        "y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v, b, mask)",
        "y = com.microsoft.MultiHeadAttention<num_heads=2>(q, old_k, old_v, b)",
        'y, a, c = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(k, k, v, b, "", "", old_k, old_v)',
    ],
)
def test_multi_head_attention(call):
    inputs = "float[2,3,8] q, float[2,5,8] k, float[2,5,8] v, float[2,2,4,4] old_k, float[2,2,4,4] old_v"
    check(parse(f"({inputs}) => (float y)", call, b=random(24), mask=PADDED))


def test_causal_attention_needs_as_many_new_keys_as_queries():
    call = "y = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, k)"
    assert "one new key for each query" in refusal(parse("(float[1,3,8] q, float[1,5,8] k) => (float y)", call)).cause
    model = parse("(float[1,m,8] q, float[1,n,8] k) => (float y)", call)
    check(model, inputs_for(model, m=3, n=3))
    with pytest.raises(qnnkit.QnnError, match="one new key for each query"):
        qnnkit.load(model).run(inputs_for(model, m=3, n=5))


def grouped(options, operands="q, k, v"):
    """As ONNX Runtime's model builder writes it: both lengths come from the mask."""
    inputs = "float[n,new,64] q, float[n,new,32] k, float[n,new,32] v, float[n,2,old,16] old_k, float[n,2,old,16] old_v"
    body = f"""
        qkv = Concat<axis=2>(q, k, v)
        lengths = ReduceSum<keepdims=0>(mask, second)
        last = Sub(lengths, one)
        shape = Shape(mask)
        wide = Gather(shape, index)
        total = Cast<to=6>(wide)
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2{options}>(
            {operands}, old_k, old_v, last, total{", cos, sin" if "do_rotary" in options else ""})
    """
    signature = f"({inputs}, int32[n,total_steps] mask) => (float y, float keys, float values)"
    return parse(signature, body, second=[1], one=np.int32(1), index=1, **TABLES)


def decoding(model, n, new, old):
    return inputs_for(model, n=n, new=new, old=old) | {"mask": np.ones((n, old + new), np.int32)}


@pytest.mark.parametrize("operands", ["q, k, v", 'qkv, "", ""'])
@pytest.mark.parametrize(
    "options", ["", ", do_rotary=1", ", do_rotary=1, rotary_interleaved=1", ", local_window_size=3", ", softcap=1.5"]
)
def test_group_query_attention_reads_a_prompt_and_then_decodes(options, operands, specialised):
    model = grouped(options, operands)
    check(model, decoding(model, 2, 5, 0), decoding(model, 2, 1, 5), decoding(model, 1, 3, 6))
    assert not specialised()


@pytest.mark.parametrize("options", [", do_rotary=1", ", local_window_size=2"])
def test_group_query_attention_does_not_attend_to_a_prompts_padding(options):
    model = grouped(options)
    check(model, decoding(model, 2, 5, 0) | {"mask": PADDED})


def test_group_query_attention_writes_each_sequence_into_its_own_place():
    model = grouped(", do_rotary=1")
    inputs = inputs_for(model, n=2, new=1, old=8) | {"mask": PADDED}
    for name in ("old_k", "old_v"):
        inputs[name][0, :, 4:] = inputs[name][1, :, 2:] = 0  # What lies beyond a sequence's end is unspecified.
    check(model, inputs)


@pytest.mark.parametrize("positions", [[3], [[0, 1, 2], [7, 5, 9]]])
@pytest.mark.parametrize(
    ("shape", "options"),
    [("2,3,32", "interleaved=0"), ("2,2,3,16", "interleaved=1"), ("2,3,40", "num_heads=2, rotary_embedding_dim=16")],
)
def test_rotary_embedding(shape, options, positions):
    body = f"y = com.microsoft.RotaryEmbedding<{options}>(x, positions, cos, sin)"
    check(parse(f"(float[{shape}] x) => (float y)", body, positions=positions, **TABLES))


@pytest.mark.parametrize(
    "operands", ["ids, mask, words, places, kinds, w, b, mask", 'ids, "", words, places, "", w, b']
)
def test_embeddings_with_their_norm(operands):
    tables = {
        "words": random(9, 8),
        "places": random(7, 8),
        "kinds": random(2, 8),
        "w": random(8),
        "b": random(8, seed=1),
    }
    body = f"y, lengths = com.microsoft.EmbedLayerNormalization({operands})"
    model = parse("(int32[n,steps] ids, int32[n,steps] mask) => (float y, int32 lengths)", body, **tables)
    check(model, {"ids": np.arange(10, dtype=np.int32).reshape(2, 5) % 9, "mask": PADDED})


def steps_on_htp(model, inputs):
    with qnnkit.load(model) as loaded:
        loaded.run(inputs)
        return [step.kernel for step in loaded.graph.describe().steps]


def test_group_query_attention_is_one_step_on_htp():
    model = grouped(", do_rotary=1")
    steps = steps_on_htp(model, decoding(model, 1, 1, 5))
    assert "grouped_attention" in steps and "pack" not in steps


def written_out(scores, axis=2, lowest=-3.4e38, zeroed=False):
    """Attention over a cache as Optimum exports it. Repeating along axis 1 interleaves the heads instead."""
    body = "".join(
        f"""
        all_{x} = Concat<axis=2>(old_{x}, {x})
        wide_{x} = Unsqueeze(all_{x}, axis)
        tiled_{x} = Expand(wide_{x}, times)
        each_{x} = Reshape(tiled_{x}, heads)"""
        for x in "kv"
    )
    body += f"""
        turned = Transpose<perm=[0,1,3,2]>(each_k)
        {scores}
        hidden = Equal(mask, zero)
        penalties = Where(hidden, lowest, nothing)
        masked = Add(scores, penalties)
        weights = Softmax<axis=-1>(masked)
        spoilt = IsNaN(weights)
        safe = Where(spoilt, nothing, weights)
        y = MatMul({"safe" if zeroed else "weights"}, each_v)
    """
    inputs = (
        "float[1,6,new,8] q, float[1,2,new,8] k, float[1,2,new,8] v, float[1,2,old,8] old_k, float[1,2,old,8] old_v"
    )
    numbers = {"factor": np.float32(0.6), "lowest": np.float32(lowest), "nothing": np.float32(0), "zero": 0}
    shapes = {"axis": [axis], "times": [3 if index == axis else 1 for index in range(5)], "heads": [1, 6, -1, 8]}
    return parse(f"({inputs}, int64[1,total] mask) => (float y, float all_k, float all_v)", body, **numbers, **shapes)


@pytest.mark.parametrize("axis", [2, 1])
@pytest.mark.parametrize(
    "scores",
    [
        "a = Mul(q, factor) b = Mul(turned, factor) scores = MatMul(a, b)",
        "product = MatMul(q, turned) scores = Div(product, factor)",
    ],
)
def test_a_decoders_attention_is_recognised(scores, axis):
    model = written_out(scores, axis)
    inputs = inputs_for(model, new=2, old=3, total=5) | {"mask": np.array([[0, 1, 1, 1, 1]])}
    check(model, inputs)
    assert ("grouped_attention" in steps_on_htp(model, inputs)) == (axis == 2)


def test_a_row_that_is_masked_throughout_gives_zeros_where_pytorch_asks_for_them():
    model = written_out("scores = MatMul(q, turned)", lowest=-np.inf, zeroed=True)
    inputs = inputs_for(model, new=2, old=3, total=5)
    check(model, *(inputs | {"mask": np.full((1, 5), seen)} for seen in (0, 1)))
    assert "grouped_attention" in steps_on_htp(model, inputs)
