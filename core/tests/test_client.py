"""qnnkit as a client of QNN libraries: call by call through qnnkit.abi, and as a backend."""

import logging
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import qnnkit
from qnnkit import Capability, DType, Input, OpDef, OpPackage, QnnError, Quantization, abi, op

from .compiler import build


@pytest.fixture(scope="module")
def sparse_library(tmp_path_factory):
    def compiled(major):
        source = Path(__file__).parent / "data/sparse_table.c"
        return build(tmp_path_factory.mktemp("library") / "libsparse.so", source, "-shared", f"-DMAJOR={major}")

    return compiled


@pytest.fixture(params=["cpu", "htp"])
def published(request):
    with qnnkit.open_backend(qnnkit.library_path(request.param)) as backend:
        yield backend


@pytest.fixture
def graph(published):
    return published.create_context().create_graph("g")


def test_calls_give_the_low_16_bits_and_a_null_slot_is_not_supported(sparse_library):
    future, old = abi.providers(sparse_library(2))
    assert (future.name, future.api_version, old.api_version) == ("future", (3, 0, 0), (2, 14, 0))
    assert old.slots == ["propertyHasCapability", "backendCreate"]  # An old table is not read past its end.
    assert old.propertyHasCapability(abi.QNN_PROPERTY_GROUP_GRAPH) == 1000
    assert old.create("backendCreate", None, None)
    with pytest.raises(QnnError, match="graphFinalize is not supported") as caught:
        old.graphFinalize(None, None, None)
    assert caught.value.code == 1000
    with pytest.raises(AttributeError, match="did you mean 'graphExecute'"):
        old.graphExecut()


def test_open_backend_picks_a_compatible_provider(sparse_library):
    with qnnkit.open_backend(sparse_library(2)) as backend:
        assert backend.driver.provider.name == "old"
        assert not backend.has_capability(Capability.TENSOR_SUPPORT_DYNAMIC_DIMENSIONS)
        graph = backend.create_context().create_graph("g")
        graph.output("y", graph.op("Relu", graph.input("x", (2,))))
        with pytest.raises(QnnError, match="contextCreate is not supported"):
            graph.finalize()
    with pytest.raises(QnnError, match=r"the library offers: 3\.0\.0, 1\.14\.0"):
        qnnkit.open_backend(sparse_library(1))


def test_what_is_no_qnn_library_is_refused(tmp_path):
    (tmp_path / "text.so").write_text("not a library")
    complaints = {
        tmp_path / "absent.so": "no such file",
        tmp_path / "text.so": "cannot be loaded as a QNN library",
        np._core._multiarray_umath.__file__: "does not export QnnInterface_getProviders",
    }
    for path, complaint in complaints.items():
        with pytest.raises(QnnError, match=complaint):
            qnnkit.open_backend(path)


def test_a_failed_call_raises_with_the_librarys_own_message():
    (qnn,) = abi.providers(qnnkit.library_path("cpu"))
    backend = qnn.create("backendCreate", None, None)
    with pytest.raises(QnnError, match="has no graph 'é'") as caught:
        qnn.create("graphRetrieve", qnn.create("contextCreate", backend, None, None), "é")
    assert caught.value.name == "QNN_GRAPH_ERROR_GRAPH_DOES_NOT_EXIST"
    assert qnn.backendFree(backend) == 0


def test_outputs_may_be_inputs_constants_or_each_other(graph):
    x, _ = graph.input("x", (2,)), graph.input("unused", (2,))
    y = graph.op("Relu", x)
    for name, tensor in {"y": y, "duplicate": y, "x": x, "fixed": graph.constant([3.0])}.items():
        graph.output(name, tensor)
    graph.finalize()
    results = graph.execute({"x": [-1.0, 2.0], "unused": [0.0, 0.0]})
    assert [(name, array.tolist()) for name, array in results.items()] == [
        ("y", [0, 2]), ("duplicate", [0, 2]), ("x", [-1, 2]), ("fixed", [3]),
    ]  # fmt: skip


def test_buffers_are_checked_and_written_in_place(graph):
    graph.output("y", graph.op("Relu", graph.input("x", (4,))))
    graph.finalize()
    x, y = np.arange(4, dtype=np.float32), np.zeros(4, np.float32)
    assert graph.execute({"x": x}, {"y": y})["y"] is y and y.tolist() == x.tolist()
    for inputs, outputs in [({"x": x[:3]}, {}), ({"x": x}, {"y": y[:3]}), ({"x": x}, {"y": y.astype(np.float16)})]:
        with pytest.raises(QnnError) as caught:
            graph.execute(inputs, outputs)
        assert caught.value.code == 6004


def test_dynamic_sizes_and_early_ends(graph):
    x = graph.input("x", (5,), dynamic=[True])
    graph.output("found", graph.op("NonZero", x))
    graph.output("pair", graph.op("Buffer", graph.input("frame", (1,)), buffer_size=2, buffer_dim=0))
    graph.finalize()
    first = graph.execute({"x": [0.0, 1.0, 1.0], "frame": [7.0]})
    assert first.terminated_early and {name: each.tolist() for name, each in first.items()} == {"found": [[1], [2]]}
    second = graph.execute({"x": [0.0], "frame": [8.0]})
    assert (second["found"].shape, second["pair"].tolist()) == ((0, 1), [7, 8])


def test_sparse_tensors(graph):
    entries = graph.op("CreateSparse", np.int32([[0, 1], [1, 0]]), graph.input("values", (2,)), shape=(2, 2))
    graph.output("y", graph.op("SparseToDense", graph.op("Relu", entries)))
    graph.finalize()
    assert graph.execute({"values": [3.0, -4.0]})["y"].tolist() == [[0, 3], [0, 0]]


@pytest.mark.parametrize("axis", [None, 0])
def test_four_bit_encodings(graph, axis):
    encoding = Quantization([0.5] if axis is None else [0.5, 0.25], axis=axis)
    narrow = graph.op("Quantize", graph.input("x", (2,)), dtype=DType.SFIXED4, quantization=encoding)
    graph.output("y", narrow)
    graph.finalize()
    assert graph.execute({"x": [1.0, 100.0]})["y"].tolist() == [2, 7]


def test_a_four_bit_constant_is_read_from_its_low_bits(graph):
    weights = graph.constant(np.int8([[-8, 7], [-1, 2]]), DType.SFIXED4, quantization=Quantization([0.5, 2], axis=1))
    weights.data = weights.data & 15  # As ONNX Runtime sends them.
    graph.output("y", graph.op("MatMul", graph.input("x", (1, 2)), weights))
    graph.finalize()
    assert graph.execute({"x": [[1.0, 2.0]]})["y"].tolist() == [[-5, 22]]


@op("Mine::Twice")
class Twice(OpDef):
    x = Input()

    def decompose(self, g):
        return g.ElementWiseAdd(self.x, self.x)


@op("Mine::Opaque")
class Opaque(OpDef):
    x = Input()


def test_a_packages_op_is_decomposed_or_refused_by_name(published):
    published.register_op_package(OpPackage("Mine", ops=[Twice, Opaque]))
    context = published.create_context()
    graph = context.create_graph("g")
    graph.output("y", graph.op("Mine::Opaque", graph.input("x", (1,)), name="mystery"))
    with pytest.raises(QnnError, match=r"node 'mystery' \(Mine::Opaque\) cannot run on backend"):
        graph.finalize()
    graph.close()
    graph = context.create_graph("g")
    graph.output("y", graph.op("Mine::Twice", graph.input("x", (1,)), name="double"))
    graph.finalize()
    profile = published.create_profile()
    assert graph.execute({"x": [2.0]}, profile=profile)["y"].tolist() == [4]
    assert list(profile.nodes) == ["double"]


def test_precision_reaches_the_library_and_its_binary_is_an_ordinary_one():
    third = np.float32([1 / 3])
    with qnnkit.open_backend(qnnkit.library_path("htp")) as backend, qnnkit.open_backend("htp") as direct:
        context = backend.create_context()
        for name, relaxed in {"half": True, "single": False}.items():
            graph = context.create_graph(name, relaxed_precision=relaxed)
            graph.output("y", graph.op("Relu", graph.input("x", (1,))))
            graph.finalize()
        for each in (context, backend.load_context(context.to_bytes()), direct.load_context(context.to_bytes())):
            assert each.graph("single").execute({"x": third})["y"] == third
            assert each.graph("half").execute({"x": third})["y"] == third.astype(np.float16)
        with pytest.raises(QnnError) as caught:
            backend.load_context(context.to_bytes()[:-9])
        assert caught.value.code == 5005


def test_the_librarys_log_reaches_logging(published, caplog):
    with caplog.at_level(logging.INFO, "qnnkit.abi"), pytest.raises(QnnError):
        published.driver.session.call("backendRegisterOpPackage", published.driver.session.backend, "gone", "", None)
    assert "there is no op package at 'gone'" in caplog.text


def test_threads_share_a_library(published):
    def work(value):
        for round_number in range(10):
            with published.create_context() as context:
                graph = context.create_graph("g")
                graph.output("y", graph.op("ElementWiseAdd", graph.input("x", (1,)), value))
                graph.finalize()
                results.append(graph.execute_async({"x": [float(round_number)]}).result()["y"][0] - round_number)

    results = []
    threads = [threading.Thread(target=work, args=[float(value)]) for value in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert sorted(results) == sorted([*range(4)] * 10)


def test_a_refused_binary_can_be_collected(tmp_path):
    (tmp_path / "cut.bin").write_bytes(b"not a context binary")
    program = """
import gc, qnnkit, sys
try:
    qnnkit.load(sys.argv[1], qnnkit.library_path("htp"))
except qnnkit.QnnError as error:
    error.cycle = error
gc.collect()
"""
    result = subprocess.run([sys.executable, "-c", program, tmp_path / "cut.bin"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_backend_from_another_distribution_can_be_published(tmp_path):
    (tmp_path / "mine.py").write_text("""
from qnnkit import hookimpl
from qnnkit_cpu.driver import CpuDriver

class Mine(CpuDriver):
    name = "my backend"
    polls_attention = False

@hookimpl
def qnnkit_backends():
    return [Mine]
""")
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[qnnkit]\nmine = mine\n")
    program = "import sys; sys.path.append(sys.argv[1]); import qnnkit; print(qnnkit.library_path('my backend'))"
    library = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True).strip()
    client = """
import sys, qnnkit
sys.path.append(sys.argv[1])
(qnn,) = qnnkit.abi.providers(sys.argv[2])
print(qnn.signalCreate(qnn.create("backendCreate", None, None), None, qnnkit.abi.new("Qnn_SignalHandle_t")))
print(qnn.propertyHasCapability(qnnkit.Capability.SIGNAL_SUPPORT_ABORT))
"""
    assert subprocess.check_output([sys.executable, "-c", client, tmp_path, library], text=True) == "1000\n1000\n"


def test_a_process_may_end_with_everything_still_open():
    program = """
import qnnkit
graph = qnnkit.open_backend(qnnkit.library_path("htp")).create_context().create_graph("g")
graph.output("y", graph.op("Relu", graph.input("x", (1,))))
graph.finalize()
runs = [graph.execute_async({"x": [1.0]}) for _ in range(8)]
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")
