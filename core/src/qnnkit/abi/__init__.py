"""QNN's C interface from Python, call for call, for people who port C code.

    from qnnkit import abi

    qnn = abi.providers(library)[0]
    tensor = abi.new("Qnn_Tensor_t")                       # as QNN_TENSOR_INIT
    tensor.v1.type = abi.QNN_TENSOR_TYPE_APP_WRITE
    code = qnn.tensorCreateGraphTensor(graph, tensor)

`ffi` is cffi's view of the headers in `INCLUDE`, and every `QNN_` constant is an attribute of this module.
"""

from typing import Any

from qnnkit.abi import declarations
from qnnkit.abi.declarations import new
from qnnkit.abi.library import Provider, error_code, providers, system_providers
from qnnkit.native.headers import INCLUDE

__all__ = ["INCLUDE", "Provider", "error_code", "new", "providers", "system_providers"]


def __getattr__(name: str) -> Any:
    if name == "ffi":
        declarations.declare()
        return declarations.ffi
    if name.startswith("QNN_"):
        return getattr(declarations.C, name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
