"""What a C client means by the path and symbol of backendRegisterOpPackage."""

import runpy
from pathlib import Path
from typing import Any

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError, listed
from qnnkit.packages.package import CFunction, OpPackage
from qnnkit.plugin.manager import Plugins


def find_packages(path: str, symbol: str, plugins: Plugins) -> list[OpPackage]:
    """An installed package, by its name or its kernels' library; or what a Python file defines as `symbol`."""
    if path.endswith(".py") and Path(path).is_file():
        return _from_source(path, symbol)
    if found := [package for package in plugins.op_packages if path == package.name or _has_library(package, path)]:
        return found
    raise QnnError(
        ErrorCode.BACKEND_ERROR_OP_PACKAGE_NOT_FOUND,
        f"there is no op package at '{path}'.",
        "qnnkit's packages are declared in Python; one built with Qualcomm's SDK cannot be loaded.",
        f"pass a .py file, or the name of an installed package: {listed(each.name for each in plugins.op_packages)}.",
    )


def _has_library(package: OpPackage, path: str) -> bool:
    functions = (kernel.implementation for kernel in package.kernels)
    libraries = (each.library for each in functions if isinstance(each, CFunction))
    return any(library and Path(library).name == Path(path).name for library in libraries)


def _from_source(path: str, symbol: str) -> list[OpPackage]:
    """The symbol is a package, a list of them, or a function that returns either."""
    try:
        names = runpy.run_path(path, run_name=Path(path).stem)
        found = names.get(symbol)
        found = found() if callable(found) else found
    except Exception as error:
        summary = f"op package '{path}' failed to load."
        raise QnnError(
            ErrorCode.BACKEND_ERROR_OP_PACKAGE_REGISTRATION_FAILED, summary, f"it raised {error!r}."
        ) from None
    packages: list[Any] = list(found) if isinstance(found, list | tuple) else [found]
    if not all(isinstance(package, OpPackage) for package in packages):
        raise QnnError(
            ErrorCode.BACKEND_ERROR_OP_PACKAGE_IF_PROVIDER_NOT_FOUND,
            f"'{path}' defines no op package '{symbol}'.",
            remedy="name an `OpPackage`, or a function that returns some, such as qnnkit_op_packages.",
        )
    return packages
