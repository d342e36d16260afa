import os
import pty
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qnnkit import DType, QnnError, Quantization, TensorType, sizes
from qnnkit.tooling import (
    FileFormat,
    Progress,
    ResultWriter,
    file_stems,
    progress,
    read_input_list,
    read_inputs,
    read_result,
    sanitise,
    sqnr,
)

IMAGE = TensorType((1, 3, 2, 4), DType.FLOAT32)
PIXELS = np.arange(24, dtype=np.float32).reshape(IMAGE.shape)
NATIVE, NHWC = FileFormat(native=True), FileFormat(layout="nhwc")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def listed(expected, *arrays, form=None):
    for i, array in enumerate(arrays):
        array.tofile(f"{i}.raw")
    Path("list.txt").write_text("".join(f"{i}.raw\n" for i in range(len(arrays))))
    return list(read_input_list("list.txt", {"x": expected}, form))


def only(samples):
    (batch,) = samples
    return batch.inputs["x"].tolist()


def test_raw_files_hold_float32_unless_native():
    ids = TensorType((3,), DType.INT32)
    assert only(listed(ids, np.float32([1, 2, 3]))) == only(listed(ids, np.int32([1, 2, 3]), form=NATIVE)) == [1, 2, 3]
    with pytest.raises(QnnError, match="--use_native_input_files"):
        listed(ids, np.int32([1, 2, 3]))
    fixed = TensorType((3,), DType.UFIXED8, Quantization(0.5, -10))
    assert only(listed(fixed, np.float32([-100, 0, 2]))) == [0, 10, 14]


@pytest.mark.parametrize(
    ("dtype", "array", "form", "message"),
    [
        (DType.FLOAT32, PIXELS.astype("f2"), None, "has 48 bytes.*needs 96.*float16"),
        (DType.FLOAT32, PIXELS.astype("f8"), None, "has 192 bytes.*float64.*batch of 2"),
        (DType.FLOAT32, np.tile(PIXELS, 3), None, "batch of 3"),
        (DType.FLOAT32, PIXELS[:0], None, "empty"),
        (DType.FLOAT32, PIXELS.ravel()[1:], None, "cut short"),
        (DType.UINT8, PIXELS.astype("u1"), None, "pass --use_native_input_files"),
        (DType.FLOAT16, PIXELS, NATIVE, "leave out --use_native_input_files"),
        (DType.INT64, PIXELS.astype("i4"), NATIVE, "int32"),
    ],
)
def test_wrong_size_gets_its_likely_cause(dtype, array, form, message):
    with pytest.raises(QnnError, match=f"(?s)line 1.*{message}"):
        listed(IMAGE.with_dtype(dtype), array, form=form)


def test_items_are_joined_padded_and_cut_apart():
    first, last = listed(TensorType((2, 2), DType.FLOAT32), *np.float32([[1, 2], [3, 4], [5, 6]]))
    assert (only([first]), only([last])) == ([[1, 2], [3, 4]], [[5, 6], [5, 6]])
    shares = [(n, each["x"].tolist()) for batch in (first, last) for n, each in batch.split(batch.inputs, {"x": 0})]
    assert shares == [(0, [[1, 2]]), (1, [[3, 4]]), (2, [[5, 6]])]
    with pytest.raises(QnnError, match="different numbers of items"):
        listed(TensorType((2, 2), DType.FLOAT32), np.float32([1, 2]), np.float32([1, 2, 3, 4]))


def test_raw_file_gives_one_open_size():
    a, b, c = map(sizes.symbol, "abc")
    assert np.shape(only(listed(IMAGE.with_shape((2, a)), PIXELS))) == (2, 12)
    assert np.shape(only(listed(IMAGE.with_shape((a, b, 4)), PIXELS))) == (1, 6, 4)
    with pytest.raises(QnnError, match="--shape x=a,b,c"):
        listed(IMAGE.with_shape((a, b, c)), PIXELS)


def test_channel_last_files():
    last = PIXELS.transpose(0, 2, 3, 1)
    np.save("last.npy", last)
    assert (
        only(listed(IMAGE, last, form=NHWC)) == only(read_inputs(["last.npy"], {"x": IMAGE}, NHWC)) == PIXELS.tolist()
    )
    with pytest.raises(QnnError, match="(?s)NHWC.*--layout nhwc"):
        only(read_inputs(["last.npy"], {"x": IMAGE}))
    ResultWriter("out", NHWC).write(0, {"y": PIXELS}, {"y": IMAGE})
    assert Path("out/Result_0/y.raw").read_bytes() == last.tobytes()
    assert read_result("out/Result_0", {"y": IMAGE}, NHWC)["y"].tolist() == PIXELS.tolist()


def test_numpy_files_of_any_type_and_order():
    np.save("big.npy", np.asfortranarray(PIXELS.astype(">f8")))
    np.savez("plain.npz", PIXELS)
    np.savez_compressed("more.npz", x=PIXELS)
    for word in ("big.npy", "x=big.npy", "x:=big.npy", "plain.npz", "more.npz"):
        assert only(read_inputs([word], {"x": IMAGE})) == PIXELS.tolist()
    assert len(read_inputs(["plain.npz", "more.npz"], {"x": IMAGE})) == 2


def test_a_folder_holds_samples_in_natural_order():
    Path("samples").mkdir()
    for number in (10, 2):
        np.savez(f"samples/{number}.npz", x=PIXELS + number)
    assert [batch.inputs["x"].min() for batch in read_inputs(["samples"], {"x": IMAGE})] == [2, 10]


def test_sqnr():
    assert sqnr([3, 4], [3, 4.5]) == pytest.approx(20)
    assert sqnr([0, np.inf, np.nan], [0, np.inf, np.nan]) == np.inf
    assert sqnr([1], [np.nan]) == sqnr([np.inf], [1]) == sqnr([0], [1]) == sqnr([1], [1, 1]) == -np.inf


def test_bad_numpy_files():
    np.savez("misnamed.npz", xx=PIXELS)
    np.savez("extra.npz", x=PIXELS, maks=1)
    np.savez("objects.npz", x=np.array([{}]))
    np.save("cut.npy", PIXELS)
    os.truncate("cut.npy", 140)
    Path("text.npz").write_text("x")
    messages = {"misnamed.npz": "no input 'xx'", "objects.npz": "objects", "cut.npy": "cannot be", "text.npz": "zip"}
    messages["extra.npz"] = "no input 'maks'"
    for name, message in messages.items():
        with pytest.raises(QnnError, match=message):
            only(read_inputs([name], {"x": IMAGE}))


def test_names_are_sanitised_as_the_vendor_does():
    assert [sanitise(name) for name in ("/fc/out:0", "495", "../..")] == ["_fc_out_0", "_495", "_"]
    assert file_stems(["a/b", "a_b", "a:b", "a_b_2"]) == {
        "a/b": "a_b_3",
        "a_b": "a_b",
        "a:b": "a_b_4",
        "a_b_2": "a_b_2",
    }


@given(st.sets(st.lists(st.sampled_from([*"aA_/.2é\0", "_native", "x" * 200]), max_size=4).map("".join)))
def test_names_never_share_a_file_or_leave_the_folder(names):
    stems = file_stems(names).values()
    assert len({stem.lower() + suffix for stem in stems for suffix in ("", "_native")}) == 2 * len(names)
    assert all(stem.isidentifier() and len(stem) < 240 for stem in stems)


def test_results_in_float32_and_native():
    types = {"q": TensorType((2,), DType.UFIXED8, Quantization(0.5, -10)), "f": TensorType((), DType.FLOAT32)}
    outputs = {"q": np.uint8([10, 14]), "f": np.array(3, np.float32)}
    ResultWriter("plain").write(0, outputs, types)
    assert np.fromfile("plain/Result_0/q.raw", "<f4").tolist() == [0, 2]
    written = ResultWriter("native", NATIVE).write(0, outputs, types)
    assert [path.name for path in written.values()] == ["q_native.raw", "f.raw"]
    for name in ("plain", "native"):
        assert {k: v.tolist() for k, v in read_result(f"{name}/Result_0", types).items()} == {"q": [0, 2], "f": 3}


@pytest.mark.parametrize(
    ("fault", "seen"), [(OSError(28, "No space left"), QnnError), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_failed_write_leaves_the_earlier_result_whole(monkeypatch, fault, seen):
    writer, types = ResultWriter("out"), {"a": IMAGE, "b": IMAGE}
    writer.write(0, {"a": PIXELS, "b": PIXELS}, types)
    write = writer._write_file

    def failing(path, name, array):
        write(path, name, array)
        if name == "b":
            raise fault

    monkeypatch.setattr(writer, "_write_file", failing)
    with pytest.raises(seen):
        writer.write(0, {"a": -PIXELS, "b": -PIXELS}, types)
    assert {path.name: path.read_bytes() for path in Path("out").glob("*/*.raw")} == dict.fromkeys(
        ["a.raw", "b.raw"], PIXELS.tobytes()
    )


def test_output_that_was_not_produced_leaves_no_stale_file():
    writer, types = ResultWriter("out"), {"a": IMAGE, "b": IMAGE}
    writer.write(0, {"a": PIXELS, "b": PIXELS}, types)
    writer.write(0, {"a": PIXELS}, types)
    assert list(read_result("out/Result_0", types)) == ["a"]


def test_progress_draws_on_a_terminal_only(monkeypatch, capsys):
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setenv("TERM", "xterm")
    with Progress("working", 4):
        assert not any(isinstance(thread, threading.Timer) for thread in threading.enumerate())
    screen, terminal = pty.openpty()
    with os.fdopen(screen, "rb", 0) as seen, os.fdopen(terminal, "w") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        bar = Progress("working", 4)
        bar.advance()
        with bar:
            drawn = b""
            while b"25%" not in drawn:
                drawn += seen.read(200)
        assert b"working" in drawn
    assert capsys.readouterr().err == ""
