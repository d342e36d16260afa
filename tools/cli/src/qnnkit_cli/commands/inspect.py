"""`qnnkit inspect`: a model's or a context binary's inputs, outputs and nodes, as a backend prepared them."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from dataclasses import asdict
from typing import Any

from qnnkit import Description, ErrorCode, NodeInfo, QnnError, TensorType
from qnnkit.extend import Command, files, overwrites
from qnnkit.tooling import (
    Style,
    add_json_flag,
    counted,
    print_json,
    print_table,
    printable,
    styled,
    to_json,
    usage_error,
)
from qnnkit_cli.binaries import identify, print_compatibility, print_package_use
from qnnkit_cli.op_xml import datatype_name
from qnnkit_cli.opening import Opened, add_model_flags, model_paths, open_graphs
from qnnkit_cli.overview import SUMMARIES
from qnnkit_cli.rule_traces import add_trace_flags, run_trace, wants_trace

_EXAMPLES = """\
examples:
  qnnkit inspect model.onnx
  qnnkit inspect model.onnx --nodes --shape input_ids=1,128
  qnnkit inspect model.onnx --op_packages ReluFp16 --trace --rule SpecialiseClamp
  qnnkit inspect model.bin
  qnnkit inspect app.onnx --soc SM8650 --runtime 2.51
  qnnkit inspect --context_binary model.qnnctx --json_file info.json

exit status: 0 fine, 1 the binary will not load there, 2 bad usage or input, 3 the backend failed"""


def _add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    add_model_flags(parser)
    parser.add_argument("--nodes", action="store_true", help="list every node and step")
    parser.add_argument("--json_file", metavar="FILE", help="also write qnn-context-binary-utility's JSON")
    summary = "with --soc, say whether a binary loads with this release of Qualcomm's libraries, such as 2.51"
    parser.add_argument("--runtime", metavar="VERSION", help=summary)
    add_trace_flags(parser)
    add_json_flag(parser)


def _run(arguments: Namespace) -> int:
    if wants_trace(arguments):
        return run_trace(arguments)
    overwrites.will_write(arguments.json_file)
    paths = model_paths(arguments)
    size = sum(path.stat().st_size for path in paths)
    binaries, devices = [identify(path) for path in paths], []
    if all(binaries):  # These need neither their op packages nor their backend's name.
        reports, edges = [], []
        for held in filter(None, binaries):
            reports += [_stored_report(name, graph, held) for name, graph in held["graphs"].items()]
            edges += [(name, graph["inputs"], graph["outputs"]) for name, graph in held["graphs"].items()]
            devices += _compatibilities(held, arguments)
    elif arguments.runtime:
        summary = "--runtime is for a context binary or an EPContext model, read with Qualcomm's library."
        raise usage_error(summary, "compile the model with --soc first, and inspect that file.")
    else:
        with open_graphs(arguments, arguments.backend) as graphs:
            reports = [_report(graph) for graph in graphs]
            edges = [(each.name, each.graph.inputs, each.graph.outputs) for each in graphs if arguments.json_file]
    if arguments.json_file:
        described = to_json(_vendor_report(edges, size))
        with files.replacing(arguments.json_file) as file:
            file.write(f"{described}\n".encode())
    if arguments.json:
        print_json({"bytes": size, "graphs": reports, "devices": devices})
    else:
        for report in reports:
            _print(report, every_node=arguments.nodes)
        for held in filter(None, binaries):
            if cpu_nodes := held.get("cpu_nodes"):
                print(f"\n{counted(len(cpu_nodes), 'node')} on the CPU")
                print_table(["node", "op"], list(cpu_nodes.items()))
        for device in devices:
            print_compatibility(device)
    return int(any(device["loads"] == "no" for device in devices))


def _compatibilities(held: dict[str, Any], arguments: Namespace) -> list[dict[str, Any]]:
    """For each chip that was named, or for the runtime alone."""
    from qnnkit_qualcomm.compatibility import compatibility

    if arguments.soc is None and arguments.runtime is None:
        return []
    found = [
        compatibility(held, soc, arguments.runtime) for soc in (arguments.soc.split(",") if arguments.soc else [None])
    ]
    return [asdict(device) for device in found]


def _stored_report(name: str, graph: dict[str, Any], held: dict[str, Any]) -> dict[str, Any]:
    return {
        "name": name,
        **{key: value for key, value in held.items() if key != "graphs"},
        **(options := graph.get("options", {})),
        "options": options,
        "needs_shapes": False,
        "inputs": [_tensor(*each) for each in graph["inputs"].items()],
        "outputs": [_tensor(*each) for each in graph["outputs"].items()],
        "nodes": [],
        "steps": [_node(NodeInfo(node, kernel, kernel, node)) for node, kernel in graph.get("steps", ())],
    }


def _report(opened: Opened) -> dict[str, Any]:
    try:
        outputs, description = opened.graph.outputs, opened.graph.describe()
    except QnnError as error:
        if error.code != ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE:
            raise
        outputs, description = {}, Description(())
    return {
        "name": opened.name,
        "backend": opened.backend.name,
        "needs_shapes": not outputs,
        "inputs": [_tensor(*each) for each in opened.inputs.items()],
        "outputs": [_tensor(*each) for each in outputs.items()],
        "nodes": [_node(node) for node in description.nodes],
        "steps": [_node(step) for step in description.steps],
        "package_ops": description.package_ops,
        "libraries": description.libraries,
    }


def _tensor(name: str, declared: TensorType) -> dict[str, Any]:
    encoding = declared.quantization
    return {
        "name": name,
        "type": str(declared),
        "dtype": str(declared.dtype),
        "shape": declared.shape,
        "max_shape": declared.max_shape,
        "quantization": encoding and {"scale": encoding.scale, "offset": encoding.offset, "axis": encoding.axis},
    }


def _node(node: NodeInfo) -> dict[str, Any]:
    return {
        "name": node.name,
        "type": node.type,
        "kernel": node.kernel,
        "source": node.source,
        "inputs": [each.name for each in node.inputs],
        "outputs": [{"name": each.name, "type": str(each.type)} for each in node.outputs],
    }


def _print(report: dict[str, Any], *, every_node: bool) -> None:
    print(styled(f"graph '{printable(report['name'])}' on {report['backend']}", Style.HEADING), end="\n\n")
    if "needs" in report:
        print(f"It needs {printable(report['needs'])}.", end="\n\n")
    if options := [f"{name}={value}" for name, value in report.get("options", {}).items() if value is not None]:
        print(f"It was prepared with {', '.join(options)}.", end="\n\n")
    edges = [(kind, each["name"], each["type"]) for kind in ("input", "output") for each in report[f"{kind}s"]]
    print_table(["", "name", "type"], edges)
    if report["needs_shapes"]:
        print("\nIts graph depends on the inputs' sizes, or on a flag's value. To fix the sizes, pass --shape.")
    print_package_use(report)
    for kind in ("node", "step"):
        if not (nodes := report[f"{kind}s"]):
            continue
        print(f"\n{counted(len(nodes), kind)}")
        if every_node:
            rows = [
                (node["source"], node["type"], node["kernel"], ", ".join(output["type"] for output in node["outputs"]))
                for node in nodes
            ]
            print_table(["from", "op", "kernel", "result"], rows)
        else:
            counts = Counter((each["type"], each["kernel"]) for each in nodes)
            print_table(["count", "op", "kernel"], [(count, *key) for key, count in counts.most_common()], {0})


def _vendor_report(graphs: list[tuple[str, Any, Any]], size: int) -> dict[str, Any]:
    """Those of the vendor's keys that say something about the file."""
    described = []
    for name, inputs, outputs in graphs:
        tensors = [_vendor_tensor(number, *each) for number, each in enumerate([*inputs.items(), *outputs.items()], 1)]
        info = {
            "graphName": name,
            "numGraphInputs": len(inputs),
            "graphInputs": tensors[: len(inputs)],
            "numGraphOutputs": len(outputs),
            "graphOutputs": tensors[len(inputs) :],
        }
        described.append({"version": "QNN_SYSTEM_CONTEXT_GRAPH_INFO_VERSION_1", "info": info})
    info = {"contextBlobSize": size, "numGraphs": len(graphs), "graphs": described}
    return {"version": "QNN_SYSTEM_CONTEXT_BINARY_INFO_VERSION_1", "info": info}


def _vendor_tensor(number: int, name: str, declared: TensorType) -> dict[str, Any]:
    quantize: dict[str, Any] = {
        "definition": "QNN_DEFINITION_UNDEFINED",
        "quantizationEncoding": "QNN_QUANTIZATION_ENCODING_UNDEFINED",
    }
    if encoding := declared.quantization:
        pairs = [
            {"scale": scale, "offset": offset} for scale, offset in zip(encoding.scale, encoding.offset, strict=True)
        ]
        quantize["definition"] = "QNN_DEFINITION_DEFINED"
        if encoding.axis is None:
            quantize |= {"quantizationEncoding": "QNN_QUANTIZATION_ENCODING_SCALE_OFFSET", "scaleOffset": pairs[0]}
        else:
            quantize["quantizationEncoding"] = "QNN_QUANTIZATION_ENCODING_AXIS_SCALE_OFFSET"
            quantize["axisScaleOffset"] = {"axis": encoding.axis, "scaleOffsets": pairs}
    info = {
        "id": number,
        "name": name,
        "dataType": datatype_name(declared.dtype),
        "rank": declared.rank,
        "dimensions": declared.max_shape,
        "quantizeParams": quantize,
    }
    return {"version": "QNN_TENSOR_VERSION_1", "info": info}


COMMAND = Command("inspect", SUMMARIES["inspect"], _add_arguments, _run)
