"""`qnnkit compile`: write a model's context binary, as qnn-context-binary-generator does."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from qnnkit import Model
from qnnkit.extend import Command, files, listed, overwrites
from qnnkit.probing import Verification
from qnnkit.tooling import (
    Progress,
    add_input_flags,
    add_json_flag,
    counted,
    file_format,
    given_inputs,
    given_shapes,
    print_json,
    printable,
    usage_error,
)
from qnnkit_cli.binaries import identify, print_package_use
from qnnkit_cli.opening import Opened, add_model_flags, only_graph, open_graphs
from qnnkit_cli.overview import SUMMARIES
from qnnkit_cli.taps import Taps

_EXAMPLES = """\
examples:
  qnnkit compile model.onnx -o model.qnnctx
  qnnkit compile model.onnx -o model.bin --soc SM8650 --shape input_ids=1,128 --inputs samples/
  qnnkit compile model.onnx -o model.bin --soc QCS6490 --option optimization_level=3
  qnnkit compile --model model.onnx --binary_file model --output_dir output

exit status: 0 written, 1 the binary gave wrong results, 2 bad usage or input, 3 the backend failed"""


def _add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    add_model_flags(parser, backend=False)
    group = parser.add_argument_group("the context binary")
    group.add_argument("--backend", help="qualcomm, for the NPU (the default with a chip); htp; a plugin or a library")
    target = group.add_mutually_exclusive_group(required=True)
    target.add_argument("-o", "--output", type=Path, metavar="FILE", help="the file to write")
    target.add_argument("--binary_file", metavar="NAME", help="write NAME.bin in --output_dir")
    group.add_argument("--output_dir", type=Path, metavar="DIR", help="default with --binary_file: output")
    group.add_argument("--no_verify", action="store_true", help="do not run a binary for the NPU in the emulator first")
    add_input_flags(parser, "samples to verify on (made up, if there are none)")
    Taps.add_flags(parser, "--enable_intermediate_outputs")
    add_json_flag(parser)


def _run(arguments: Namespace) -> int:
    if arguments.output:
        target = (arguments.output_dir or Path()) / arguments.output.expanduser()
    else:
        target = (arguments.output_dir or Path("output")) / f"{arguments.binary_file}.bin"
    target = target.expanduser()
    overwrites.will_write(target)
    with open_graphs(arguments, arguments.backend, Taps.requested(arguments), to_ship=True) as graphs:
        opened = only_graph(graphs, "compile")
        if not isinstance(model := opened.holder, Model):
            raise usage_error("the model is a context binary already.", "pass the ONNX file that it was made from.")
        verifies = opened.backend.name == "qualcomm" and not arguments.no_verify
        if given_inputs(arguments) is not None and not verifies:
            summary = "the inputs would not be used: they are for verifying a binary for the NPU."
            raise usage_error(summary, "leave them out, or pass --soc and leave out --no_verify.")
        report: dict[str, Any] = {
            "file": None,
            "bytes": None,
            "backend": opened.backend.name,
            "soc": model.graph.context.device.target.soc,
            "inputs": list(model.graph.inputs),
            "outputs": list(model.graph.outputs),
            "verification": None,
        }
        description = model.graph.describe()
        report |= {"workarounds": description.workarounds, "float_fallbacks": description.float_fallbacks}
        report |= {"package_ops": description.package_ops, "libraries": description.libraries}
        verification = None
        if verifies:
            binary = model.to_bytes()
            model.close()
            verification = _verified(binary, opened, arguments)
            report["verification"] = {"ok": verification.ok, **asdict(verification)}
            if verification.ok:
                target.parent.mkdir(parents=True, exist_ok=True)
                with files.replacing(target) as file:
                    file.write(binary)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            with Progress(f"writing {target.name}"):
                model.save(target)
    if written := not verification or verification.ok:
        report |= {"file": target, "bytes": target.stat().st_size}
        if target.is_file() and (held := identify(target)):
            report |= {"soc": held.get("chip", report["soc"]), "sdk": held.get("sdk"), "needs": held["needs"]}
    if arguments.json:
        print_json(report)
    else:
        _print(report, verification)
    return 0 if written else 1


def _verified(binary: bytes, opened: Opened, arguments: Namespace) -> Verification:
    from qnnkit_qualcomm.compiling import verify_binary

    return verify_binary(
        binary,
        opened.source,
        given_inputs(arguments),
        shapes=given_shapes(arguments, opened.inputs),
        options=opened.backend.driver.option_values,
        op_packages=arguments.op_packages,
        backend=opened.backend.driver.provider.library,  # type: ignore[attr-defined]
        file_format=file_format(arguments),
        threads=arguments.threads,
    )


def _print(report: dict[str, Any], verification: Verification | None) -> None:
    if report["file"]:
        print(f"wrote {report['file']}: {report['bytes']:,} bytes, for the {report['backend']} backend")
    if "needs" in report:
        print(f"it needs {printable(report['needs'])}")
    print_package_use(report)
    for name, nodes in report["workarounds"].items():
        print(f"workaround {name}: {printable(listed(nodes, limit=3))}")
    if nodes := report["float_fallbacks"]:
        print(f"{counted(len(nodes), 'quantized node')} fell back to float16: {printable(', '.join(nodes))}")
    if verification:
        print(verification)
    elif report["backend"] == "qualcomm":
        print("it was not verified")
    if verification and not verification.ok:
        from qnnkit_qualcomm.compiling import remedy_for

        print(f"nothing was written: {remedy_for(verification)}")


COMMAND = Command("compile", SUMMARIES["compile"], _add_arguments, _run)
