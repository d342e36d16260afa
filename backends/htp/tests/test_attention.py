"""The attention step against cpu's formula, and that against the op's decomposition."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qnnkit import QnnError, ops

from .graphs import assert_agree, assert_close, finalized, kernels, normal, run

widths = st.sampled_from([1, 7, 16, 24, 64, 130, 256])


@st.composite
def cases(draw):
    """Arrays by the op's names for them, and its parameters."""
    batch, groups = draw(st.integers(1, 2)), draw(st.integers(1, 3))
    heads, steps = groups * draw(st.sampled_from([1, 3, 4])), draw(st.sampled_from([1, 2, 5, 30, 75]))
    features, channels, dtype = draw(widths), draw(widths), draw(st.sampled_from([np.float16, np.float32]))
    length, kind = steps + draw(st.sampled_from([0, 1, 33, 400])), draw(st.sampled_from(["full", "causal", "cached"]))
    new = steps if kind == "cached" else length
    shapes = {"query": (heads, steps, features), "key": (groups, new, features), "value": (groups, new, channels)}
    if kind == "cached":
        shapes |= {"past_key": (groups, length, features), "past_value": (groups, length, channels)}
    arrays = {name: normal(seed, batch, *shape, dtype=dtype) for seed, (name, shape) in enumerate(shapes.items())}
    if mask := draw(st.sampled_from([None, (length,), (batch, 1, steps, length), (heads, 1, length)])):
        arrays["mask"] = normal(9, *mask, dtype=dtype)
    if kind != "full":
        starts = [[draw(st.integers(0, length - steps))] for _ in range(batch)]
        arrays["positions"] = np.int32(starts + np.arange(steps))
    return arrays, {"scale": features**-0.5, "window": 0 if kind == "full" else draw(st.sampled_from([0, 1, 20]))}


def attention(arrays, params):
    def build(g, *inputs):
        named = dict(zip(arrays, inputs, strict=True))
        return g.op(ops.Attention, *(named.get(slot.name) for slot in ops.Attention.slots), **params)

    return build


@settings(max_examples=40)
@given(cases())
def test_attention(each_isa, cpu, case):
    assert_agree(each_isa, cpu, attention(*case), *case[0].values())


@settings(max_examples=15)
@given(cases())
def test_its_decomposition(htp, cpu, case):
    def decomposed(g, *inputs):
        return attention(*case)(g, *inputs).producer.decompose(g._building())

    arrays = [x.astype(np.float32) if x.dtype.kind == "f" else x for x in case[0].values()]
    expected = run(cpu, attention(*case), *arrays)[0]
    for backend in (cpu, htp):
        assert_close(run(backend, decomposed, *arrays, relaxed_precision=False)[0], expected)


def test_a_head_too_wide_for_the_step_is_decomposed(htp, cpu):
    def build(g, x):
        return g.op(ops.Attention, x, x, x, scale=0.01)

    x = normal(0, 1, 2, 3, 300)
    assert "grouped_attention" not in kernels(finalized(htp, build, x))
    assert_agree(htp, cpu, build, x)


@pytest.mark.parametrize("positions", [[-1, 0], [4, 5], [4, 4]])
def test_a_position_outside_the_cache_is_an_error(htp, cpu, positions):
    new, past = normal(0, 1, 1, 2, 4), normal(1, 1, 1, 5, 4)
    for backend in (htp, cpu):
        with pytest.raises(QnnError, match="out of range"):
            run(
                backend,
                lambda g, x, at, old: g.op(ops.Attention, x, x, x, None, at, old, old),
                new,
                np.int32([positions]),
                past,
            )
