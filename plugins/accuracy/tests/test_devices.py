"""A device's dump, and the vendor's library, against the expected values."""

import importlib.util
import re

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qnnkit import QnnError
from qnnkit_accuracy import check
from qnnkit_cli import main

from .models import BLOCKS, Net, blocks, every_tensor, found, grow, overflowing_block


def dump(folder, tensors, native):
    """As qnn-net-run writes it: sanitised names, images channel-last, and float16's values."""
    folder.mkdir(parents=True)
    for name, array in tensors.items():
        stem = re.sub(r"\W+", "_", name)
        with np.errstate(over="ignore"):
            half = (np.moveaxis(array, 1, -1) if array.ndim == 4 else array).astype(np.float16)
        (half if native else half.astype(np.float32)).tofile(folder / f"{stem}{'_native' * native}.raw")


def with_error(model, sample, tensor, size):
    """Every tensor of a run in which one layer goes wrong, so that the later ones inherit its error."""
    true = every_tensor(model, sample)[tensor]
    net = Net()
    net.input(tensor, true + net.normal(*true.shape, scale=size * float(np.sqrt(np.mean(true**2)))))
    rest = type(model)()
    rest.CopyFrom(model)
    rest.graph.node.remove(next(node for node in rest.graph.node if tensor in node.output))
    rest.graph.input.extend(net.inputs)
    return every_tensor(rest, sample | net.sample) | net.sample


@settings(max_examples=15)
@given(blocks(BLOCKS), st.data(), st.floats(0.02, 3), st.booleans())
def test_an_error_planted_in_a_dump_is_found_at_its_layer(tmp_path_factory, kinds, data, size, native):
    net = Net()
    model = net.model(grow(net, [net.input()], ["affine", *kinds]))
    planted, folder = data.draw(st.sampled_from(net.nodes)), tmp_path_factory.mktemp("dump")
    dump(folder / "sound/Result_0", every_tensor(model, net.sample), native)
    assert check(model, net.sample, against=folder / "sound").ok
    dump(folder / "faulty/Result_0", with_error(model, net.sample, planted.output[0], size), native)
    assert found(check(model, net.sample, against=folder / "faulty"), "fault") == [("divergence", planted.name)]


def convolutional():
    net = Net()
    x = net.Relu(net.Conv(net.input(array=net.normal(1, 3, 6, 6)), net.normal(4, 3, 3, 3), name="/a/Conv"))
    return net, net.model(net.Sigmoid(net.Conv(x, net.normal(5, 4, 1, 1, scale=0.2), name="/b/Conv")))


@pytest.mark.parametrize("place", ["output", "output/graph", "output/Result_0"])
def test_a_partial_channel_last_dump_is_matched_and_counted(place, command, tmp_path):
    net, model = convolutional()
    tensors = with_error(model, net.sample, "/b/Conv:0", 0.3)
    del tensors["Relu_1:0"]
    dump(tmp_path / ("output/graph/Result_0" if "graph" in place else "output/Result_0"), tensors, native=True)
    result = command(model, net.sample, "--against", place.removesuffix("/graph"))
    assert result.status == 1 and "matched 3 of 4 tensors" in result.out
    assert re.search(r"divergence +/b/Conv: Conv is the first", result.out)


def test_each_sample_has_its_own_result_folder(tmp_path):
    net, model = convolutional()
    other = {"x": net.normal(1, 3, 6, 6)}
    dump(tmp_path / "Result_0", every_tensor(model, net.sample), native=False)
    dump(tmp_path / "Result_1", with_error(model, other, "Relu_1:0", 0.3), native=False)
    assert found(check(model, [net.sample, other], against=tmp_path), "fault") == [("divergence", "Relu_1")]


def test_samples_that_the_dump_lacks_are_counted(tmp_path):
    net, model = convolutional()
    dump(tmp_path / "Result_0", every_tensor(model, net.sample), native=False)
    assert "no results for 2 of the 3 samples" in str(check(model, [net.sample] * 3, against=tmp_path))


def test_a_dump_of_our_own_matches_with_a_short_last_batch(command, tmp_path):
    net = Net()
    model = net.model(net.Relu(net.Conv(net.input(array=net.normal(2, 3, 6, 6)), net.normal(4, 3, 3, 3))))
    onnx.save(model, "model.onnx")
    for number in range(3):
        net.normal(6, 6, 3).tofile(f"{number}.raw")
    (tmp_path / "list.txt").write_text("0.raw\n1.raw\n2.raw\n")
    inputs = ["--input_list", "list.txt", "--layout", "nhwc"]
    assert main(["run", "model.onnx", *inputs, "--debug"]) == 0
    assert command(model, None, *inputs, "--against", "output").status == 0
    last = tmp_path / "output/Result_2/Relu_1_0.raw"
    (np.fromfile(last, np.float32) * 2).tofile(last)
    assert re.search("divergence +Relu_1", command(model, None, *inputs, "--against", "output").out)


def test_names_that_are_sanitised_alike_are_not_mistaken_for_each_other(tmp_path):
    net = Net()
    model = net.model(net.Neg(net.Tanh(net.Neg(net.input(), name="a/b"), name="a.b")))
    dump(tmp_path / "Result_0", every_tensor(model, net.sample), native=False)
    report = check(model, net.sample, against=tmp_path)
    assert report.ok and "matched 1 of 3" in str(report)


def test_a_dump_confirms_an_overflow(tmp_path):
    net = Net()
    model = net.model(overflowing_block(net))
    dump(tmp_path / "Result_0", every_tensor(model, net.sample), native=True)
    assert found(check(model, net.sample, against=tmp_path), "fault") == [("divergence", "big"), ("overflow", "big")]


def test_another_models_dump_is_refused(tmp_path):
    net, model = convolutional()
    with pytest.raises(QnnError, match="not a layer dump"):
        check(model, net.sample, against=tmp_path)
    dump(tmp_path / "Result_0", {"/a/Conv:0": np.zeros(7), "other": np.zeros(3)}, native=False)
    with pytest.raises(QnnError, match="does not match"):
        check(model, net.sample, against=tmp_path)


@pytest.mark.skipif(not importlib.util.find_spec("onnxruntime_qnn"), reason="needs the vendor's library")
def test_the_vendors_library_takes_the_devices_place():
    net, model = convolutional()
    report = check(model, net.sample, backend="qualcomm")
    assert report.ok and 45 < report.layers[-1].device_sqnr < 90
    net = Net()
    report = check(net.model(overflowing_block(net)), net.sample, backend="qualcomm")
    assert ("divergence", "big") in found(report, "fault")
