"""Under default settings nothing that a user has is lost, and no sample gets another's results."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

import qnnkit
from qnnkit_accuracy import check
from qnnkit_cli.export_folder import write_export

ONES = np.ones((2, 64), np.float32)


def parse(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> g {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def save_product():
    model = parse("(float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }", w=np.eye(64, dtype=np.float32))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data")


def write_list(rows):
    for number, row in enumerate(rows):
        np.float32(row).tofile(f"{number}.raw")
    Path("list.txt").write_text("".join(f"{number}.raw\n" for number in range(len(rows))))
    return "--input_list", "list.txt"


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
@pytest.mark.parametrize(
    ("words", "victims"),
    [
        ("compile m.onnx --config_file c.json -o", "m.onnx m.data c.json"),
        ("quantize m.onnx --input_list list.txt -o", "m.onnx m.data list.txt 1.raw"),
        ("inspect m.onnx --json_file", "m.onnx m.data"),
        ("bench m.onnx --seconds 0.01 --input_list list.txt --trace", "m.data list.txt 1.raw"),
        ("check m.onnx --input_list list.txt --fix", "m.onnx m.data list.txt 1.raw"),
        ("check m.onnx --input_list list.txt --html", "m.onnx m.data list.txt 1.raw"),
    ],
)
def test_no_output_replaces_an_input(cli, words, victims, link):
    save_product()
    write_list(ONES)
    Path("c.json").write_text("{}")
    for victim in victims.split():
        target = f"{victim}.link" if link else victim
        if link:
            link(victim, target)
        before, outcome = snapshot(), cli(*words.split(), target)
        assert outcome.status == 2 and "would replace" in outcome.err
        assert snapshot() == before


def test_no_chips_file_is_written_if_anothers_would_replace_an_input(cli):
    save_product()
    Path("m.onnx").rename("m_SM8750.bin")
    before, outcome = snapshot(), cli("compile", "m_SM8750.bin", "--backend=htp", "--soc=SM8650,SM8750", "-o", "m.bin")
    assert outcome.status == 2 and "would replace" in outcome.err
    assert snapshot() == before


def test_an_export_replaces_an_earlier_one_and_nothing_else():
    write_export(Path("out"), {"README.md": b"first", "lib/a.so": b"first"})
    write_export(Path("out"), {"README.md": b"second", "lib/a.so": b"second"})
    assert Path("out/lib/a.so").read_bytes() == b"second"
    Path("out/README.md").write_text("changed")
    Path("out/Ops.xml").write_text("mine")
    before = snapshot()
    for name in ("README.md", "Ops.xml"):
        with pytest.raises(qnnkit.QnnError, match=f"would replace '{name}'"):
            write_export(Path("out"), {"lib/a.so": b"third", name: b"third"})
    assert snapshot() == before


@pytest.mark.parametrize(
    "outputs", [{"fix": "m.data"}, {"html": "m.data"}, {"fix": "s.npz"}, {"fix": "new", "html": "./new"}]
)
def test_check_in_python_spares_its_inputs_and_its_other_output(outputs):
    save_product()
    np.savez("s.npz", x=ONES)
    before = snapshot()
    with pytest.raises(qnnkit.QnnError, match="cannot write"):
        check("m.onnx", "s.npz", **outputs)
    assert snapshot() == before


def test_compile_spares_an_op_packages_code(cli, monkeypatch):
    save_product()
    Path("kernel.c").write_text("")
    kernel = qnnkit.Kernel(qnnkit.ops.Relu, qnnkit.CFunction("relu", source=Path("kernel.c")))
    package = qnnkit.OpPackage("Mine", kernels=[kernel])
    monkeypatch.setattr(qnnkit.Plugins, "op_package", lambda *_: package)
    assert "would replace 'kernel.c'" in cli("compile", "m.onnx", "--op_packages", "Mine", "-o", "kernel.c").err


def test_save_spares_the_models_files():
    save_product()
    before = snapshot()
    with qnnkit.load("m.onnx") as model:
        for victim in ("m.onnx", "m.data"):
            with pytest.raises(qnnkit.QnnError, match="would replace"):
                model.save(victim)
        assert snapshot() == before
        model.save("m.bin")
        model.save("m.bin")


@pytest.mark.parametrize(
    ("backend", "source", "changed"),
    [("cpu", "m.onnx", "m.data"), ("htp", "m.onnx", "m.data"), ("htp", "m.bin", "m.bin")],
)
def test_a_loaded_model_does_not_depend_on_its_files(backend, source, changed):
    save_product()
    with qnnkit.load("m.onnx") as model:
        model.save("m.bin")
    with qnnkit.load(source, backend) as model:
        with Path(changed).open("r+b") as file:
            file.write(bytes(Path(changed).stat().st_size))
        np.testing.assert_array_equal(model.run({"x": ONES})["y"], ONES)
        os.truncate(changed, 0)
        np.testing.assert_array_equal(model.run({"x": ONES[:1]})["y"], ONES[:1])


def test_weights_are_read_in_place_on_request():
    save_product()
    with qnnkit.load("m.onnx", "cpu", in_place=True) as model, Path("m.data").open("r+b", 0) as file:
        file.write(np.float32(7).tobytes())
        assert model.run({"x": ONES})["y"][0, 0] == 7


def test_a_run_replaces_its_own_results_and_no_others(cli):
    save_product()
    assert cli("run", "m.onnx", *write_list([ONES] * 3)).status == 0
    assert cli("run", "m.onnx", *write_list([ONES]), "--output_format", "npy").status == 0
    assert [str(path) for path in Path("output").rglob("[!.]*")] == ["output/Result_0", "output/Result_0/y.npy"]
    assert "would replace" in cli("run", "m.onnx", "--inputs", "output/Result_0/y.npy").err
    for foreign in ("output/Result_5/y.raw", "output/Result_0/y.npy"):
        Path(foreign).parent.mkdir(exist_ok=True)
        Path(foreign).write_bytes(b"from a device")
        before = snapshot()
        assert "no record" in cli("run", "m.onnx", "--input_list", "list.txt").err
        assert snapshot() == before
        shutil.rmtree(Path(foreign).parent)


def test_joined_lines_get_their_own_values(cli):
    text = """(float[2,2] x) => (float[2,2] turned, float[4] flat, float[4] scale)
        { turned = Transpose(x) flat = Reshape(x, all) scale = Relu(w) }"""
    onnx.save(parse(text, w=np.float32([8] * 4), all=np.int64([4])), "m.onnx")
    rows = [[1, 2], [3, 4], [5, 6]]
    assert cli("run", "m.onnx", *write_list(rows)).status == 0
    for number, row in enumerate(rows):
        found = [
            np.fromfile(f"output/Result_{number}/{name}.raw", "<f4").tolist() for name in ("turned", "flat", "scale")
        ]
        assert found == [row, row, [8] * 4]


def test_an_output_that_mixes_joined_lines_is_refused(cli):
    onnx.save(parse("(float[2,2] x) => (float[2] y) { y = ReduceMean<keepdims=0>(x, a) }", a=np.int64([0])), "m.onnx")
    assert "cannot be shared out" in cli("run", "m.onnx", *write_list([[1, 2], [3, 4]])).err


def test_check_does_not_judge_padding(cli):
    text = "(float[2,4] x) => (float[2,4] y) { h = Add(x, e) r = Reciprocal(h) y = Mul(r, x) }"
    onnx.save(parse(text, e=np.float32(1e-6)), "m.onnx")
    assert cli("check", "m.onnx", *write_list([[1, 2, 3, 4]] * 3)).status == 0


def test_raw_files_of_another_type_are_refused(cli):
    onnx.save(parse("(int32[2] x) => (int32[2] y) { y = Neg(x) }"), "m.onnx")
    for array in (np.int32([1_300_000_000, 1_280_000_000]), np.float32([2**24 + 1, 0])):
        array.tofile("x.raw")
        assert "--use_native_input_files" in cli("run", "m.onnx", "--inputs", "x.raw").err
    save_product()
    np.linspace(0, 1, 64).tofile("x.raw")
    assert "look like float64" in cli("run", "m.onnx", "--inputs", "x.raw").err
    assert cli("run", "m.onnx", "--inputs", "x.raw", "--shape", "x=2,64").status == 0


@pytest.mark.parametrize("backend", ["cpu", "htp"])
def test_specialised_graphs_draw_new_numbers_and_are_not_saved(backend):
    source = parse("(float[n] x, int64[1] k) => (float[n] y, float[m] u) { y = RandomNormalLike(x) u = Reshape(x, k) }")
    with qnnkit.load(source, backend) as model:
        draws = [model.run({"x": np.zeros(n), "k": [n]})["y"][:3].tobytes() for n in [*range(3, 8)] * 2]
        assert len(set(draws)) == len(draws)
        with pytest.raises(qnnkit.QnnError, match="each value of input 'k'"):
            model.save("m.bin")


def test_a_context_is_not_saved_over_what_it_came_from():
    save_product()
    with qnnkit.load("m.onnx") as model, qnnkit.open_backend("htp") as backend:
        model.save("m.qnnctx")
        before, context = snapshot(), model.graph.context
        for saved, victim in ((context, "m.onnx"), (context, "m.data"), (backend.load_context("m.qnnctx"), "m.qnnctx")):
            with pytest.raises(qnnkit.QnnError, match="would replace"):
                saved.save(victim)
        assert snapshot() == before
        context.save("m.qnnctx")
