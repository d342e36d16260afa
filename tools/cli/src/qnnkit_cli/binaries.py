"""Which runtime a context binary is for, found without loading it."""

from pathlib import Path
from typing import Any

from qnnkit import QnnError
from qnnkit.extend import files, listed
from qnnkit.tooling import printable


def identify(path: Path) -> dict[str, Any] | None:
    """The `backend` that loads a file, a sentence on what it `needs`, its `graphs`, and what else its format tells.

    `None` for what is neither qnnkit's binary nor, as far as the installed libraries can say, Qualcomm's.
    """
    from qnnkit_htp.binary import reader as ours
    from qnnkit_qualcomm import binaries as vendors
    from qnnkit_qualcomm.packages.names import library_name

    data = files.map_file(path)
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
