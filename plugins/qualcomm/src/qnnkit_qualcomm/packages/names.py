"""What the vendor's library calls a package's kernels. Its binaries store these names, so they must never change."""

import hashlib
import re
from collections.abc import Iterator

from qnnkit import CFunction, Kernel, OpPackage

MOST_INPUTS = 16
MOST_OUTPUTS = 8
FLIP_SIGN = "flip_sign_qk1"
"""The adapter's own op. `qk1` is the version of the packed form."""

_STORED_NAME = re.compile(rb"([A-Za-z_]\w{0,200})::\w{1,300}_qk1")


def is_c_name(name: str) -> bool:
    """Whether a name can be part of a C symbol."""
    return name.isascii() and name.isidentifier()


def vendor_name(package: str) -> str:
    """A package's name as a C identifier, which its library needs."""
    return re.sub(r"\W|^(?=\d)", "_", package, flags=re.ASCII)


def c_kernels(package: OpPackage) -> Iterator[tuple[Kernel, CFunction]]:
    """The kernels that the library can be given."""
    for kernel in package.kernels:
        if isinstance(kernel.implementation, CFunction) and is_c_name(kernel.name):
            yield kernel, kernel.implementation


def packed_name(kernel: Kernel) -> str:
    """The op that calls one kernel. It changes with the kernel's signature: its op, type, inputs and parameters."""
    op = kernel.op
    words = [op.op_type if "op_type" in vars(op) else "", f"{kernel.dtype.value if kernel.dtype else 0}"]
    words += [type(slot).__name__ for slot in op.slots]
    words += [f"{name}:{'f' if param.is_real else 'i'}{param.rank}" for name, param in op.declared_params.items()]
    return f"{kernel.name}_{hashlib.sha256(' '.join(words).encode()).hexdigest()[:8]}_qk1"


def provider_symbol(package: str) -> str:
    """What backendRegisterOpPackage is given. ONNX Runtime finds the package's name by removing the suffix."""
    return f"{vendor_name(package)}InterfaceProvider"


def library_name(package: str) -> str:
    """The file of a package's library, for any target."""
    return f"libQnn{vendor_name(package)}.so"


def packages_in(binary: bytes | memoryview) -> list[str]:
    """By `vendor_name`, the op packages whose kernels a context binary of the vendor's names."""
    # Looking for the suffix first is many times quicker than trying a name at every byte.
    nearby = (binary[max(found.start() - 512, 0) : found.end()] for found in re.finditer(rb"_qk1", binary))
    return sorted({name.decode() for text in nearby for name in _STORED_NAME.findall(text)})
