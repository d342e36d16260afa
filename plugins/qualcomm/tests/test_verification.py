"""`compile` and `check` on the graph that ships. Faults are planted, since the library's own get workarounds."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from qnnkit import FLOATS, Input, Kernel, OpDef, OpPackage, Pass, Rule, op, rule
from qnnkit_accuracy import check
from qnnkit_cli import main
from qnnkit_qualcomm import VerificationError, compile_model, verify_binary
from qnnkit_qualcomm.locate import find_library
from qnnkit_qualcomm.workarounds.table import WORKAROUNDS, Stage, Workaround

pytest.importorskip("onnxruntime_qnn")

RANDOM = np.random.default_rng(0)
X = {"x": RANDOM.standard_normal((4, 16), np.float32)}


def parse(body, outputs="float[4,16] y", inputs="float[4,16] x", **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g ({inputs}) => ({outputs}) {{{body}}}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(a), name) for name, a in weights.items())
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def qdq(result, x, encoding="s, z"):
    return f" {result}q = QuantizeLinear({x}, {encoding}) {result} = DequantizeLinear({result}q, {encoding}) "


FLOAT = parse("a = Relu(x) b = Sigmoid(x) c = Abs(a) bad = Neg(c) d = Add(bad, b) y = Tanh(d)")
QUANTIZED = parse(
    f"{qdq('a', 'x')} b = Add(a, a) {qdq('c', 'b')} bad = Neg(c) {qdq('d', 'bad')} e = Add(d, a) {qdq('y', 'e')}",
    s=np.float32(0.06),
    z=np.uint8(128),
)
WIDE_PRODUCT = parse(
    f"{qdq('a', 'x')} {qdq('b', 'w')} product = MatMul(a, b) {qdq('y', 'product')}",
    inputs="float[4,16] x, float[16,16] w",
    s=np.float32(0.001),
    z=np.uint16(32768),
)
NON_ZERO = parse("found = NonZero(x)", "int64[2,n] found")


@rule(Pass.GRAPH_CLEANUP)
class NegDoesNothing(Rule):
    def match(self, g, x):
        return g.ElementWiseNeg(x)

    def replace(self, g, x):
        return x


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def faulty(monkeypatch):
    monkeypatch.setitem(WORKAROUNDS, "faulty", Workaround("faulty", "", "", Stage.SOURCE, NegDoesNothing))


@pytest.fixture
def compiled(capsys):
    def run(model, *flags):
        onnx.save(model, "m.onnx")
        status = main(["compile", "m.onnx", "-o", "m.bin", "--json", *flags])
        return status, json.loads(capsys.readouterr().out or "null")

    return run


@pytest.mark.parametrize("model", [FLOAT, QUANTIZED], ids=["float", "quantized"])
def test_a_sound_binary_is_verified_and_written(compiled, model):
    status, report = compiled(model, "--soc", "SM8650")
    assert (status, report["backend"], report["bytes"]) == (0, "qualcomm", Path("m.bin").stat().st_size)
    assert report["verification"]["made_up"] and report["verification"]["outputs"]["y"]["status"] == "agrees"
    assert "verified 1 of 1 output against float32, on 1 sample" in str(verify_binary("m.bin", model, X))


@pytest.mark.parametrize("model", [FLOAT, QUANTIZED], ids=["float", "quantized"])
def test_a_wrong_binary_is_not_written_and_its_node_is_named(compiled, faulty, model):
    Path("m.bin").write_text("earlier")
    status, report = compiled(model, "--soc", "SM8650")
    assert (status, report["file"], report["verification"]["divergence"]["node"]) == (1, None, "bad")
    with pytest.raises(VerificationError, match="node 'bad'"):
        compile_model(model, "m.bin", X)
    assert Path("m.bin").read_text() == "earlier"
    assert [(found.kind, found.node) for found in check(model, X, backend="qualcomm").findings[:1]] == [
        ("divergence", "bad")
    ]
    assert compiled(model, "--soc", "SM8650", "--no_verify")[0] == 0 and Path("m.bin").stat().st_size > 1000


@pytest.mark.parametrize(
    ("model", "inputs", "reason"),
    [
        (parse("e = Mul(x, k) s = Mul(e, e) y = Sqrt(s)", k=np.float32(3000)), None, "infinity"),
        (parse("y = ArgMax<axis=1>(x)", "int64[4,1] y"), {"x": 1 + np.float32(X["x"] / 1e5)}, "ties"),
    ],
    ids=["overflow", "ties"],
)
def test_what_cannot_be_judged_is_inconclusive(model, inputs, reason):
    verdict = compile_model(model, "m.bin", inputs).verification.outputs["y"]
    assert verdict.status == "inconclusive" and reason in verdict.detail


def test_random_numbers_are_inconclusive_on_any_backend():
    report = check(parse("r = RandomUniformLike(x) y = Add(x, r)"), X, backend="cpu")
    assert "'y' is inconclusive there: it depends on random numbers" in " ".join(report.remarks)


def test_an_overflow_on_real_inputs_fails():
    model = parse("big = Mul(x, x) y = Sqrt(big)")
    with pytest.raises(VerificationError, match="(?s)'big'.*infinity.*qnnkit check"):
        compile_model(model, "m.bin", {"x": X["x"] * 1000})


def test_scalars_unread_inputs_and_passed_through_ones_are_matched():
    model = parse(
        "y = Mul(x, k) top = ReduceMax<keepdims=0>(y)", "float top, float[4,16] x", "float[4,16] x, float k, float[n] u"
    )
    verification = compile_model(model, "m.bin", shapes={"u": (2,)}).verification
    assert [verdict.status for verdict in verification.outputs.values()] == ["agrees", "agrees"]


def test_a_chip_chooses_the_npu_unless_a_backend_is_named(compiled):
    chosen = [
        compiled(FLOAT, *flags.split())[1]["backend"]
        for flags in ("", "--soc SM8650 --backend htp", "--backend libQnnHtp.so", "--soc 57 --backend libQnnHtp.so")
    ]
    assert chosen == ["htp", "htp", "htp", "qualcomm"]


def test_a_configuration_gives_the_chip_and_options(compiled, capsys):
    graph = {"graph_names": ["theirs"], "vtcm_mb": 2, "O": 3.0, "hvx_threads": 4}
    Path("c.json").write_text(json.dumps({"graphs": [graph], "devices": [{"soc_model": 69}]}))
    assert compiled(FLOAT, "--config_file", "c.json", "--option", "hvx_threads=2")[1]["soc"] == "SM8750"
    assert main(["inspect", "m.bin", "--json"]) == 0
    (held,) = json.loads(capsys.readouterr().out)["graphs"]
    assert (held["vtcm_mb"], held["optimization_level"], held["hvx_threads"]) == (2, 3, 2)
    assert compiled(FLOAT, "--soc", "SM8650", "--option", "vtcm=2")[0] == 2


@pytest.mark.parametrize("has_library", [True, False])
@pytest.mark.parametrize(
    ("model", "soc", "node", "reason"),
    [
        (WIDE_PRODUCT, "QCS6490", "product", "a second activation of 8 bits"),
        (NON_ZERO, "SM8650", "found", "depends on the data"),
        (FLOAT, "SM8350", "a", "no float16"),
    ],
    ids=["16 by 16 bits", "NonZero", "floats"],
)
def test_check_passes_only_what_compiles(monkeypatch, has_library, model, soc, node, reason):
    if not has_library:
        monkeypatch.setenv("QNN_SDK_ROOT", ".")
    (finding,) = (found for found in check(model, soc=soc).findings if found.kind == "chip")
    assert (finding.severity, finding.node) == ("fault", node) and reason in finding.message
    assert check(WIDE_PRODUCT, soc="SM8650").ok and check(QUANTIZED, soc="QCS6490").ok


def test_check_runs_the_decomposition_that_ships():
    @op("Mine::Twice")
    class Twice(OpDef):
        x = Input(FLOATS)

        def infer(self):
            return self.x.type

        def decompose(self, g):
            return g.ElementWiseMultiply(self.x, 3.0)

    def twice(x, *, out):
        return 2 * x

    package = OpPackage("Mine", ops=[Twice], kernels=[Kernel(Twice, twice)])
    model = parse("y = Mine.Twice(x)")
    model.opset_import.add(domain="Mine", version=1)
    assert check(model, X, op_packages=[package]).ok
    assert check(model, X, op_packages=[package], soc="SM8650").findings[0].kind == "divergence"


def test_it_opens_in_silence_and_after_the_library_was_loaded_as_onnx_runtime_does():
    script = f"""if True:
        import ctypes
        ctypes.CDLL({str(find_library())!r}, ctypes.RTLD_GLOBAL)
        import qnnkit
        qnnkit.open_backend("qualcomm").close()
    """
    subprocess.run([sys.executable, "-c", script], check=True)
    quiet = subprocess.run(
        [sys.executable, "-c", "import qnnkit; qnnkit.open_backend('qualcomm')"], capture_output=True, check=True
    )
    assert quiet.stdout + quiet.stderr == b""
