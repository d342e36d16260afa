import ctypes
import gc
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from qnnkit import ErrorCode, rpcmem

from . import compiler
from .gates import LIMIT, fails, relu_graph


@pytest.fixture
def fd():
    descriptor = os.memfd_create("test")
    os.ftruncate(descriptor, 8192)
    yield descriptor
    os.close(descriptor)


def test_another_process_writes_the_input_and_reads_the_output(context, fd):
    graph = relu_graph(context, dtype=np.float16)
    x, y = (context.register_memory(fd, (4,), np.float16, offset) for offset in (6, 5000))

    def child(code):
        command = [sys.executable, "-c", f"import os, struct; {code}"]
        return subprocess.run(command, pass_fds=[fd], check=True, capture_output=True, text=True).stdout

    child(f"os.pwrite({fd}, struct.pack('4e', -1, 2, -3, 4), 6)")
    assert np.shares_memory(graph.execute({"x": x}, outputs={"y": y})["y"], y.array)
    assert child(f"print(*struct.unpack('4e', os.pread({fd}, 8, 5000)))") == "0.0 2.0 0.0 4.0\n"


def test_profile_counts_copies(context):
    graph, profile = relu_graph(context, (64,), np.float16), context.backend.create_profile()
    x, y = context.allocate((64,), np.float16), context.allocate((64,), np.float16)

    def copied(run, *arguments):
        outcome = run(*arguments, profile=profile)
        getattr(outcome, "result", bool)()
        return profile.copied_bytes

    # numpy makes each result in an array of its own.
    base = copied(graph.execute, {"x": x}, {"y": y})
    assert base == (128 if context.backend.name == "cpu" else 0)
    assert copied(graph.execute_async, {"x": x.array}, {"y": y}) == base
    assert copied(graph.execute_async, {"x": x.array.copy()}, {"y": y}) == base + 128
    assert copied(graph.execute, {"x": np.zeros(64)}, {"y": y}) == base + 128


def test_queued_run_reads_shared_memory_in_place(stage):
    graph, gate, _ = stage.hold("a")
    memory = stage.context.allocate((2,), np.float32)
    future = graph.execute_async({"x": memory})
    memory.array[:] = 7
    memory.close()
    gate.open()
    assert future.result(LIMIT)["y"].tolist() == [8, 8]


@pytest.mark.parametrize(
    ("shape", "offset", "code"),
    [
        ((4097,), 0, ErrorCode.MEM_ERROR_INVALID_SHAPE),
        ((2,), 8190, ErrorCode.MEM_ERROR_INVALID_SHAPE),
        ((-1,), 0, ErrorCode.MEM_ERROR_INVALID_SHAPE),
        ((1.5,), 0, ErrorCode.MEM_ERROR_INVALID_SHAPE),
        ((1,), 3, ErrorCode.MEM_ERROR_INVALID_ARGUMENT),
        ((1,), -2, ErrorCode.MEM_ERROR_INVALID_ARGUMENT),
    ],
)
def test_bad_regions(context, fd, shape, offset, code):
    with fails(code):
        context.register_memory(fd, shape, np.float16, offset)


def test_descriptor_that_cannot_be_mapped(context):
    read, write = os.pipe()
    os.close(write)
    with fails(ErrorCode.MEM_ERROR_MAPPING):
        context.register_memory(read, (1,), np.uint8)
    os.close(read)
    with fails(ErrorCode.MEM_ERROR_MAPPING):
        context.register_memory(read, (1,), np.uint8)


def test_registering_twice_is_refused_until_the_first_is_closed(context, fd):
    with context.register_memory(fd, (4,), np.float16), os.fdopen(os.dup(fd)) as duplicate:
        with fails(ErrorCode.MEM_ERROR_ALREADY_REGISTERED):
            context.register_memory(duplicate.fileno(), (4,), np.float16)
        context.backend.create_context().register_memory(fd, (4,), np.float16)
    assert context.register_memory(fd, (4,), np.float16).fd == fd


def test_released_memory_is_refused_and_its_array_stays_mapped(context):
    graph, memory = relu_graph(context), context.allocate((4,), np.float32)
    array = memory.array
    array[:] = 3
    memory.close()
    for use in (lambda m: m.array, lambda m: graph.execute({"x": m}), lambda m: graph.execute({"x": array}, {"y": m})):
        with fails(ErrorCode.MEM_ERROR_INVALID_HANDLE):
            use(memory)
    context.close()
    del memory
    gc.collect()
    assert array.sum() == 12


def test_allocated_memory_cannot_be_shrunk_under_its_array(context):
    with pytest.raises(PermissionError):
        os.ftruncate(context.allocate((4096,), np.float32).fd, 0)


def test_read_only_descriptor_serves_as_an_input_only(context, tmp_path):
    np.float32([-1, 1, -2, 2]).tofile(tmp_path / "x")
    graph = relu_graph(context)
    with (tmp_path / "x").open("rb") as file:
        memory = context.register_memory(file.fileno(), (4,), np.float32)
    assert graph.execute({"x": memory})["y"].tolist() == [0, 1, 0, 2]
    with fails(ErrorCode.GRAPH_ERROR_INVALID_TENSOR, "read-only"):
        graph.execute({"x": memory}, {"y": memory})


def test_output_may_overlap_an_input_but_not_another_output(context, fd):
    graph = context.create_graph("two")
    x = graph.input("x", (512,), np.float16)
    graph.output("y", graph.op("Relu", x))
    graph.output("z", graph.op("ElementWiseAdd", x, x))
    graph.finalize()
    first, shifted = (context.register_memory(fd, (512,), np.float16, offset) for offset in (0, 64))
    first.array[:] = values = np.arange(-256, 256)
    results = graph.execute({"x": first}, {"y": shifted})
    assert shifted.array.tolist() == np.maximum(values, 0).tolist()
    assert results["z"].tolist() == (2 * values).tolist()
    with fails(ErrorCode.GRAPH_ERROR_INVALID_TENSOR, "overlaps"):
        graph.execute({"x": values}, {"y": first, "z": shifted})


def test_plain_and_strided_arrays_as_outputs(context):
    graph, wide = relu_graph(context), np.full((4, 2), 9, np.float32)
    graph.execute({"x": [-1, 1, 2, 3]}, {"y": wide[:, 1]})
    assert wide.tolist() == [[9, 0], [9, 1], [9, 2], [9, 3]]
    for wrong in ({"y": np.zeros(4)}, {"y": np.zeros(5, np.float32)}, {"y": [0] * 4}, {"why": wide[:, 0]}):
        with fails(ErrorCode.GRAPH_ERROR_INVALID_TENSOR):
            graph.execute({"x": np.zeros(4)}, wrong)


def test_rpcmem_buffer_is_what_its_descriptor_maps(context):
    address = rpcmem.rpcmem_alloc(rpcmem.RPCMEM_HEAP_ID_SYSTEM, rpcmem.RPCMEM_DEFAULT_FLAGS, 64)
    memory = context.register_memory(rpcmem.rpcmem_to_fd(address), (64,), np.uint8)
    ctypes.memset(address, 5, 64)
    rpcmem.rpcmem_free(address)
    assert memory.array.sum() == 5 * 64
    with fails(ErrorCode.MEM_ERROR_INVALID_HANDLE):
        rpcmem.rpcmem_free(address)


def test_memory_can_be_allocated_by_a_python_without_memfd_create_and_cannot_be_shrunk(context, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    memory = context.allocate((4,), np.float16)
    assert not os.get_inheritable(memory.fd)
    with pytest.raises(PermissionError):
        os.ftruncate(memory.fd, 1)


def test_rpcmem_comes_from_libcdsprpc_where_it_exists(tmp_path):
    compiler.build(tmp_path / "libcdsprpc.so", "-shared", Path(__file__).parent / "data/cdsprpc.c")
    script = """
import os, qnnkit
with qnnkit.open_backend("cpu") as backend:
    memory = backend.create_context().allocate((3,), "float32")
    memory.array[:] = 1
    print(os.readlink(f"/proc/self/fd/{memory.fd}"), flush=True)
"""
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    lines = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).splitlines()
    assert lines == ["/memfd:heap 25, flags 1, size 12 (deleted)", "freed 1.0"]
