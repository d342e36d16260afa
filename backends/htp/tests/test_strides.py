"""Strided reads against numpy's own views."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from qnnkit import sizes
from qnnkit_htp.ir.strides import Access, coalesced


def offsets(access):
    grids = np.indices(access.shape)
    return access.offset + sum((grid * stride for grid, stride in zip(grids, access.strides, strict=True)), 0)


@st.composite
def views(draw, count=None):
    """A transposed slice of a dense tensor, as an access and as the offsets that numpy reads."""
    shape = draw(st.lists(st.integers(1, 6), min_size=1, max_size=4)) if count is None else []
    while count is not None and (count > 1 or not shape):
        shape.append(draw(st.sampled_from([n for n in range(min(count, 2), count + 1) if count % n == 0])))
        count //= shape[-1]
    slices = [
        draw(st.just(slice(None)) | st.slices(size).filter(lambda s, size=size: range(size)[s])) for size in shape
    ]
    spans = [
        (taken.start, len(taken), taken.step) for taken in (range(n)[s] for n, s in zip(shape, slices, strict=True))
    ]
    order = draw(st.permutations(range(len(shape))))
    expected = np.arange(np.prod(shape)).reshape(shape)[tuple(slices)].transpose(order)
    return Access.dense(shape).sliced(spans).permuted(order), expected


@given(views())
def test_slices_and_transposes_read_what_numpy_reads(view):
    access, expected = view
    np.testing.assert_array_equal(offsets(access), expected)
    np.testing.assert_array_equal(np.ravel(offsets(coalesced([access])[0])), expected.ravel())
    assert access.is_dense == (expected.ravel().tolist() == list(range(expected.size)))


@given(st.data())
def test_a_view_of_a_view_is_right_whenever_it_is_offered(data):
    inner, first = data.draw(views())
    outer, second = data.draw(views(first.size))
    if composed := inner.through(outer):
        np.testing.assert_array_equal(offsets(composed), first.ravel()[second])


def test_heads_are_split_by_strides_for_any_batch_and_length():
    batch, length = sizes.symbol("batch"), sizes.symbol("length")
    keys = Access.dense((batch, length, 3 * 64)).sliced([(0, batch, 1), (0, length, 1), (64, 64, 1)])
    heads = keys.reshaped((batch, length, 4, 16)).permuted((0, 2, 1, 3))
    assert heads == Access((batch, 4, length, 16), (192 * length, 16, 192, 1), 64)
    assert heads.reshaped((batch, 4 * length, 16)) is None
