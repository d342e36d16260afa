"""`qnnkit compile`: write models' context binary, as qnn-context-binary-generator does, or an EPContext model."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qnnkit import Description, open_backend
from qnnkit.extend import Command, listed, overwrites
from qnnkit.probing import RunConfig, Verification
from qnnkit.targets import find_chip
from qnnkit.tooling import (
    Progress,
    add_input_flags,
    add_json_flag,
    counted,
    print_json,
    printable,
    sanitise,
    usage_error,
)
from qnnkit_cli import vendor_flags
from qnnkit_cli.binaries import identify, print_package_use
from qnnkit_cli.opening import add_model_flags, model_paths
from qnnkit_cli.overview import SUMMARIES
from qnnkit_cli.sections import add_graph_flag, split_sections
from qnnkit_cli.taps import Taps

if TYPE_CHECKING:
    from qnnkit_qualcomm.compiling import Compilation
    from qnnkit_qualcomm.compiling.sources import Request

_EXAMPLES = """\
examples:
  qnnkit compile model.onnx -o model.qnnctx
  qnnkit compile model.onnx -o app.onnx --soc SM8650 --shape input_ids=1,128 --inputs samples/
  qnnkit compile model.pt2 -o model.bin --soc SM8650,SM8750 --layout nhwc --option optimization_level=3
  qnnkit compile encoder.onnx decoder.onnx -o both.bin --soc SM8650 --shape batch=1 --constant use_cache_branch=true
  qnnkit compile model.onnx -o model.bin --graph prefill --shape length=128 --graph decode --shape length=1
  qnnkit compile --model model.onnx --binary_file model --output_dir output

exit status: 0 written, 1 the binary gave wrong results, 2 bad usage or input, 3 the backend failed"""

Report = dict[str, Any]


def _add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    add_model_flags(parser, backend=False, several=True)
    add_graph_flag(parser)
    group = parser.add_argument_group("the context binary")
    group.add_argument("--backend", help="qualcomm, for the NPU (the default with a chip); htp; a plugin or a library")
    target = group.add_mutually_exclusive_group(required=True)
    summary = "the file to write; with --soc, a name in .onnx gets an EPContext model for ONNX Runtime"
    target.add_argument("-o", "--output", type=Path, metavar="FILE", help=summary)
    target.add_argument("--binary_file", metavar="NAME", help="write NAME.bin in --output_dir")
    group.add_argument("--output_dir", type=Path, metavar="DIR", help="default with --binary_file: output")
    group.add_argument("--no_verify", action="store_true", help="do not run a binary for the NPU in the emulator first")
    layout = "nhwc: the binary's inputs and outputs are channel-last, and so are the samples"
    add_input_flags(parser, "samples to verify on (made up, if there are none)", layout)
    Taps.add_flags(parser, "--enable_intermediate_outputs")
    add_json_flag(parser)


def _run(arguments: Namespace) -> int:
    from qnnkit_cli.graph_requests import requests_of

    split_sections(arguments)
    has_own_models = any("=" in graph.name for graph in arguments.graphs)
    paths, settings = model_paths(arguments, optional=has_own_models), vendor_flags.read_config(arguments.config_file)
    targets = _targets(arguments, arguments.soc or settings.soc)
    backend = vendor_flags.backend_for(arguments.backend, for_npu=None not in targets)
    config = RunConfig(backend, not arguments.float32, arguments.threads, tuple(arguments.op_packages))
    with open_backend(backend) as opened:
        backend_name = opened.name
    has_samples = any(flags.inputs or flags.input_list for flags in (arguments, *arguments.graphs))
    if has_samples and (backend_name != "qualcomm" or arguments.no_verify):
        summary = "the inputs would not be used: they are for verifying a binary for the NPU."
        raise usage_error(summary, "leave them out, or pass --soc and leave out --no_verify.")
    requests = requests_of(arguments, paths, config)
    names = [paths[0].stem] if len(requests) == 1 and not arguments.graphs else list(requests)
    options = [settings.options(backend, name, len(names)) for name in names]
    if any(own != options[0] for own in options):
        raise usage_error("the configuration gives the graphs different options.", "give them all the same.")
    config = replace(config, options=options[0] | dict(arguments.option))
    relaxed = [config.float16 and settings.relaxed_precision(name, len(names)) for name in names]
    if backend_name == "qualcomm":
        reports = _for_npu(requests, targets, replace(config, float16=all(relaxed)), arguments)
    else:
        overwrites.will_write(*targets.values())
        reports = [_for_backend(requests, relaxed, *target, config, arguments) for target in targets.items()]
    for report in reports:
        _describe_files(report)
    if arguments.json:
        reports = [{key: value for key, value in report.items() if key != "text"} for report in reports]
        print_json(reports[0] if len(reports) == 1 else {"chips": reports})
    else:
        for report in reports:
            _print(report)
    return 0 if reports[0]["file"] else 1


def _targets(arguments: Namespace, soc: str | None) -> dict[str | None, Path]:
    """The file for each chip. Where there are several, each has its chip in its name."""
    if arguments.output:
        target = (arguments.output_dir or Path()) / arguments.output.expanduser()
    else:
        target = (arguments.output_dir or Path("output")) / f"{arguments.binary_file}.bin"
    target = target.expanduser()
    if soc is None:
        return {None: target}
    chips = dict.fromkeys(find_chip(typed) for typed in [*filter(str.strip, soc.split(","))] or [soc])
    if len(chips) > 1 and not target.name:
        raise usage_error(f"cannot write '{target}'.", "name a file.", "it is a folder.")
    return {
        chip.name if chip.hexagon else str(chip.model): (
            target.with_stem(f"{target.stem}_{sanitise(chip.name)}") if len(chips) > 1 else target
        )
        for chip in chips
    }


def _for_npu(
    requests: Mapping[str, "Request"], targets: Mapping[str | None, Path], config: RunConfig, arguments: Namespace
) -> list[Report]:
    """Nothing is written unless every chip's binary is sound."""
    from qnnkit_qualcomm.compiling.compiler import Compiler
    from qnnkit_qualcomm.compiling.verifying import remedy_for

    if arguments.saturate or arguments.device != "host":
        flag = "--saturate" if arguments.saturate else "--device"
        raise usage_error(f"{flag} cannot change a binary for the NPU.", "leave it out, or use backend 'htp'.")
    compilers = [Compiler(requests, target, replace(config, soc=soc)) for soc, target in targets.items()]
    compilations = []
    for compiler in compilers:
        compilations.append(compilation := compiler.compile(verify=not arguments.no_verify))
        if compilation.verification and not compilation.ok:
            failure = f"{compilation}\nnothing was written: {remedy_for(compilation.verification)}"
            return [
                _npu_report(compilation)
                | {"files": [], "text": f"for {compilation.soc}: " * (len(targets) > 1) + failure}
            ]
    for compiler, compilation in zip(compilers, compilations, strict=True):
        compilation.files[0].parent.mkdir(parents=True, exist_ok=True)
        compiler.write(compilation)
    return [_npu_report(compilation) for compilation in compilations]


def _npu_report(compilation: "Compilation") -> Report:
    graphs = {
        name: {"inputs": graph.inputs, "outputs": graph.outputs, "verification": _verdict(graph.verification)}
        for name, graph in compilation.graphs.items()
    }
    report = _report("qualcomm", compilation.soc, graphs, [graph.description for graph in compilation.graphs.values()])
    return report | {
        "files": compilation.files,
        "verification": _verdict(compilation.verification),
        "cpu_nodes": compilation.cpu_nodes,
        "shares_weights": compilation.shares_weights,
        "text": str(compilation),
    }


def _verdict(verification: Verification | None) -> Report | None:
    return None if verification is None else {"ok": verification.ok, **asdict(verification)}


def _for_backend(
    requests: Mapping[str, "Request"],
    relaxed: Iterable[bool],
    soc: str | None,
    target: Path,
    config: RunConfig,
    arguments: Namespace,
) -> Report:
    if target.suffix.lower() == ".onnx":
        summary = f"'{target}' would be an EPContext model, which is for the NPU."
        raise usage_error(summary, "pass --soc with no other --backend, or give the file a name in .qnnctx.")
    with open_backend(config.backend, config.op_packages, threads=config.threads, options=config.options) as backend:
        context = backend.create_context(backend.create_device(arguments.device, soc))
        for (name, request), float16 in zip(requests.items(), relaxed, strict=True):
            with Progress(f"preparing {name}"):
                shapes, saturate = request.shapes, arguments.saturate
                context.import_graph(name, request.model, shapes, relaxed_precision=float16, saturate=saturate)
        target.parent.mkdir(parents=True, exist_ok=True)
        with Progress(f"writing {target.name}"):
            context.save(target)
        graphs = {
            name: {"inputs": list(graph.inputs), "outputs": list(graph.outputs), "verification": None}
            for name, graph in context.graphs.items()
        }
        descriptions = [graph.describe() for graph in context.graphs.values()]
        return _report(backend.name, soc, graphs, descriptions) | {"files": [target]}


def _report(backend: str, soc: str | None, graphs: Mapping[str, Report], descriptions: list[Description]) -> Report:
    """The first graph's keys also stand at the top."""
    workarounds: dict[str, list[str]] = {}
    for description in descriptions:
        for name, nodes in description.workarounds.items():
            workarounds[name] = list(dict.fromkeys([*workarounds.get(name, ()), *nodes]))
    return {
        "backend": backend,
        "soc": soc,
        **next(iter(graphs.values()), {}),
        "graphs": graphs,
        "workarounds": workarounds,
        "float_fallbacks": list(dict.fromkeys(node for found in descriptions for node in found.float_fallbacks)),
        "package_ops": {node: means for found in descriptions for node, means in found.package_ops.items()},
        "libraries": sorted({library for found in descriptions for library in found.libraries}),
    }


def _describe_files(report: Report) -> None:
    first = next(iter(report["files"]), None)
    report |= {"file": first, "bytes": first and first.stat().st_size}
    if first and first.is_file() and (held := identify(first)):
        report |= {"soc": held.get("chip", report["soc"]), "sdk": held.get("sdk"), "needs": held["needs"]}


def _print(report: Report) -> None:
    for path in report["files"]:
        user = "ONNX Runtime's QNN provider" if path.suffix.lower() == ".onnx" else f"the {report['backend']} backend"
        print(f"wrote {path}: {path.stat().st_size:,} bytes, for {user}")
    if len(report["graphs"]) > 1:
        print(printable(f"it holds the graphs {listed(report['graphs'])}"))
    if "needs" in report:
        print(f"it needs {printable(report['needs'])}")
    print_package_use(report)
    for name, nodes in report["workarounds"].items():
        print(f"workaround {name}: {printable(listed(nodes, limit=3))}")
    if nodes := report["float_fallbacks"]:
        print(f"{counted(len(nodes), 'quantized node')} fell back to float16: {printable(', '.join(nodes))}")
    if "text" in report:
        print(report["text"])


COMMAND = Command("compile", SUMMARIES["compile"], _add_arguments, _run)
