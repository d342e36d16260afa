"""Which runtime a context binary is for, found without loading it."""

from pathlib import Path
from typing import Any

from qnnkit import QnnError
from qnnkit.extend import CompiledModel, SourceModel, files, listed
from qnnkit.tooling import printable


def identify(source: Path | SourceModel) -> dict[str, Any] | None:
    """The `backend` that loads a binary or an EPContext model, a sentence on what it `needs`, its `graphs`, and more.

    `None` for what is neither qnnkit's binary nor, as far as the installed libraries can say, Qualcomm's.
    """
    from qnnkit_onnx import OnnxImporter

    if isinstance(source, Path):
        if not OnnxImporter().accepts(source):
            return _identify_binary(files.map_file(source))
        source = OnnxImporter().read_in_place(source)
    if not isinstance(source, CompiledModel):
        return None
    binaries = [held for held in map(_identify_binary, source.binaries) if held]
    if len(binaries) < len(source.binaries):
        return None
    graphs = {name: graph for held in binaries for name, graph in held["graphs"].items()}
    return binaries[0] | {"graphs": graphs, "cpu_nodes": source.cpu_nodes}


def _identify_binary(data: memoryview) -> dict[str, Any] | None:
    from qnnkit_htp.binary import reader as ours
    from qnnkit_qualcomm import binaries as vendors
    from qnnkit_qualcomm.packages.names import library_name

    try:
        if ours.is_binary(data):
            held = ours.describe(data)
            packages = "".join(f", and op package {name}" for name in held["op_packages"])
            return {
                "backend": "htp",
                "needs": f"qnnkit's runtime for format {held['format_version']}{packages}",
                **held,
            }
        held = vendors.describe(data)
    except QnnError:
        return None
    chip = " ".join(filter(None, [held["chip"], held["hexagon"] and f"(Hexagon {held['hexagon']})"]))
    needs = f"Qualcomm's runtime from QNN SDK {held['sdk']} or later{chip and f', on {chip}'}"
    needs += "".join(f", and {library_name(name)}" for name in held["op_packages"])
    return {"backend": "qualcomm", "needs": needs, **held}


def print_package_use(report: dict[str, Any]) -> None:
    """Say how a vendor's library computes op packages' nodes, and what a device needs for that."""
    nodes_by_means: dict[str, list[str]] = {}
    for node, means in report.get("package_ops", {}).items():
        nodes_by_means.setdefault(means, []).append(node)
    for means, nodes in nodes_by_means.items():
        by = "its op package's decomposition" if means == "decomposition" else f"the kernel {means}"
        print(printable(f"{listed(nodes, limit=3)}: computed by {by}"))
    if libraries := report.get("libraries"):
        print(f"a device needs {', '.join(libraries)}, from `qnnkit export`")


def print_compatibility(found: dict[str, Any]) -> None:
    """Say whether a binary loads on a device, and what the app must carry."""
    place = " ".join(
        filter(None, [found["chip"] and f"on {found['chip']}", found["runtime"] and f"with SDK {found['runtime']}"])
    )
    verdict = {"yes": "should load", "perhaps": "may load", "no": "will not load"}[found["loads"]]
    print(f"\nIt {verdict} {printable(place)}, by what it records.")
    for mismatch in found["mismatches"]:
        print(f"  {mismatch['reason']}" + (f" (`qnnkit explain {mismatch['code']:d}`)" if mismatch["code"] else ""))
    if found["libraries"]:
        print(f"An Android app must carry {', '.join(found['libraries'])}, all from one SDK release.")
    if found["op_package_libraries"]:
        print(f"It must also register {', '.join(found['op_package_libraries'])}, from `qnnkit export`.")
