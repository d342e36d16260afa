"""Builds the libraries that Qualcomm's runtime loads as an op package, with nothing of Qualcomm's."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from qnnkit import ErrorCode, KernelFlag, OpPackage, QnnError
from qnnkit.native import cc
from qnnkit_qualcomm.packages.names import c_kernels, library_name
from qnnkit_qualcomm.packages.table import adapter_source

HOST = "x86-64"
_C = Path(__file__).with_name("c")


def targets() -> list[str]:
    """The host, Android and each version of Hexagon."""
    return [HOST, *cc.device_targets()]


def build_library(package: OpPackage, target: str, kernels: Sequence[Path] | None = None) -> Path:
    """A package's whole library for a target. `kernels` are object files, to use instead of its kernels' sources."""
    objects = _compile_kernels(package, target) if kernels is None else kernels
    return _link(package, target, adapter_source(package, linked=True), objects)


def build_adapter(package: OpPackage) -> Path:
    """The adapter alone, for this process, which loads the kernels as `htp` does."""
    return _link(package, HOST, adapter_source(package, linked=False), ())


def _toolchain(target: str, *, vector: bool = False) -> cc.CTarget:
    return cc.host_target(vector=vector) if target == HOST else cc.device_targets()[target]


def _compile_kernels(package: OpPackage, target: str) -> list[Path]:
    uses_vectors: dict[Path | str, bool] = {}
    for kernel, function in c_kernels(package):
        if function.source is None:
            raise QnnError(
                ErrorCode.BACKEND_ERROR_OP_PACKAGE_NOT_FOUND,
                f"op package '{package.name}' cannot be built for Qualcomm's library.",
                f"its kernel '{kernel.name}' has a library and no source.",
                "give the `CFunction` its `source=`, or build with Bazel's `qnnkit_kernels`.",
            )
        uses_vectors[function.source] = uses_vectors.get(function.source) or KernelFlag.RESOURCE_HVX in kernel.flags
    return [cc.compile_object(source, _toolchain(target, vector=vector)) for source, vector in uses_vectors.items()]


def _link(package: OpPackage, target: str, adapter: str, kernels: Sequence[Path]) -> Path:
    toolchain = _toolchain(target)
    # Included as text, so that a change to them is a change to the cached source.
    header, body = ((_C / name).read_text("utf-8") for name in ("qhpi.h", "adapter.inc"))
    adapter = adapter.replace('#include "adapter.inc"', body.replace('#include "qhpi.h"', header))
    functions = " ".join(sorted(set(re.findall(r"\b(qhpi_\w+)\(", header))))
    cflags = ["-Wextra", "-Werror", "-Wno-unused-function", "-fno-strict-aliasing"]
    ldflags = [f"-soname={library_name(package.name)}"]
    if target.startswith("hexagon"):
        imports = {"": f"{toolchain.imports['']} {functions}"}
    else:
        # The library throws through qhpi_init, and keeps pointers into the file after it has unloaded it.
        cflags += ["-fasynchronous-unwind-tables"]
        ldflags += ["--eh-frame-hdr", "-znodelete"]
        imports = {**toolchain.imports, "libQnnHtp.so" if target == HOST else "libQnnHtpPrepare.so": functions}
    compiled = cc.compile_object(adapter, replace(toolchain, cflags=(*toolchain.cflags, *cflags)))
    linker = replace(toolchain, ldflags=(*toolchain.ldflags, *ldflags), imports=imports)
    return cc.link_library([compiled, *kernels], linker, f"op package '{package.name}', for {target},")
