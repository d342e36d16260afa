"""C kernels: compiling on first use, and the interface of qnnkit_kernel.h."""

import importlib.util
import platform
from enum import IntEnum

import numpy as np
import pytest

import qnnkit
from qnnkit import CFunction, Cost, Input, Kernel, KernelFlag, OpDef, QnnError, op
from qnnkit.ir.params import Number
from qnnkit.native import cc
from qnnkit_htp.execution.machine import ISA_VARIABLE, instruction_sets

from .samples import Scale, X, finalized, kernels_of, package


def c_text(body):
    return f"""
#include "qnnkit_kernel.h"
QK_EXPORT qk_status run(const qk_call *call) {{
  const float *x = call->inputs[0].data;
  float *y = call->outputs[0].data;
  size_t count = call->inputs[0].count;
  {body}
  return QK_OK;
}}
"""


def each_element(formula):
    return c_text(f"for (size_t i = 0; i < count; i++) y[i] = {formula};")


def graph_of(source, **options):
    return finalized([package(Kernel(Scale, CFunction("run", source=source), **options))])


def test_c_text_is_compiled_once_and_may_use_libm(kernel_cache, monkeypatch):
    source = "#include <math.h>\n" + each_element("expf(x[i]) * call->floats[0]")
    np.testing.assert_allclose(graph_of(source).execute({"x": X})["y"], 2 * np.exp(X), rtol=1e-6)
    assert sorted(path.suffix for path in kernel_cache.iterdir()) == [".o", ".so"]
    monkeypatch.delattr(cc.subprocess, "run")
    assert kernels_of(graph_of(source)) == ["Sample::run"]


def test_a_change_to_a_file_or_its_header_is_compiled_again(tmp_path):
    (folder := tmp_path / "a b; -c").mkdir()
    file, header = folder / "-kernel.c", folder / "value.h"
    for value, formula, expected in [(1, "VALUE", 1), (2, "VALUE", 2), (2, "-VALUE", -2)]:
        header.write_text(f"#define VALUE {value}\n")
        file.write_text('#include "value.h"\n' + each_element(formula))
        assert graph_of(file).execute({"x": X})["y"][0, 0] == expected


def test_a_library_that_exists_is_preferred_to_the_source(tmp_path):
    built = cc.compile_library(each_element("1"), cc.host_target())
    for library, expected in [(built, 1), (tmp_path / "missing.so", 2)]:
        graph = finalized([package(Kernel(Scale, CFunction("run", library, source=each_element("2"))))])
        assert graph.execute({"x": X})["y"][0, 0] == expected


def test_source_is_compiled_for_the_target_given():
    compiled = cc.compile_object(each_element("x[i]"), cc.CTarget("hexagon-unknown-linux-musl"))
    assert compiled.read_bytes()[18] == 164  # ELF's number for Hexagon.


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (each_element("oops"), r"kernel.c:7:.* error: use of undeclared identifier 'oops'"),
        (each_element("1").replace("QK_EXPORT", ""), "(?s)'Sample::run' cannot be loaded.*QK_EXPORT"),
        ("float nowhere(void);" + each_element("nowhere()"), "undefined symbol: nowhere"),
        ("kernels.c", "a file is given as a `Path`"),
    ],
)
def test_faulty_c_gets_the_compilers_or_the_loaders_message(source, message):
    with pytest.raises(QnnError, match=message):
        graph_of(source)


def test_a_missing_file_compiler_or_cache_says_what_to_do(tmp_path, monkeypatch):
    with pytest.raises(QnnError, match="cannot read .*missing.c"):
        graph_of(tmp_path / "missing.c")
    with monkeypatch.context() as patch, pytest.raises(QnnError, match=r"qnnkit\[compiler\]"):
        patch.setattr(importlib.util, "find_spec", lambda name: None)
        graph_of(each_element("1"))
    monkeypatch.setenv("XDG_CACHE_HOME", __file__)
    with pytest.raises(QnnError, match="set XDG_CACHE_HOME"):
        graph_of(each_element("1"))


@pytest.mark.parametrize("status", ["QK_FAILED", "QK_INVALID", "QK_HOST_STEP", "-1"])
def test_a_failing_kernel_is_named_with_its_package_op_and_node(status):
    graph = graph_of("#define QK_HOST_STEP 17\n" + c_text(f"return {status};"))
    with pytest.raises(QnnError, match=r"(?s)node 'mine' \(Sample::Scale\) failed.*'Sample::run'"):
        graph.execute({"x": X})


class Side(IntEnum):
    LEFT = 0
    RIGHT = 7


def test_parameters_arrive_in_their_declared_order():
    @op("Sample::Echo")
    class Echo(OpDef):
        x = Input()
        gain: float = 1
        window: tuple[int, int] = (3, -4)
        absent: int | None = None
        side: Side = Side.RIGHT
        fill: Number = 5
        on: bool = True
        text: str = "A"
        taps: tuple[float, ...] | None = (0.25, 0.75)
        pads: tuple[tuple[int, int], ...] = ((8, 9),)

    body = """for (size_t i = 0; i < call->int_count; i++) *y++ = call->ints[i];
              for (size_t i = 0; i < call->float_count; i++) *y++ = call->floats[i];"""
    sample = package(Kernel(Echo, CFunction("run", source=c_text(body))), ops=[Echo])
    graph = finalized([sample], lambda g, x: g.op(Echo, x, gain=0.5), shape=(16,))
    ints, floats = [3, -4, 0, 7, 1, ord("A"), 0, 1, 2, 1, 8, 9], [0.5, 5, 0.25, 0.75]
    assert graph.execute({"x": np.zeros(16)})["y"].tolist() == ints + floats


def test_a_c_kernel_finds_an_extent_and_ends_a_branch():
    @op("Sample::Positives")
    class Positives(OpDef):
        x = Input()

        def infer(self):
            return self.x.type.with_shape((self.extent(self.x.size),))

    body = """size_t found = 0;
              for (size_t i = 0; i < count; i++) if (x[i] > 0) y[found++] = x[i];
              if (!found) return QK_NOT_PRODUCED;
              *call->extent = found;"""
    sample = package(Kernel(Positives, CFunction("run", source=c_text(body))), ops=[Positives])
    graph = finalized([sample], lambda g, x: g.op("ElementWiseNeg", g.op(Positives, x)))
    assert graph.execute({"x": X})["y"].tolist() == [-1, -2, -3]
    assert graph.execute({"x": X - 9}).terminated_early


def test_resource_hvx_is_chosen_only_with_a_vector_unit(monkeypatch):
    monkeypatch.setenv(ISA_VARIABLE, "portable")
    assert kernels_of(graph_of(each_element("1"), cost=Cost.FREE)) == ["Sample::run"]
    assert kernels_of(graph_of(each_element("1"), cost=Cost.FREE, flags=KernelFlag.RESOURCE_HVX)) == ["Sample::scale"]


@pytest.mark.skipif(platform.machine() != "x86_64" or "avx2" not in instruction_sets(), reason="needs AVX2")
@pytest.mark.parametrize(("flags", "vectorised"), [(KernelFlag.NONE, 0), (KernelFlag.RESOURCE_HVX, 1)])
def test_resource_hvx_compiles_for_the_vector_unit(flags, vectorised, monkeypatch):
    monkeypatch.setenv(ISA_VARIABLE, "avx2")
    source = "#ifndef __AVX2__\n#define __AVX2__ 0\n#endif\n" + each_element("__AVX2__")
    assert graph_of(source, flags=flags).execute({"x": X})["y"][0, 0] == vectorised


def test_a_kernels_encodings_survive_in_a_file_of_version_2(tmp_path):
    with qnnkit.open_backend("htp", ["ReluFp16"]) as backend:
        graph = backend.create_context().create_graph("g")
        x = graph.input("x", (3,), "ufixed8", quantization=qnnkit.Quantization(0.5, -10))
        graph.output("y", graph.op("ReluFp16::ReluX", x, x_val=6, quantization=qnnkit.Quantization(0.25, 0)))
        graph.finalize()
        graph.context.save(path := tmp_path / "fixed.qnnctx")
    assert path.read_bytes()[8] == 2
    with qnnkit.load(path, op_packages=["ReluFp16"]) as model:
        assert model.run({"x": np.uint8([0, 13, 255])})["y"].tolist() == [0, 6, 24]


def test_an_op_that_fixes_its_outputs_encoding_has_a_reference_in_real_numbers():
    @qnnkit.op("Fixed::Squash")
    class Squash(qnnkit.OpDef):
        x = qnnkit.Input("ufixed8")

        def infer(self):
            return self.x.type.with_dtype(qnnkit.DType.UFIXED8, qnnkit.Quantization(1 / 256, 0))

    package = qnnkit.OpPackage("Fixed", [Squash], [qnnkit.reference(Squash)(lambda x: 1 / (1 + np.exp(-x)))])
    for name in ("cpu", "htp"):
        with qnnkit.open_backend(name, [package]) as backend:
            graph = backend.create_context().create_graph("g")
            x = graph.input("x", (2,), "ufixed8", quantization=qnnkit.Quantization(1, -100))
            graph.output("y", graph.op("Fixed::Squash", x))
            graph.finalize()
            assert graph.execute({"x": np.uint8([100, 101])})["y"].tolist() == [128, 187]
