"""Context binaries: what they keep, and what they refuse."""

import struct

import numpy as np
import pytest

import qnnkit
from qnnkit import DType, ErrorCode, QnnError, Quantization
from qnnkit_htp.binary import reader
from qnnkit_htp.native import ffi, lib

from .graphs import execute, finalized, normal

WEIGHTS = normal(1, 24, 40, dtype=np.float32)
X = normal(0, 5, 24, dtype=np.float32)


def two_graphs(backend):
    context = backend.create_context()
    first, second = context.create_graph("größe"), context.create_graph("second")
    x = first.input("x", (8, 24), dynamic=(True, False))
    y = first.op("MatMul", x, WEIGHTS)
    first.output("twice", first.op("Concat", y, y, axis=0))
    first.output("where", first.op("NonZero", first.op("Relu", y)))
    encoding = Quantization(np.linspace(0.1, 0.2, 24), -np.arange(24), axis=1)
    stored = second.input("stored", (5, 24), DType.UFIXED8, quantization=encoding)
    real = second.op("MatMul", second.input("x", (5, 24)), WEIGHTS.copy())
    second.output("y", real)
    second.output("real", second.op("Dequantize", stored))
    first.finalize()
    second.finalize()
    return context


FEEDS = {"größe": {"x": X}, "second": {"stored": np.arange(120, dtype=np.uint8).reshape(5, 24), "x": X}}


@pytest.fixture(scope="module")
def saved(htp):
    return two_graphs(htp).to_bytes()


def checksum(data):
    return lib.qk_checksum(ffi.from_buffer(data), len(data))


def with_checksum_repaired(file):
    end = 40 + 8 * struct.unpack_from("<Q", file, 32)[0]
    return file[:16] + struct.pack("<Q", checksum(file[24:end])) + file[24:]


def refusal(backend, file):
    with pytest.raises(QnnError) as raised:
        backend.load_context(file)
    return raised.value


def test_graphs_come_back_with_their_types_and_bit_identical_results(htp, saved):
    original, loaded = two_graphs(htp), htp.load_context(memoryview(b"." + saved)[1:])
    assert list(loaded.graphs) == list(original.graphs)
    for name, graph in original.graphs.items():
        duplicate = loaded.graph(name)
        assert (duplicate.inputs, duplicate.outputs) == (graph.inputs, graph.outputs)
        assert [each.max_shape for each in duplicate.outputs.values()] == [
            each.max_shape for each in graph.outputs.values()
        ]
        assert [step.kernel for step in duplicate.describe().steps] == [step.kernel for step in graph.describe().steps]
        for actual, expected in zip(*(each.execute(FEEDS[name]).values() for each in (duplicate, graph)), strict=True):
            assert (actual.shape, actual.tobytes()) == (expected.shape, expected.tobytes())
    assert original.to_bytes() == loaded.to_bytes() == saved


def test_a_weight_is_stored_once(saved):
    packed = 2 * 24 * 48
    assert packed <= reader.describe(memoryview(saved))["weight_bytes"] < 2 * packed


def test_the_checksum_is_xxh64():
    known = {
        b"": 0xEF46DB3751D8E999,
        b"abc": 0x44BC2CF5AD770999,
        b"Nobody inspects the spammish repetition": 0xFBCEA83C8A378BF1,
    }
    assert {text: checksum(text) for text in known} == known


def test_every_truncation_and_every_changed_byte_is_refused(htp, saved):
    for length in range(1, len(saved), 7):
        assert "truncated" in refusal(htp, saved[:length]).cause
    causes = set()
    for at in range(len(saved)):
        opened, changed = ffi.new("const qk_binary **"), bytearray(saved)
        changed[at] ^= 1 << at % 8
        causes.add(lib.qk_binary_open(ffi.from_buffer(changed), len(changed), False, opened))
    assert causes == {lib.QK_FOREIGN, lib.QK_NEWER, lib.QK_ALTERED}


def test_a_refusal_says_which_kind_of_file_it_met(htp, saved):
    newer = refusal(htp, saved[:8] + struct.pack("<Q", lib.QK_BINARY_VERSION + 1) + saved[16:])
    assert (newer.code, "newer" in newer.cause) == (ErrorCode.CONTEXT_ERROR_BINARY_VERSION, True)
    for file, words in [
        (saved[:-1] + b"?", "altered"),
        (saved + b"\0", "altered"),
        (b"\0\0\0\2" * 99, "not one of qnnkit's"),
    ]:
        error = refusal(htp, file)
        assert (error.code, words in error.cause) == (ErrorCode.CONTEXT_ERROR_CREATE_FROM_BINARY, True)
    assert "no kernel 'matmux'" in str(refusal(htp, with_checksum_repaired(saved.replace(b"matmul\0", b"matmux\0"))))
    assert "repeated" in refusal(htp, with_checksum_repaired(saved.replace(b"twice\0", b"where\0"))).cause


def test_a_missing_op_package_is_named(htp):
    with qnnkit.open_backend("htp", ["ReluFp16"]) as backend:
        file = finalized(backend, lambda g, x: g.op("ReluFp16::Relu1", x), X).context.to_bytes()
        assert execute(backend.load_context(file).graph("test"), X)[0].max() == 1
    assert 'op_packages=["ReluFp16"]' in str(refusal(htp, file))
    assert reader.describe(memoryview(file))["op_packages"] == ["ReluFp16"]


def test_damage_behind_a_repaired_checksum_is_refused_or_harmless(htp, saved):
    rng, loaded = np.random.default_rng(0), 0
    directory_words = struct.unpack_from("<Q", saved, 32)[0]
    for _ in range(1500):
        file = bytearray(saved)
        value = int(rng.choice([-1, 0, 1, 2, 3, 7, 40, 0x232, 1 << 31, 1 << 62]))
        struct.pack_into("<q", file, 40 + 8 * int(rng.integers(directory_words)), value)
        try:
            with htp.load_context(with_checksum_repaired(bytes(file))) as context:
                loaded += 1
                for graph, feeds in zip(context.graphs.values(), FEEDS.values(), strict=False):
                    graph.execute(feeds)
        except QnnError:
            pass
    assert 100 < loaded < 1400


def test_a_file_that_misnames_an_outputs_size_cannot_overrun_the_callers_array(htp):
    x = np.ones((2, 8), bool)
    graph = finalized(htp, lambda g, x: g.op("NonZero", x), x, dynamic=True)
    rows, found = (str(ports[name].shape[0]).encode() for ports, name in [(graph.inputs, "x0"), (graph.outputs, "y0")])
    file = with_checksum_repaired(graph.context.to_bytes().replace(found, rows.ljust(len(found), b"\0")))
    room = np.full((16, 2), -1, np.int32)
    with pytest.raises(QnnError, match="does not fit"):
        htp.load_context(file).graph("test").execute({"x0": x}, {"y0": room[:2]})
    assert (room == -1).all()


def test_a_file_whose_maximum_makes_a_size_negative_is_refused(htp):
    graph = htp.create_context().create_graph("test")
    x = graph.input("x", (1, 77, 1), np.float32, dynamic=(False, True, False))
    graph.output("y", graph.op("Conv1d", x, np.ones((7, 1, 1), np.float32)))
    graph.finalize()
    file = graph.context.to_bytes().replace(struct.pack("<q", 77), struct.pack("<q", 2))
    with pytest.raises(QnnError, match="negative size"):
        htp.load_context(with_checksum_repaired(file))
