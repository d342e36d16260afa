"""The execute-only libraries, the DSP's library and the runner, as C programs and people with a shell use them."""

import functools

import numpy as np
import pytest

from backends.htp.tests.graphs import execute, finalized
from qnnkit_htp.native import lib

from .artifacts import DEVICES, HEXAGONS, artifact, build_c, run_program, set_up_emulators, target_of
from .models import TOKENS, decibels, endless, transformer_block


@pytest.fixture(scope="module")
def binary(host):
    @functools.cache
    def of(side):
        context = host.create_context()
        clamp, slow = context.create_graph("clamp"), context.create_graph("endless")
        clamp.output("y", clamp.op("ReluFp16::ReluX", clamp.input("x", (4,), dynamic=(True,)), x_val=6.0))
        slow.output("y", endless(slow, slow.input("x", (side, side))))
        clamp.finalize()
        slow.finalize()
        return context.to_bytes()

    return of


@pytest.mark.parametrize(("device", "processor"), [("host", "cpu"), ("android-qemu", "cpu"), ("android-qemu", "dsp")])
def test_an_app_loads_runs_and_stops_graphs(binary, tmp_path, device, processor):
    target, libraries = target_of(device), []
    if processor == "dsp":
        libraries = [build_c(target, "cdsprpc.c", tmp_path / "libcdsprpc.so"), artifact(target, "libqnnkit_skel.so")]
    (tmp_path / "apk").write_bytes(b"PK.." + binary(1024 if device == "host" else 128))
    library, package = artifact(target, f"libqnnkit_{processor}.so"), artifact(target, "librelu_fp16.so")
    client = build_c(target, "client.c", tmp_path / "client")
    result = run_program(device, client, library, package, tmp_path / "apk", libraries=libraries)
    assert result.returncode == 0, result.stderr
    assert ("is shared" in result.stderr) == (processor == "dsp"), "registered memory reaches the DSP uncopied"
    assert library.stat().st_size < 1_000_000


@pytest.mark.parametrize("target", HEXAGONS)
def test_the_dsps_own_library_answers_fastrpcs_calls(binary, tmp_path, target):
    (tmp_path / "model").write_bytes(binary(4))
    libraries = [artifact(target, name) for name in ("libqnnkit_skel.so", "librelu_fp16.so")]
    client = build_c(target, "skel_client.c", tmp_path / "client")
    assert run_program("hexagon-qemu", client, *libraries, tmp_path / "model").returncode == 0


@pytest.fixture(params=["host", *DEVICES])
def runner(request, tmp_path):
    set_up_emulators()
    target = target_of(request.param)

    def run(*arguments):
        return run_program(request.param, artifact(target, "qnnkit-run"), *arguments, cwd=tmp_path)

    run.package = f"ReluFp16={artifact(target, 'librelu_fp16.so')}"
    return run


def test_the_runner_runs_a_saved_graph(runner, host, tmp_path):
    graph = finalized(host, transformer_block, TOKENS, dynamic=True)
    graph.context.save(tmp_path / "model")
    TOKENS[:7].tofile(tmp_path / "x.raw")
    result = runner("model", "x.raw", "--shape", "x0=7,32", "--output_dir", "out", "--threads", "2")
    assert (result.stdout, result.stderr) == ("out/output_0.raw 'y0' float32[7, 32]\n", "")
    actual = np.fromfile(tmp_path / "out/output_0.raw", np.float32).reshape(7, 32)
    assert decibels(actual, execute(graph, TOKENS[:7])[0]) > 55


def test_a_file_cannot_name_a_function_of_a_packages_dependency(runner, binary, tmp_path):
    file = bytearray(binary(4).replace(b"relux_f16", b"abort\0\0\0\0"))
    checked = bytes(file[24 : 40 + 8 * int.from_bytes(file[32:40], "little")])
    file[16:24] = lib.qk_checksum(checked, len(checked)).to_bytes(8, "little")
    (tmp_path / "model").write_bytes(file)
    np.float32([-1, 9]).tofile(tmp_path / "x.raw")
    result = runner("model", "x.raw", "--op_package", runner.package, "--graph", "clamp", "--shape", "x=2")
    assert (result.returncode, "needs the kernel 'abort'" in result.stderr) == (2, True), result.stderr


def test_the_runner_loads_packages_and_explains_mistakes(runner, binary, tmp_path):
    (tmp_path / "model").write_bytes(binary(4))
    (tmp_path / "cut").write_bytes(binary(4)[:-1])
    np.float32([-1, 9]).tofile(tmp_path / "x.raw")
    given = ["model", "x.raw", "--op_package", runner.package]
    assert runner(*given, "--graph", "clamp", "--shape", "x=2").returncode == 0
    assert np.fromfile(tmp_path / "output_0.raw", np.float32).tolist() == [0, 6]
    described = runner("model", "--describe").stdout
    assert "of op package 'ReluFp16'\ngraph 'endless'\n  input 'x' float32[4, 4]\n" in described
    for arguments, words in [
        (["model", "x.raw"], "the op package 'ReluFp16'"),
        (["cut"], "truncated"),
        (["absent"], "cannot read 'absent'"),
        (given, "pass --shape"),
        ([*given, "--shape", "x=3"], "has 8 bytes, and input 'x' takes 12"),
        ([*given, "--shape", "z=2"], "there is no input 'z'"),
        ([*given, "--shape", "x=2,"], "is not a shape"),
        ([*given, "--graph", "other"], "no such graph"),
        ([*given, "--fast", "1"], "no option '--fast'"),
    ]:
        result = runner(*arguments)
        assert (result.returncode, words in result.stderr) == (2, True), result.stderr
