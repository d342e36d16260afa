import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from . import models

ON_CPU = ("--backend", "cpu")
OUT = "_act_out_0.raw"


def written(path, dtype="<f4"):
    return np.fromfile(Path("output", path), dtype)


def assert_close(path, expected, tolerance=1e-5):
    np.testing.assert_allclose(written(path), expected.ravel(), atol=tolerance)


def write_list(arrays):
    for i, array in enumerate(arrays):
        array.tofile(f"{i}.raw")
    Path("list.txt").write_text("".join(f"image:={i}.raw\n" for i in range(len(arrays))))
    return "--input_list", "list.txt"


@pytest.fixture
def run(cli):
    """Runs the convolution on one image."""
    np.savez("in.npz", image=models.images())
    return lambda *flags: cli("run", models.convolution(), *ON_CPU, "--inputs", "in.npz", *flags)


def test_npz_in_and_raw_out(run):
    (graph,) = run("--json").json["graphs"]
    assert graph["results"][0]["outputs"] == [
        {"name": "/act/out:0", "dtype": "float32", "shape": [1, 2, 4, 5], "file": f"output/Result_0/{OUT}"}
    ]
    assert_close(f"Result_0/{OUT}", models.expected(models.images()))


def test_model_may_come_last(cli):
    np.savez("in.npz", image=models.images())
    assert cli("run", *ON_CPU, "--inputs", "in.npz", models.convolution()).status == 0
    assert_close(f"Result_0/{OUT}", models.expected(models.images()))


def test_npy_out(run):
    outcome = run("--output_format", "npy", "--output-dir", "deep/er")
    assert (outcome.status, outcome.err) == (0, "")
    result = np.load("deep/er/Result_0/_act_out_0.npy")
    np.testing.assert_allclose(result, models.expected(models.images()), atol=1e-5)


def test_channel_last_items_are_batched_as_qnn_net_run_does(cli):
    images = models.images(3)
    flags = write_list(images.transpose(0, 2, 3, 1))
    assert cli("run", "--model", models.convolution(2), *ON_CPU, *flags, "--layout", "nhwc").status == 0
    for i, expected in enumerate(models.expected(images).transpose(0, 2, 3, 1)):
        assert_close(f"Result_{i}/{OUT}", expected)
    assert len(list(Path("output").iterdir())) == 3


def test_native_files_and_onnx_test_data(cli):
    Path("set").mkdir()
    for i, array in enumerate(np.int64([[2**40 + 3, 5], [2, 7]])):
        array.tofile(f"{i}.raw")
        onnx.save_tensor(numpy_helper.from_array(array), f"set/input_{i}.pb")
    for inputs in (["b=1.raw", "a=0.raw", "--use_native_input_files"], ["set"], ["set/input_0.pb", "set/input_1.pb"]):
        assert cli("run", models.difference(), *ON_CPU, "--use_native_output_files", "--inputs", *inputs).status == 0
        assert written("Result_0/_495_native.raw", "<i8").tolist() == [2**40 + 1, -2]
        Path("output/Result_0/_495_native.raw").unlink()
    assert "float32 would round" in cli("run", "model.onnx", *ON_CPU, "--inputs", "set").err
    Path("set/input_0.pb").write_bytes(b"\xff\xff")
    assert cli("run", "model.onnx", *ON_CPU, "--inputs", "set").status == 2


@pytest.mark.parametrize(
    "flags",
    [["--debug"], *(["--set_output_tensors", each] for each in ("/conv/out:0", "g:/conv/out:0", "_conv_out_0"))],
)
def test_inner_tensors_come_in_the_models_layout(run, flags):
    assert run(*flags).status == 0
    assert_close("Result_0/_conv_out_0.raw", models.expected(models.images(), "/conv/out:0"))
    assert_close(f"Result_0/{OUT}", models.expected(models.images()))


def test_cycling_and_keeping(cli):
    flags = ["run", models.convolution(), *ON_CPU, *write_list(models.images(2)), "--json"]
    (graph,) = cli(*flags, "--num_inferences", 5, "--keep_num_outputs", 3).json["graphs"]
    assert (graph["inferences"], [each["number"] for each in graph["results"]]) == (5, [0, 1, 2])
    assert written(f"Result_2/{OUT}").tolist() == written(f"Result_0/{OUT}").tolist()
    assert cli(*flags, "--duration", 0.01, "--keep_num_outputs", 0).json["graphs"][0]["results"] == []


def test_several_graphs_get_a_folder_each(cli):
    paths = ",".join(models.convolution(path=f"{name}.onnx") for name in "abc")
    write_list(models.images())
    assert cli("run", "--model", paths, *ON_CPU, "--input_list", "list.txt,__,list.txt").status == 0
    assert sorted(map(str, Path("output").glob("*/*"))) == ["output/a/Result_0", "output/c/Result_0"]


def test_profile_names_the_models_nodes(run):
    assert {"conv", "act"} <= run("--profiling_level", "detailed", "--json").json["graphs"][0]["node_ms"].keys()
    assert "conv" in {bar["name"] for bar in json.loads(Path("output/profile.json").read_text())["traceEvents"]}


def test_an_earlier_profile_goes_with_its_results_and_another_file_stays(run):
    assert run("--profiling_level", "basic").status == run("--profiling_level", "basic").status == run().status == 0
    assert [path.name for path in Path("output").iterdir()] == ["Result_0"]
    Path("output/profile.json").write_text("mine")
    assert (run().status, run("--profiling_level", "basic").status) == (0, 2)
    assert Path("output/profile.json").read_text() == "mine"


def test_names_stay_in_the_folder_and_apart(cli):
    names = ["../../up", "/up", "up\x1b[2J"]
    models.save([helper.make_node("Neg", ["x"], [name]) for name in names], {"x": (TensorProto.FLOAT, [1])}, names)
    np.save("x.npy", [1.0])
    assert "\x1b" not in cli("run", "model.onnx", *ON_CPU, "--inputs", "x.npy").out
    assert sorted(path.name for path in Path("output/Result_0").glob("[!.]*")) == ["_up.raw", "_up_2.raw", "up_2J.raw"]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--synchronous"], 0, "--synchronous has no effect"),
        (["--shared_buffer"], 0, "--shared_buffer has no effect"),
        (["--perf_profile", "burst"], 0, "--perf_profile has no effect"),
        (["--backend", "libQnnCpu.so"], 0, "qnnkit's own 'cpu' backend"),
        (["--backend", "sdk/lib/libQnnCpu.so"], 2, "cannot read 'sdk/lib/libQnnCpu.so'"),
        (["--batch_multiplier", "2"], 2, "--batch_multiplier is not supported"),
        (["--op_packages", "libMine.so:provider"], 2, "it cannot load the library"),
        (["--native_input_tensor_names", "g:x"], 2, "no flag --native_input_tensor_names"),
        (["--debug", "--set_output_tensors", "x"], 2, "not allowed with"),
        (["--set_output_tensors", "/conv/out:1"], 2, "no tensor '/conv/out:1'"),
        (["--model", "other.onnx"], 2, "more than once"),
        (["--shape", "image=2,3,4,5"], 2, "wrong shape"),
        (["--shape", "image"], 2, "NAME=1,128"),
        (["--num_inferences", "0"], 2, "not a positive number"),
        (["--output_dir", "in.npz"], 2, "cannot write"),
        (["--device", "phone"], 2, "no device 'phone'"),
    ],
)
def test_no_flag_is_ignored_in_silence(run, flags, status, message):
    outcome = run(*flags)
    assert outcome.status == status
    assert message in outcome.err


def test_configuration_is_applied_or_noted(run):
    Path("inner.json").write_text('{"graphs": [{"graph_names": ["g"], "vtcm_mb": 8}]}', "utf-16")
    outer = {"backend_extensions": {"config_file_path": "inner.json"}, "context_configs": {"context_priority": "low"}}
    Path("outer.json").write_text(json.dumps(outer))
    outcome = run("--config_file", "outer.json")
    assert (outcome.status, outcome.err.rpartition(": ")[2]) == (0, "'graphs.vtcm_mb'\n")
    infinite = '{"graphs": [{"graph_names": ["g"], "fp16_relaxed_precision": Infinity}]}'
    for broken in ("[1]", "{", infinite, '{"graphs": 1}', '{"context_configs": {"context_priority": "urgent"}}'):
        Path("outer.json").write_text(broken)
        assert run("--config_file", "outer.json").status == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.onnx", "--inputs", "x.npz"], "cannot read 'absent.onnx'"),
        (["x.npz", "--inputs", "x.npz"], "cannot be loaded as"),
        (["--model", "libmodel.so", "--inputs", "x.npz"], "compiled model library"),
        (["model.onnx"], "'image' as float32[1, 3, 4, 5]"),
        (["model.onnx", "--inputs", "absent.npz"], "no file 'absent.npz'"),
        (["model.onnx", "--inputs", "x.npz"], "did you mean 'image'"),
        (["model.onnx", "--inputs", "empty.npz"], "'image' is missing"),
        (["model.onnx", "--inputs", "small.npy"], "wrong shape"),
    ],
)
def test_bad_input_is_one_message_and_status_2(cli, words, message):
    models.convolution()
    np.savez("x.npz", imag=models.images())
    np.savez("empty.npz")
    np.save("small.npy", models.images()[..., 1:])
    outcome = cli("run", *ON_CPU, *words)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert not Path("output").exists()
