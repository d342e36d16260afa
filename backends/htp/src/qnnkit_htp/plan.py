"""A prepared graph as plain data: all that is needed to run it, here or on another machine."""

from collections.abc import Mapping
from dataclasses import dataclass

from qnnkit import TensorType
from qnnkit.dtypes import Array
from qnnkit_htp.package_kernels import PackageKernel


@dataclass(frozen=True)
class Plan:
    """The words that runtime/plan.c reads, what they refer to by number, and the names that messages need."""

    inputs: Mapping[str, TensorType]
    outputs: Mapping[str, TensorType]
    words: Array
    constants: tuple[Array, ...]
    kernels: tuple[str | PackageKernel, ...]
    steps: tuple[tuple[str, str], ...]
    """For each step, the user's node and the kernel's name."""
    guards: tuple[str, ...]
    """For each guard, what it means when it fails."""
