"""Many samples: where they come from, where they run, and what they cost in memory."""

import multiprocessing
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

from qnnkit import QnnError
from qnnkit.probing import segments
from qnnkit_accuracy import check

from .models import WIDTH, Net, found


@pytest.fixture(scope="module")
def sweep():
    """A model with a dynamic axis, and samples of which only number 13 overflows it."""
    net = Net()
    x = net.input(shape=("rows", WIDTH))
    model = net.model(net.rms_norm(net.MatMul(x, net.matrix(100), name="big")))
    return model, [{"x": net.normal(2 + number // 7, WIDTH, scale=900 if number == 13 else 1)} for number in range(18)]


def test_one_bad_sample_among_many_is_found(sweep):
    model, samples = sweep
    report = check(model, iter(samples))
    assert found(report, "fault") == [("overflow", "big")] and "in sample 13" in report.findings[0].message
    assert report.samples == 18 and check(model, samples[:13]).ok


@pytest.mark.parametrize(
    "executor", [lambda: ThreadPoolExecutor(3), lambda: ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))]
)
def test_an_executor_gives_the_same_report(sweep, executor):
    with executor() as pool:
        assert check(*sweep, executor=pool) == check(*sweep)


def save(samples, folder):
    folder.mkdir()
    for number, sample in enumerate(samples):
        np.savez(folder / f"sample{number}.npz", **sample)
    return folder


def test_a_dask_cluster_gives_the_same_report(sweep, command, tmp_path):
    distributed = pytest.importorskip("distributed")
    words = (sweep[0], None, "--inputs", save(sweep[1], tmp_path / "samples"), "--json")
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0", "processes": False}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        remote = command(*words, "--scheduler", cluster.scheduler_address)
        assert cluster.scheduler.n_tasks == 3
    assert remote.status == 1 and remote.json == command(*words).json


def test_a_folder_and_an_input_list_give_the_same_samples(sweep, tmp_path):
    model, samples = sweep
    for number, sample in enumerate(samples):
        sample["x"].tofile(tmp_path / f"{number}.raw")
    (tmp_path / "list.txt").write_text("".join(f"x:={tmp_path}/{number}.raw\n" for number in range(18)))
    expected = check(model, samples)
    assert all(
        check(model, each) == expected for each in (tmp_path, tmp_path / "list.txt", save(samples, tmp_path / "z"))
    )


def test_made_up_inputs_fit_the_model_and_are_declared():
    net = Net()
    ids, mask = (net.input(name, np.zeros((1, 2), np.int64), ("batch", "length")) for name in ("ids", "attention_mask"))
    words = net.Gather(net.normal(5, WIDTH), ids)
    report = check(net.model(net.Div(words, net.Unsqueeze(net.Cast(mask, to=1), np.array([2])))))
    assert report.ok and "made up" in str(report) and report.layers[-1].peak == pytest.approx(report.layers[0].peak)


@pytest.mark.parametrize("inputs", [[], {"y": np.zeros(3)}, {"x": np.zeros(3)}, np.zeros(3), "missing.npz", [3]])
def test_unusable_inputs_are_refused(sweep, inputs):
    with pytest.raises(QnnError):
        check(sweep[0], inputs)


def test_memory_grows_with_neither_depth_nor_samples(monkeypatch):
    monkeypatch.setattr(segments, "SEGMENT_BYTES", 4 << 20)

    def peak_bytes(depth, count):
        net = Net()
        x = net.input(array=net.normal(256, 1024))
        for _ in range(depth):
            x = net.Neg(x)
        tracemalloc.start()
        try:
            assert check(net.model(x), (net.sample for _ in range(count)), threads=1).ok
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(48, 1) < 1.2 * peak_bytes(12, 1)
    assert peak_bytes(1, 64) < 1.2 * peak_bytes(1, 16)
