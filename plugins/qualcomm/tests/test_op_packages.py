"""Op packages' C kernels, inside the vendor's library."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx.parser
import pytest

import qnnkit
import qnnkit_relu_fp16
from qnnkit import CFunction, DType, Input, Kernel, OpDef, OpPackage, QnnError, Quantization, TensorType
from qnnkit_cli import main
from qnnkit_pytest import PackageConformance
from qnnkit_qualcomm.packages.names import packages_in, packed_name

from .sample_package import PACKAGE, REPORTER, SOURCE

pytest.importorskip("onnxruntime_qnn")

PREFER = {"prefer_kernels": True}
RNG = np.random.default_rng(0)


class TestSample(PackageConformance):
    package = PACKAGE
    backend = "qualcomm"
    edge_values = False


class TestReluFp16(PackageConformance):
    package = replace(qnnkit_relu_fp16.PACKAGE, rules=())
    backend = "qualcomm"


def finalized(backend, build, **inputs):
    graph = backend.create_context().create_graph("g")
    tensors = [graph.input(name, x.shape, x.dtype) for name, x in inputs.items()]
    graph.output("y", build(graph, *tensors))
    graph.finalize()
    return graph


def run(name, package, build, options=None, **inputs):
    with qnnkit.open_backend(name, [package], options=options) as backend:
        graph = finalized(backend, build, **inputs)
        return graph.execute(inputs)["y"], [(node.type, node.kernel) for node in graph.describe().nodes]


@pytest.mark.parametrize(
    ("op", "params", "low", "high"), [("Relu", {}, 0, np.inf), ("Relu1", {}, -1, 1), ("ReluX", {"x_val": 5.5}, 0, 5.5)]
)
def test_relus_kernels_are_right_for_every_finite_float16(op, params, low, high):
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    x = x[np.isfinite(x)]
    y, nodes = run("qualcomm", "ReluFp16", lambda g, x: g.op(f"ReluFp16::{op}", x, **params), PREFER, x=x)
    assert nodes == [(f"ReluFp16::{op}", f"ReluFp16::{op.lower()}_f16")]
    np.testing.assert_array_equal(y, x.clip(low, high))


def test_a_decomposition_is_kept_unless_kernels_are_preferred():
    def build(g, x):
        return g.op("ReluFp16::ReluX", g.op("Relu", x), x_val=2)

    x = np.float32([-1, 1, 3])
    y, nodes = run("qualcomm", "ReluFp16", build, x=x)
    assert y.tolist() == pytest.approx([0, 1, 2])
    assert not any("::" in kernel for _, kernel in nodes)
    y, nodes = run("qualcomm", "ReluFp16", build, PREFER, x=x)
    assert y.tolist() == pytest.approx([0, 1, 2])
    assert [op for op, _ in nodes] == ["Cast", "Relu", "ReluFp16::ReluX", "Cast"]
    assert [kernel for _, kernel in nodes[1:3]] == ["ReluFp16::relu_f16", "ReluFp16::relux_f16"]


def test_attention_is_not_reported_as_a_packages_op():
    with qnnkit.open_backend("qualcomm") as backend:
        graph = finalized(backend, lambda g, x: g.op(qnnkit.ops.Attention, x, x, x), x=np.ones((1, 2, 3, 4), "f"))
        assert not graph.describe().package_ops


@pytest.mark.parametrize(
    ("flags", "said", "libraries"),
    [([], "decomposition", []), (["--option", "prefer_kernels=true"], "ReluFp16::relux_f16", ["libQnnReluFp16.so"])],
)
def test_compile_and_inspect_say_what_was_used_and_what_a_device_needs(tmp_path, capsys, flags, said, libraries):
    header = '<ir_version: 10, opset_import: ["": 20, "ReluFp16": 1]>'
    text = f"{header} net (float[8] x) => (float[8] y) {{ y = ReluFp16.ReluX<x_val = 1.0>(x) }}"
    onnx.save(onnx.parser.parse_model(text), source := tmp_path / "net.onnx")
    binary = tmp_path / "net.bin"
    command = ["compile", str(source), "--soc", "SM8650", "--op_packages", "ReluFp16", "-o", str(binary), *flags]
    assert main([*command, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (list(report["package_ops"].values()), report["libraries"]) == ([said], libraries)
    assert report["verification"]["ok"]
    assert main(command) == 0
    assert said in capsys.readouterr().out
    assert main(["inspect", str(binary)]) == 0
    assert ("libQnnReluFp16.so" in capsys.readouterr().out) == bool(libraries)


def fixed(g, x, dtype):
    return g.op("Quantize", x, dtype=dtype, quantization=Quantization(0.25, -3 if "s" in dtype else -100))


REPORTS = {
    "defaults": lambda g, x: g.op("Reporter::Report", x),
    "parameters": lambda g, x: g.op("Reporter::Report", x, steps=(1e30, -2), axis=-1, large=-5, flag=False, label=""),
    "an absent input": lambda g, x: g.op("Reporter::Report", x, None, x),
    "a scalar": lambda g, x: g.op("Reporter::Report", g.op("ReduceMax", x, axes=(0, 1))),
    "rank 6": lambda g, x: g.op("Reporter::Report", g.op("Reshape", x, shape=(2, 1, 3, 2, 1, 2))),
    "booleans": lambda g, x: g.op("Reporter::Report", g.op("ElementWiseGreater", x, 0)),
    "constants": lambda g, x: g.op(
        "Reporter::Report",
        x,
        *(g.constant(np.array([[-1.0001, 3e4]]).astype(kind)) for kind in ("f2", "f4", "f8", "i2", "i8", "?")),
        g.constant(np.int8([[-128, 5]]), "sfixed8", quantization=Quantization([0.1, 0.2], [0, 1], axis=1)),
    ),
}


@pytest.mark.parametrize("case", REPORTS)
def test_a_kernel_sees_what_it_sees_on_htp(case):
    x = np.arange(-12, 12, dtype=np.float16).reshape(4, 6)
    on_htp, on_qualcomm = (run(name, REPORTER, REPORTS[case], x=x)[0].tolist() for name in ("htp", "qualcomm"))
    assert on_qualcomm == on_htp
    assert on_htp[-1] == -1 != on_htp[0]


@pytest.mark.parametrize("dtype", [DType.UFIXED8, DType.SFIXED8, DType.UFIXED16, DType.SFIXED16])
def test_and_gets_the_same_stored_integers_and_encodings(dtype):
    x = RNG.integers(*dtype.limits, (2, 1, 3, 1, 500), dtype.numpy, endpoint=True)
    reports = []
    for name in ("htp", "qualcomm"):
        with qnnkit.open_backend(name, [REPORTER]) as backend:
            graph = backend.create_context().create_graph("g")
            stored = graph.input("x", x.shape, dtype, quantization=Quantization(0.25, -3))
            graph.output("y", graph.op("Reporter::Report", stored))
            graph.finalize()
            reports.append(graph.execute({"x": x})["y"].tolist())
    assert reports[0] == reports[1]
    assert reports[0][7:9] == [np.float32(0.25).view(np.int32), -3]


@pytest.mark.parametrize("shape", [(3, 1500, 2048), (2, 3, 2, 700, 1024)])
def test_an_op_that_tiles_takes_tensors_larger_than_the_chips_memory(shape):
    x, gate = (RNG.standard_normal(size, np.float32).astype(np.float16) for size in (shape, shape[-1]))
    (on_htp, _), (tiled, _) = (
        run(name, PACKAGE, lambda g, *inputs: g.op("Sample::SwiGlu", *inputs), x=x, gate=gate)
        for name in ("htp", "qualcomm")
    )
    np.testing.assert_array_equal(tiled, on_htp)


@pytest.mark.parametrize("backend", ["htp", "qualcomm"])
@pytest.mark.parametrize(
    ("op", "params", "kernel"),
    [("Sample::Halve", {}, "Sample::halve"), ("Sample::SwiGlu", {"beta": 2}, "Sample::swiglu")],
)
def test_a_packages_op_between_dequantize_and_quantize(backend, op, params, kernel):
    def build(g, x):
        real = g.op("Dequantize", fixed(g, x, "ufixed8"))
        return g.op("Dequantize", fixed(g, g.op(op, *[real] * (1 + len(params)), **params), "ufixed8"))

    x = np.linspace(-4, 4, 33, dtype=np.float32)
    y, nodes = run(backend, PACKAGE, build, x=x)
    np.testing.assert_allclose(y, run("cpu", PACKAGE, build, x=x)[0], atol=0.25)
    assert (op, kernel) in nodes or (backend, op) == ("htp", "Sample::SwiGlu")


def test_a_failing_kernel_fails_the_run():
    with pytest.raises(QnnError):
        run("qualcomm", REPORTER, lambda g, x: g.op("Reporter::Report", x, gain=-1), x=np.zeros(3, np.float16))


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"infer": lambda self: TensorType((2,), DType.INT64)}, "int64"),
        ({"infer": lambda self: self.x.type.with_shape((self.extent(4),))}, "depends on the data"),
        ({"infer": lambda self: [self.x.type] * 9}, "at most 16 inputs and 8 outputs"),
        ({"stateful": True}, "keeps state"),
    ],
)
def test_what_the_library_cannot_do_is_refused_by_name(members, cause):
    op = qnnkit.op("Refused::Op")(type("Op", (OpDef,), {"x": Input(), **members}))
    package = OpPackage("Refused", [op], kernels=[Kernel(op, CFunction("report", source=SOURCE))])

    def build(g, x):
        made = g.op("Refused::Op", x, name="culprit")
        return made[0] if isinstance(made, tuple) else made

    with pytest.raises(QnnError, match=f"(?s)culprit.*{cause}"):
        run("qualcomm", package, build, x=np.zeros(4, np.float16))


def test_a_package_that_is_rebuilt_in_one_process_is_an_error():
    op = qnnkit.op("Rebuilt::Fill")(type("Fill", (OpDef,), {"x": Input()}))

    def fill(value):
        source = f"""#include "qnnkit_kernel.h"
            QK_EXPORT qk_status fill(const qk_call *call) {{
              return *(int32_t *)call->outputs->data = {value}, QK_OK;
            }}"""
        package = OpPackage("Rebuilt", [op], kernels=[Kernel(op, CFunction("fill", source=source))])
        return run("qualcomm", package, lambda g, x: g.op("Rebuilt::Fill", x), x=np.int32([0]))[0].item()

    assert [fill(1), fill(1)] == [1, 1]
    with pytest.raises(QnnError, match="'Rebuilt' has changed"):
        fill(2)


def test_the_names_that_binaries_store_never_change():
    assert [packed_name(kernel) for kernel in qnnkit_relu_fp16.PACKAGE.kernels[3:6]] == [
        "relu1_f16_58ccd670_qk1",
        "relux_f16_f6b04c32_qk1",
        "relu_fixed_51287f47_qk1",
    ]


def test_a_binary_reloads_in_a_new_process_and_names_its_package(tmp_path):
    path = tmp_path / "relu.bin"
    with qnnkit.open_backend("qualcomm", ["ReluFp16"], options=PREFER) as backend:
        graph = finalized(backend, lambda g, x: g.op("ReluFp16::ReluX", x, x_val=2), x=np.zeros(3, np.float32))
        graph.context.save(path)
    assert packages_in(path.read_bytes()) == ["ReluFp16"]
    with pytest.raises(QnnError, match='op_packages=\\["ReluFp16"\\]'):
        qnnkit.load(path, backend="qualcomm")
    code = f"""if True:
        import numpy, qnnkit
        for _ in range(2):  # The library forgets some of a package when its last backend is freed.
            with qnnkit.load({str(path)!r}, "qualcomm", op_packages=["ReluFp16"]) as model:
                assert numpy.allclose(model.run({{"x": [-1, 1, 3]}})["y"], [0, 1, 2])"""
    subprocess.run([sys.executable, "-c", code], check=True)
