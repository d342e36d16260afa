"""`qnnkit demo`: the whole story in seconds, with no download."""

import contextlib
import tempfile
import textwrap
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np

from qnnkit import Array, Backend, Graph, QnnError, load, open_backend
from qnnkit.extend import Command, files
from qnnkit.tooling import Style, print_table, sqnr, styled
from qnnkit_cli.overview import SUMMARIES

_GOOD_DB = 50
_CHIP = "QCS6490"  # It has no float16.
_SAMPLES = 16

# A transformer's block in small. As in T5, the residual stream grows very large, and a norm brings it back.
_BLOCK = """
<ir_version: 8, opset_import: ["" : 17]>
block (float[8, 64] x) => (float[8, 64] y) {
    up = MatMul(x, up_weights)
    relu = Relu(up)
    down = MatMul(relu, down_weights)
    residual = Add(x, down)
    y = LayerNormalization(residual, gamma)
}
"""


def _add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "examples:\n  qnnkit demo\n  qnnkit demo --output_dir demo"
    parser.add_argument("--output_dir", metavar="DIR", help="keep the models, the samples and the report there")


def _run(arguments: Namespace) -> int:
    inputs = {"x": np.random.default_rng(0).standard_normal((8, 64), np.float32)}
    with tempfile.TemporaryDirectory() as scratch:
        results = [_run_in_float16(inputs), _break_and_repair(inputs, Path(scratch))]
        shipped = _quantize_and_compile(Path(scratch))
        if arguments.output_dir is not None:
            _keep(Path(scratch), Path(arguments.output_dir).expanduser())
    print("\nNow try a model of your own:  qnnkit check MODEL.onnx --inputs SAMPLE.npz")
    return 0 if min(results) >= _GOOD_DB and shipped else 1


def _run_in_float16(inputs: dict[str, Array]) -> float:
    _heading("1. Run", "a float32 graph, with two ops from the ReluFp16 package, is rewritten to float16")
    with open_backend("htp", ["ReluFp16"]) as htp, open_backend("cpu", ["ReluFp16"]) as cpu:
        graph = _two_layers(htp)
        rows = [(f"   {node.type}", node.outputs[0].type, node.kernel) for node in graph.describe().nodes]
        print_table(["   op", "result", "kernel"], rows)
        agreement = sqnr(_two_layers(cpu).execute(inputs)["y"], graph.execute(inputs)["y"])
    _say(
        f"Only the casts at its edges are left. In C, on the htp backend, it agrees with float32 to {agreement:.0f} dB."
    )
    return agreement


def _two_layers(backend: Backend) -> Graph:
    first, second = np.random.default_rng(1).standard_normal((2, 64, 64), np.float32) / 4
    graph = backend.create_context().create_graph("demo")
    x = graph.input("x", (8, 64), np.float32)
    hidden = graph.op("ReluFp16::Relu", graph.op("MatMul", x, first))
    graph.output("y", graph.op("ReluFp16::ReluX", graph.op("MatMul", hidden, second), x_val=6.0))
    graph.finalize()
    return graph


def _break_and_repair(inputs: dict[str, Array], folder: Path) -> float:
    from qnnkit_accuracy import check

    broken, repaired = folder / "block.onnx", folder / "repaired.onnx"
    _save_block(broken)
    np.savez(folder / "sample.npz", x=inputs["x"])

    _heading("\n2. Break", "a small ONNX model works in float32, and gives garbage in float16")
    expected = _show("float32 on cpu", broken, "cpu", inputs)
    _show("float16 on htp", broken, "htp", inputs)

    _heading("\n3. Find", "qnnkit check block.onnx --inputs sample.npz")
    report = check(broken, inputs, fix=repaired)
    (folder / "report.html").write_text(report.to_html(), "utf-8")
    for finding in report.findings:
        _say(f"{styled(finding.kind, Style.BAD)} at node '{finding.node}': {finding.message}")
    _say(f"The {sum(layer.status == 'inherited' for layer in report.layers)} nodes after it only inherit the damage.")

    _heading("\n4. Repair", "qnnkit check block.onnx --inputs sample.npz --fix repaired.onnx")
    assert report.repair
    _say("\n".join(report.repair.changes) or report.repair.reason)
    agreement = sqnr(expected, _show("float16 on htp", repaired, "htp", inputs))
    _say(f"It computes the same function, and now agrees with float32 to {styled(f'{agreement:.0f} dB', Style.GOOD)}.")
    return agreement


def _quantize_and_compile(folder: Path) -> bool:
    from qnnkit_qualcomm import compile_model
    from qnnkit_quantize import quantize

    samples, quantized = folder / "samples", folder / "quantized.onnx"
    samples.mkdir()
    for number, x in enumerate(np.random.default_rng(3).standard_normal((_SAMPLES, 8, 64), np.float32)):
        np.savez(samples / f"{number}.npz", x=x)

    _heading("\n5. Quantize", f"qnnkit quantize block.onnx --inputs samples --soc {_CHIP} -o quantized.onnx")
    report = quantize(folder / "block.onnx", samples, quantized, soc=_CHIP)
    agreement = styled(f"{report.sqnr['y']:.0f} dB", Style.GOOD)
    _say(f"{_CHIP} has no float16. With 8-bit weights and 16-bit activations, unseen samples agree to {agreement}.")

    _heading("\n6. Compile", f"qnnkit compile quantized.onnx --inputs sample.npz --soc {_CHIP} -o block.bin")
    try:
        open_backend("qualcomm").close()
    except QnnError:
        _say("Skipped: this step needs Qualcomm's library. `qnnkit doctor` says how to get it.")
        return report.ok
    verification = compile_model(quantized, folder / "block.bin", soc=_CHIP, inputs=folder / "sample.npz")
    _say(f"Qualcomm's library compiled it, and its emulator ran the binary:\n{verification}")
    return report.ok  # A wrong binary would have raised.


def _save_block(path: Path) -> None:
    import onnx
    import onnx.parser

    model = onnx.parser.parse_model(_BLOCK)
    for node in model.graph.node:
        node.name = node.output[0]
    up, down = np.random.default_rng(2).standard_normal((2, 64, 64), np.float32)
    weights = {"up_weights": 16 * up, "down_weights": 64 * down, "gamma": np.ones(64, np.float32)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, path)


def _show(label: str, path: Path, backend: str, inputs: dict[str, Array]) -> Array:
    with load(path, backend) as model:
        y = model.run(inputs)["y"]
    _say(f"{label}: {''.join(f'{value:8.3f}' for value in y.flat[:6])}  ...")
    return y


def _keep(scratch: Path, folder: Path) -> None:
    for path in sorted(filter(Path.is_file, scratch.rglob("*"))):
        copy = folder / path.relative_to(scratch)
        with contextlib.suppress(OSError):  # Writing the file says what is wrong.
            copy.parent.mkdir(parents=True)
        with files.replacing(copy) as file:
            file.write(path.read_bytes())
    _say(f"The models, the samples and report.html are in {folder}.")


def _heading(step: str, text: str) -> None:
    print(f"{styled(step, Style.HEADING)}: {text}")


def _say(text: str) -> None:
    print(textwrap.indent(text, "   "))


COMMAND = Command("demo", SUMMARIES["demo"], _add_arguments, _run)
