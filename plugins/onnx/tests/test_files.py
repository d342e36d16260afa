"""Files as people have them load, and damaged ones get a quick, clear error."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper

import qnnkit
from qnnkit_onnx.base import limits
from qnnkit_onnx.reader.copies import copies_of

from .helpers import assert_close, check, inputs_for, oracle, parse, random, refusal

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90387606\n"


def linear():
    return parse("(float[2,40] x) => (float y)", "p = MatMul(x, w) y = Add(p, b)", w=random(40, 33), b=random(33))


def assert_loads(source):
    inputs = inputs_for(linear())
    assert_close(qnnkit.load(source, "cpu").run(inputs), oracle(linear(), inputs), 1e-5)


def invalid(source):
    error = refusal(source)
    assert error.code == qnnkit.ErrorCode.COMMON_ERROR_INVALID_ARGUMENT
    return str(error)


def save_with_data(folder, location="weights.bin"):
    folder.mkdir(exist_ok=True)
    path = folder / "model.onnx"
    onnx.save(linear(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("name", ["model.onnx", "MODEL.ONNX", "modèle final", "model.bin"])
def test_a_file_loads_whatever_its_name(tmp_path, name):
    (tmp_path / name).write_bytes(linear().SerializeToString())
    assert_loads(tmp_path / name)


def test_bytes_and_protos_load_and_stay_unchanged():
    assert_loads(linear().SerializeToString())
    assert_loads(model := linear())
    assert model == linear()


def test_a_loaded_model_outlives_its_file(tmp_path):
    onnx.save(linear(), path := tmp_path / "model.onnx")
    model, inputs = qnnkit.load(path, "cpu"), inputs_for(linear())
    path.write_bytes(b"")
    assert_close(model.run(inputs), oracle(linear(), inputs), 1e-5)


def test_an_ordinary_file_loads_without_the_libraries_that_are_slow_to_import(tmp_path):
    onnx.save(linear(), path := tmp_path / "model.onnx")
    program = "import sys, qnnkit; qnnkit.load(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program, path], check=True, capture_output=True).stdout.split()
    assert b"qnnkit_onnx.model" in modules
    assert {b"onnx", b"google.protobuf", b"pycparser", b"importlib.metadata"}.isdisjoint(modules)


def test_external_data_loads(tmp_path):
    assert_loads(save_with_data(tmp_path))


def test_external_data_loads_from_a_download_cache_of_links(tmp_path):
    save_with_data(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "weights.bin"):
        (tmp_path / "blobs" / name).rename(blob := tmp_path / "blobs" / f"{name}.hash")
        (tmp_path / "snapshot" / name).symlink_to(blob)
    assert_loads(tmp_path / "snapshot" / "model.onnx")


def test_external_data_may_lie_beyond_two_gigabytes(tmp_path):
    path, distance = save_with_data(tmp_path), 5 << 30
    data, model = (tmp_path / "weights.bin").read_bytes(), onnx.load(path, load_external_data=False)
    with (tmp_path / "weights.bin").open("wb") as sparse:
        sparse.seek(distance + 1)
        sparse.write(data)
    for entry in (
        entry for tensor in model.graph.initializer for entry in tensor.external_data if entry.key == "offset"
    ):
        entry.value = str(int(entry.value) + distance + 1)
    path.write_bytes(model.SerializeToString())
    assert_loads(path)


@pytest.mark.parametrize("location", ["../other/weights.bin", "..\\other\\weights.bin", "{other}/weights.bin", "link"])
def test_external_data_must_stay_in_the_folder(tmp_path, location):
    save_with_data(tmp_path / "other")
    path = save_with_data(tmp_path / "own", location.format(other=tmp_path / "other"))
    (tmp_path / "own" / "link").symlink_to(tmp_path / "other" / "weights.bin")
    assert "outside the model's folder" in invalid(path)


@pytest.mark.parametrize(
    ("content", "message"), [(None, "no such file"), (b"1234", "cut short"), (LFS_POINTER, "git lfs pull")]
)
def test_damaged_external_data_is_named(tmp_path, content, message):
    path, data = save_with_data(tmp_path), tmp_path / "weights.bin"
    data.write_bytes(content) if content else data.unlink()
    assert message in invalid(path)
    assert "weights.bin" in invalid(path)


def test_a_proto_without_its_external_data_asks_for_the_path(tmp_path):
    assert "pass the model's path" in invalid(onnx.load(save_with_data(tmp_path), load_external_data=False))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no graph"),
        (LFS_POINTER, "git lfs pull"),
        (b"<!DOCTYPE html><title>Sign in</title>", "another format"),
        (b"PK\x03\x04 a PyTorch checkpoint", "another format"),
        (linear().SerializeToString()[:3000], "cut short"),
    ],
    ids=["empty", "lfs", "html", "zip", "truncated"],
)
def test_a_file_that_is_no_model_says_so(tmp_path, content, message):
    (tmp_path / "model.onnx").write_bytes(content)
    assert message in invalid(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("[first] a = Add(x, b) [second] b = Relu(a) y = Relu(b)", "cycle: 'second', 'first'"),
        ("[reader] y = Add(x, ghost)", "nothing defines the tensor 'ghost', read by node 'reader'"),
        ("a = Relu(x)", "nothing defines the tensor 'y'"),
        ("y = Relu(x) y = Neg(x)", "defines the tensor 'y' twice"),
    ],
)
def test_a_broken_graph_is_named(body, message):
    assert message in invalid(parse("(float[2] x) => (float y)", body))


def test_nodes_out_of_order_and_unused_obstacles_do_no_harm():
    model = parse("(float[2,2] x) => (float y)", "y = Neg(a) unused = Det(x) a = Relu(x)")
    assert qnnkit.load(model, "cpu").run({"x": [[1, -1], [2, 0]]})["y"].tolist() == [[-1, 0], [-2, 0]]


def test_sparse_and_typed_initializers_load():
    model = parse(
        "(float[2,3] x) => (float y)", "a = Add(x, s) y = Mul(a, t)", t=helper.make_tensor("", 1, [3], [1, 2, 3])
    )
    values, places = helper.make_tensor("s", 1, [2], [5, 7]), helper.make_tensor("", 7, [2, 2], [0, 1, 1, 2])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 3]))
    check(model)


@pytest.mark.parametrize("field", [{"raw_data": b"1234"}, {"float_data": [1.0]}])
def test_a_tensor_that_claims_a_terabyte_is_refused(field):
    huge = TensorProto(data_type=TensorProto.FLOAT, dims=[1 << 19, 1 << 19], **field)
    assert "does not fit its shape" in invalid(parse("(float[1] x) => (float y)", "y = Add(x, w)", w=huge))


@pytest.mark.parametrize("side", [1 << 15, 1 << 19])
@pytest.mark.parametrize(
    "call",
    [
        "ConstantOfShape(shape)",
        "Expand(x0, shape)",
        "Pad(x0, pads)",
        "Range(zero, count, one)",
        'Resize(x0, "", "", line)',
    ],
)
def test_a_huge_computed_constant_is_refused(call, side):
    constants = {"shape": [side, side], "x0": [1.0], "pads": [0, side**2], "line": [side**2], "zero": 0, "one": 1}
    model = parse(
        "(float[1] x) => (float y)", f"c = {call} d = Cast<to=1>(c) y = Add(x, d)", count=side**2, **constants
    )
    assert "GiB" in str(refusal(model))


def test_deep_subgraphs_are_refused():
    graph = parse("(float[1] x) => (float y)", "y = Relu(x)").graph
    for _ in range(limits.MAX_NESTING + 1):
        graph = helper.make_graph(
            [helper.make_node("If", ["x"], ["y"], then_branch=graph)], "", graph.input, graph.output
        )
    assert f"limit of {limits.MAX_NESTING}" in invalid(helper.make_model(graph))


@pytest.mark.parametrize(
    ("depth", "last", "message"), [(2, "local.f0(x)", "nest deeper"), (22, "Relu(x)", "expands past")]
)
def test_functions_that_expand_without_bound_are_refused(depth, last, message):
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    functions = [f"{header} f{i} (x) => (y) {{ a = local.f{i + 1}(x) y = local.f{i + 1}(a) }}" for i in range(depth)]
    extra = "\n".join([*functions, f"{header} f{depth} (x) => (y) {{ y = {last} }}"])
    assert message in str(refusal(parse("(float[1] x) => (float y)", "y = local.f0(x)", extra=extra)))


def test_nested_loops_are_refused_after_one_round():
    body = "b = Neg(a)"
    for _ in range(3):
        step = f"step (int64 i, bool going, float[1] a) => (bool more, float[1] b) {{ more = Identity(going) {body} }}"
        body = f'b = Loop<body = {step}>(count, "", a)'
    assert "unrolling it goes past" in str(refusal(parse("(float[1] a) => (float b)", body, count=500)))


def test_a_long_chain_needs_no_recursion():
    body = "\n".join(f"t{i + 1} = Neg(t{i})" for i in range(3000))
    assert qnnkit.load(parse("(float[1] t0) => (float t3000)", body), "cpu").run({"t0": [2]})["t3000"] == 2


SMALL = parse(
    "(float[1,2,n,4] x) => (float y)",
    """c = Conv<pads=[1,1,1,1], auto_pad="NOTSET">(x, w) s = Shape(c) r = Reshape(c, s)
    t = Slice(r, i, j) y = Softmax<axis=1>(t)""",
    w=np.ones((2, 2, 1, 1), np.float32),
    i=[0],
    j=[1],
).SerializeToString()


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(1, len(SMALL) - 1), st.integers(0, 255)), min_size=1, max_size=2))
def test_damaged_bytes_never_raise_anything_else(changes):
    damaged = bytearray(SMALL)
    for position, value in changes:
        damaged[position] = value
    try:
        qnnkit.load(bytes(damaged), "cpu").close()
    except qnnkit.QnnError as error:
        assert error.summary


def test_weights_of_every_size_are_copied_whole_and_aligned():
    lengths = [5, 300_001, 9_000_003, *[3_000_001] * 7, 4097]
    data = memoryview(np.random.default_rng(0).bytes(sum(lengths)))
    buffers = [data[end - length : end] for length, end in zip(lengths, np.cumsum(lengths), strict=True)]
    for copy, buffer in zip(copies_of(buffers), buffers, strict=True):
        assert copy.tobytes() == bytes(buffer)
        assert copy.ctypes.data % 8 == 0
        assert not np.shares_memory(copy, np.frombuffer(data, np.uint8))
