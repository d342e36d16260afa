"""The command, its samples and its files."""

import tracemalloc

import numpy as np
import onnx
import pytest

from qnnkit import QnnError
from qnnkit_quantize import quantize

from .networks import WIDTH, Case, convolutional, dense, small


def test_it_reports_what_it_reached(command):
    result = command(convolutional(), "-o", "out.onnx")
    lines = result.out.splitlines()
    assert result.status == 0 and lines[0] == "Wrote out.onnx for SM8650."
    assert " dB, top-1 agreement 100%" in lines[1] and "100.0% w8a16" in lines[2] and "7 samples" in lines[3]


def test_without_samples_it_refuses(command, tmp_path):
    result = command(convolutional(), "-o", "out.onnx", samples=0)
    assert result.status == 2 and "needs samples" in result.err and not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize(
    "words",
    [
        ("-o", "model.onnx"),
        ("-o", "samples/0.npz"),
        ("-o", "missing/out.onnx"),
        ("-o", "out.onnx", "--encodings", "model"),
        ("-o", "out.onnx", "--encodings", "out.onnx"),
    ],
)
def test_no_input_or_other_output_is_overwritten(words, command):
    case = convolutional()
    result = command(case, *words)
    assert result.status == 2 and "cannot write" in result.err and onnx.load("model.onnx") == case.model
    assert np.array_equal(np.load("samples/0.npz")["image"], case.samples(1)[0]["image"])


def test_a_quantized_model_and_unusable_samples_are_refused(quantized):
    case = small(lambda net, x: net.Sqrt(net.Add(x, 10.0)), 4, WIDTH)
    with pytest.raises(QnnError, match="quantized already"):
        quantized(Case(quantized(case).path, case.draw), name="twice.onnx")
    for value, words in ((np.nan, "input 'x' holds NaN in sample 0"), (-20, "gives NaN at 'Sqrt_1:0'")):
        with pytest.raises(QnnError, match=words):
            quantized(Case(case.model, lambda random, value=value: {"x": np.full((4, WIDTH), value, np.float32)}))


def test_one_sample_works_and_is_declared(quantized):
    assert "judged on the same sample" in str(quantized(convolutional(), 1))


def test_the_same_inputs_give_the_same_bytes_wherever_they_run(quantized, command, tmp_path):
    distributed = pytest.importorskip("distributed")
    case, options = convolutional(), {"scheme": "w8a8", "samples": 20}
    expected = quantized(case, **options).path.read_bytes()
    streamed = quantize(case.model, iter(case.samples(20)), tmp_path / "b", scheme="w8a8", threads=2)
    assert streamed.path.read_bytes() == expected
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0", "processes": False}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        command(
            case, "--scheme", "w8a8", "-o", "c", "--threads", 1, "--scheduler", cluster.scheduler_address, samples=20
        )
        assert cluster.scheduler.n_tasks >= 3
    assert (tmp_path / "c").read_bytes() == expected


def test_memory_does_not_grow_with_the_samples(tmp_path):
    case = small(lambda net, x: net.ReduceMean(dense(net, x, WIDTH, 2), np.array([0])), 1024, WIDTH)

    def peak(count):
        random = np.random.default_rng(0)
        tracemalloc.start()
        try:
            quantize(case.model, (case.draw(random) for _ in range(count)), tmp_path / "out.onnx", threads=1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(512) < 1.2 * peak(256)  # By then, no more are held out.
