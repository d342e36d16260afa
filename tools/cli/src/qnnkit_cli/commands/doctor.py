"""`qnnkit doctor`: check the set-up by using each part of it, and say how to fix what is missing."""

import functools
import platform
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from qnnkit import ErrorCode, Plugins, QnnError, open_backend
from qnnkit.extend import Command
from qnnkit.tooling import Progress, Style, add_json_flag, print_json, styled
from qnnkit_cli.app import BACKEND_FAILED
from qnnkit_cli.overview import SUMMARIES

_REINSTALL = "reinstall qnnkit."


@dataclass(frozen=True)
class _Check:
    name: str
    probe: Callable[[], str]
    """Says what it found, or raises."""
    optional_for: str = ""
    """What it is needed for, if qnnkit works without it."""


def _add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = (
        "examples:\n  qnnkit doctor\n  qnnkit doctor --json\n\nexit status: 3 if a part that is needed fails"
    )
    add_json_flag(parser)


def _run(arguments: Namespace) -> int:
    checks, findings = list(_checks()), []
    with Progress("checking", len(checks)) as bar:
        for check in checks:
            findings.append(_finding(check))
            bar.advance()
    healthy = all(each["status"] != "failed" for each in findings)
    if arguments.json:
        print_json({"ok": healthy, "checks": findings})
    else:
        _print(findings)
    return 0 if healthy else BACKEND_FAILED


def _checks() -> Iterator[_Check]:
    plugins = Plugins.installed()
    yield _Check("versions", _versions)
    yield _Check("processor", _processor)
    yield _Check("plugins", functools.partial(_plugins, plugins))
    yield _Check("shared memory", _shared_memory, "`context.allocate`")
    yield _Check("C compiler", _compiler, "op packages with C kernels")
    yield _Check("Qualcomm's library", _vendor_library, "backend 'qualcomm'")
    for driver in plugins.backends:
        for device in driver.devices:
            optional = device != "host" or driver.name not in ("cpu", "htp")
            purpose = f"--backend {driver.name}" if device == "host" else f"--device {device}"
            probe = functools.partial(_rectifies, driver.name, device)
            yield _Check(f"{driver.name} on {device}", probe, purpose if optional else "")


def _finding(check: _Check) -> dict[str, Any]:
    status, remedy = "missing" if check.optional_for else "failed", _REINSTALL
    try:
        status, detail, remedy = "ok", check.probe(), ""
    except QnnError as error:
        detail, remedy = f"{error.summary} {error.cause}".strip(), error.remedy or remedy
    except Exception as error:
        detail = repr(error)
    return {
        "name": check.name,
        "status": status,
        "detail": detail,
        "remedy": remedy,
        "only_for": check.optional_for or None,
    }


def _versions() -> str:
    from importlib.metadata import version

    packages = ", ".join(f"{name} {version(name)}" for name in ("qnnkit", "numpy", "cffi", "pluggy", "onnx"))
    return f"Python {platform.python_version()} on {sys.platform}; {packages}"


def _processor() -> str:
    from qnnkit_htp.execution.machine import instruction_sets, usable_cores

    kernels = instruction_sets()
    lack = " (it lacks AVX2 with F16C, or NEON, so htp is slow)" if len(kernels) == 1 else ""
    return f"{platform.machine()}, {usable_cores()} usable cores; kernels: {', '.join(kernels)}{lack}"


def _plugins(plugins: Plugins) -> str:
    offers = {"backends": plugins.backends, "op packages": plugins.op_packages, "formats": plugins.importers}
    if plugins.failures:
        raise QnnError(ErrorCode.COMMON_ERROR_GENERAL, plugins.describe_failures(), remedy="reinstall or uninstall it.")
    return "; ".join(f"{kind}: {', '.join(each.name for each in offered)}" for kind, offered in offers.items())  # type: ignore[attr-defined]


def _shared_memory() -> str:
    from qnnkit import rpcmem

    rpcmem.rpcmem_free(rpcmem.rpcmem_alloc(rpcmem.RPCMEM_HEAP_ID_SYSTEM, rpcmem.RPCMEM_DEFAULT_FLAGS, 1))
    return "memfd" if rpcmem.vendor_library() is None else "libcdsprpc.so"


def _compiler() -> str:
    import subprocess

    from qnnkit.native.cc import find_compiler

    program = find_compiler()
    return f"zig {subprocess.check_output([program, 'version'], text=True, timeout=60).strip()} at {program}"


def _vendor_library() -> str:
    from qnnkit.abi import ffi
    from qnnkit.abi.client import backend_provider
    from qnnkit_qualcomm.locate import find_library

    provider, build = backend_provider(find_library()), ffi.new("const char **")
    provider.call("backendGetBuildId", build)
    return (
        f"build {ffi.string(build[0]).decode()}, API {'.'.join(map(str, provider.api_version))} at {provider.library}"
    )


def _rectifies(name: str, device: str) -> str:
    with open_backend(name) as backend:
        graph = backend.create_context(backend.create_device(device)).create_graph("doctor")
        graph.output("y", graph.op("Relu", graph.input("x", (1, 2))))
        graph.finalize()
        result = graph.execute({"x": [[-1.0, 2.0]]})["y"]
    if not np.allclose(result, [[0, 2]]):
        raise QnnError(ErrorCode.COMMON_ERROR_GENERAL, f"Relu of [-1, 2] gave {result.ravel().tolist()}.")
    return "it ran a graph"


def _print(findings: list[dict[str, Any]]) -> None:
    styles = {"ok": Style.GOOD, "missing": Style.NOTICE, "failed": Style.BAD}
    width = max(len(each["name"]) for each in findings) + 2
    for finding in findings:
        status = styled(finding["status"].ljust(9), styles[finding["status"]])
        print(f"{status}{finding['name']:{width}}{finding['detail']}")
        if finding["status"] != "ok":
            scope = f"needed only for {finding['only_for']}; " if finding["only_for"] else ""
            print(f"{'':{9 + width}}{scope}to fix it, {finding['remedy']}")


COMMAND = Command("doctor", SUMMARIES["doctor"], _add_arguments, _run)
