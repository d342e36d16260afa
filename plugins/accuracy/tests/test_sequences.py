"""Sequences: samples of many lengths share one preparation, and long ones are measured in tiles."""

import tracemalloc

import numpy as np
import pytest

from qnnkit.probing import segments
from qnnkit_accuracy import check
from qnnkit_htp.driver import HtpDriver

from .models import FLOAT32_MIN, WIDTH, Net, found

HEADS = 4
LENGTHS = (9, 3, 40, 1, 17)


def integers(*values):
    return np.array(values, np.int64)


def positions(net, x):
    length = net.Gather(net.Shape(x), np.int64(0))
    return net.Cast(net.Range(np.int64(0), length, np.int64(1)), to=1)


def decoder(*, gain=1.0, decomposed=False):
    """Causal attention, with a mask and with angles that are computed from the sequence's length."""
    net = Net()
    x = net.input(shape=("length", WIDTH))
    places = positions(net, x)
    rows, columns = net.Unsqueeze(places, integers(1)), net.Unsqueeze(places, integers(0))
    x = net.Add(x, net.Cos(net.Mul(rows, 100 * net.normal(WIDTH))))  # Float16 would get these angles wrong.

    def heads(*perm):
        return net.Transpose(net.Reshape(net.MatMul(x, net.matrix(gain)), integers(0, HEADS, -1)), perm=perm)

    scores = net.Mul(net.MatMul(heads(1, 0, 2), heads(1, 2, 0), name="scores"), 0.5)
    masked = net.Add(scores, net.Where(net.Less(rows, columns), FLOAT32_MIN, 0.0))
    value = heads(1, 0, 2)  # It lies between the nodes that run in tiles.
    if decomposed:
        powers = net.Exp(net.Sub(masked, net.ReduceMax(masked, integers(-1))))
        weights = net.Div(powers, net.ReduceSum(powers, integers(-1)))
    else:
        weights = net.Softmax(masked, name="weights")
    return net, net.Relu(net.MatMul(weights, value))


def samples_of(net, *lengths):
    return [{"x": net.normal(length, WIDTH)} for length in lengths]


@pytest.fixture
def preparations(monkeypatch):
    programs, prepare = [], HtpDriver.prepare
    monkeypatch.setattr(HtpDriver, "prepare", lambda *arguments: programs.append(0) or prepare(*arguments))
    return programs


def assert_is_the_worst_of_each(model, samples):
    together, each = check(model, samples), [check(model, sample) for sample in samples]
    assert set(found(together, "fault")) == {fault for report in each for fault in found(report, "fault")}
    assert [(layer.tensor, layer.shape) for layer in together.layers] == [(x.tensor, x.shape) for x in each[-1].layers]
    for layer, *alone in zip(together.layers, *(report.layers for report in each), strict=True):
        for figure, worst in {"peak": max, "sqnr": min, "own_sqnr": min}.items():
            measured = [value for x in alone if (value := getattr(x, figure)) is not None]
            assert getattr(layer, figure) == pytest.approx(worst(measured, default=None))
    return together


@pytest.mark.parametrize("gain", [1.0, 300.0])
def test_mixed_lengths_give_what_each_gives_alone(gain):
    net, y = decoder(gain=gain)
    assert assert_is_the_worst_of_each(net.model(y), samples_of(net, 9, 3, 40, 17)).ok == (gain == 1)


def test_mixed_lengths_are_prepared_as_often_as_one_length(preparations):
    net, y = decoder()
    check(net.model(y), samples_of(net, *[9] * len(LENGTHS)))
    once = len(preparations)
    check(net.model(y), samples_of(net, *LENGTHS))
    assert len(preparations) == 2 * once


def test_a_model_that_needs_fixed_sizes_is_prepared_for_each_length():
    net = Net()
    x = net.input(shape=("length", WIDTH))
    side = net.Cast(net.Sqrt(net.Cast(net.Shape(x, end=1), to=1)), to=7)
    square = net.Reshape(net.MatMul(x, net.matrix()), net.Concat(side, side, integers(WIDTH), axis=0))
    assert assert_is_the_worst_of_each(net.model(net.Relu(square)), samples_of(net, 4, 16, 9)).ok


def test_a_factor_that_depends_on_the_length_is_still_split_to_fit():
    net = Net()
    x = net.input(shape=("length", WIDTH))
    factors = net.Mul(net.Unsqueeze(net.Add(positions(net, x), 1.0), integers(1)), 1e5)
    assert assert_is_the_worst_of_each(net.model(net.Mul(net.Mul(x, 1e-3), factors)), samples_of(net, 4, 7)).ok


@pytest.mark.parametrize("lengths", [(50,), (50, 2, 37)])
@pytest.mark.parametrize("options", [{}, {"decomposed": True}, {"gain": 300.0}])
def test_tiles_give_what_whole_tensors_do(monkeypatch, lengths, options):
    net, y = decoder(**options)
    model, samples = net.model(y, *([] if options else ["weights:0"])), samples_of(net, *lengths)
    whole = check(model, samples)
    monkeypatch.setattr(segments, "SEGMENT_BYTES", 48 << 10)
    tiled = check(model, samples)
    assert found(tiled, "fault") == found(whole, "fault") and tiled.ok == ("gain" not in options)
    for ours, theirs in zip(tiled.layers, whole.layers, strict=True):
        assert (ours.tensor, ours.shape, ours.peak) == (theirs.tensor, theirs.shape, theirs.peak)
        assert (ours.sqnr, ours.own_sqnr) == pytest.approx((theirs.sqnr, theirs.own_sqnr), abs=1e-3)


def test_memory_does_not_grow_with_the_square_of_a_sequence(monkeypatch):
    monkeypatch.setattr(segments, "SEGMENT_BYTES", 1 << 20)
    net = Net()
    x = net.input(shape=(HEADS, "length", 4))
    model = net.model(net.MatMul(net.Softmax(net.Mul(net.MatMul(x, net.Transpose(x, perm=(0, 2, 1))), 0.5)), x))

    def peak_bytes(length):
        tracemalloc.start()
        try:
            assert check(model, {"x": net.normal(HEADS, length, 4)}, threads=1).ok
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak_bytes(4)  # Everything is imported before memory is counted.
    assert peak_bytes(1024) < 1.5 * peak_bytes(256)
