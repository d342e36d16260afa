"""What a backend plugin implements. The core does the rest: handles, locks and the checking of inputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np

from qnnkit.base.capabilities import Capability
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.ir.dtypes import Array
from qnnkit.ir.opdef import OpDef
from qnnkit.ir.program import Node, Program
from qnnkit.ir.simplify import clean_up
from qnnkit.ir.tensor_type import TensorType
from qnnkit.packages.catalog import Catalog
from qnnkit.passes.decompose import QuantizedInFloat32, decompose_unless
from qnnkit.passes.description import Description
from qnnkit.plugin.options import Option
from qnnkit.rewrite.engine import rewrite
from qnnkit.rewrite.rules import Flag, Rule


@dataclass(frozen=True)
class Target:
    """Where a context's graphs run, and which chip they are prepared for."""

    device: str = "host"
    soc: str | None = None


@dataclass(frozen=True)
class GraphOptions:
    """How one graph is to be prepared."""

    name: str
    target: Target = Target()
    relaxed_precision: bool = True
    saturate: bool = False


class RunControl:
    """The core's line to a run in progress."""

    def __init__(self, *, timed: bool = False) -> None:
        self.attention = np.zeros(1, np.int32)
        """Non-zero asks the run to call `checkpoint` before its next step. It is an array so that C can read it."""
        self.timings: list[tuple[str, str, int, int]] | None = [] if timed else None
        """If a list, the run adds the user's node, the kernel, and the start and end in ns, for each step."""
        self.copied_bytes = 0
        """How much of the callers' inputs and outputs the run had to copy."""

    def checkpoint(self) -> None:
        """Called between steps. It may block while other work runs, or raise to end the run."""
        self.attention[0] = 0


class Executable(ABC):
    """A prepared graph. The core never starts two runs of one at a time."""

    inputs: Mapping[str, TensorType]
    """The inputs' types by name, in the program's order."""
    outputs: Mapping[str, TensorType]
    """The outputs' types, likewise."""

    @abstractmethod
    def run(
        self, inputs: Sequence[Array], outputs: Mapping[str, Array], control: RunControl | None
    ) -> dict[str, Array]:
        """Compute the outputs, in order, leaving out any that an early end kept from being produced.

        `inputs` are in order, C-contiguous, aligned, and of the right types and shapes. `outputs` holds such arrays
        that the caller would like written in place; a result that is not in its array is copied there by the core.
        """

    @abstractmethod
    def describe(self) -> Description:
        """The graph as it runs."""

    def close(self) -> None:  # noqa: B027
        """Release what the graph holds."""


class Driver(ABC):
    """A backend's implementation. One is made for each `open_backend`."""

    name: ClassVar[str]
    """What `open_backend` knows it by."""
    summary: ClassVar[str] = ""
    """One line for `qnnkit backends`."""
    capabilities: frozenset[Capability] = frozenset()
    """Those that the backend itself provides. The core adds priority, queues, shared memory and profiles."""
    polls_attention: ClassVar[bool] = False
    """Whether its runs heed `RunControl.attention`. If so, the core adds pre-emption and signals."""
    devices: ClassVar[tuple[str, ...]] = ("host",)
    """The names that `create_device` accepts."""
    declared_options: ClassVar[tuple[Option, ...]] = ()
    """What users may set with `options=`."""
    option_values: Mapping[str, Any] = MappingProxyType({})
    """Each declared option's checked value, or its default. The core sets this just after `__init__`."""

    def __init__(self, catalog: Catalog, threads: int | None) -> None:
        self.catalog = catalog
        self.threads = threads
        """How many threads the user allows; `None` leaves it to the backend."""

    def for_context(self, target: Target) -> "Driver":
        """The driver that serves one context, and is closed with it. Most keep nothing for a context: they are it."""
        return self

    def validate(self, node: Node) -> None:  # noqa: B027
        """Raise `QnnError` if a node that fits its declaration cannot run on this backend."""

    @abstractmethod
    def prepare(self, program: Program, options: GraphOptions) -> Executable:
        """Make a program ready to run. The program is the driver's to rewrite."""

    def simplify(self, program: Program) -> None:
        """For `prepare`: fold constants, merge repeated nodes and drop dead ones."""
        clean_up(program, self.catalog.evaluate)

    def apply_rules(self, program: Program, rules: Iterable[type[Rule]], options: GraphOptions) -> None:
        """For `prepare`: rewrite a program, and simplify it after each pass."""
        flags = [Flag.RELAXED_PRECISION] if options.relaxed_precision else []
        rewrite(program, rules, self.catalog, flags, self.simplify)

    def decompose(self, program: Program, supported: Callable[[Node], bool]) -> None:
        """For `prepare`: decompose the nodes that are not `supported`, and refuse by name one that cannot be.

        A node on fixed-point tensors becomes Dequantize, the op and Quantize; another becomes its decomposition.
        """

        class Dequantizing(QuantizedInFloat32):
            def constraint(self, node: OpDef) -> bool:
                return super().constraint(node) and not supported(node)

        rewrite(program, [Dequantizing], self.catalog)
        decompose_unless(program, self.catalog, supported, self.name)

    def save(self, graphs: Mapping[str, Executable]) -> Sequence[bytes | memoryview]:
        """A context binary of these graphs, in pieces so that weights need not be copied."""
        raise self._has_no_binaries()

    def restore(self, binary: memoryview, target: Target) -> dict[str, Executable]:
        """The graphs of a context binary. They may go on reading it."""
        raise self._has_no_binaries()

    def close(self) -> None:  # noqa: B027
        """Release what the backend holds."""

    def _has_no_binaries(self) -> QnnError:
        return QnnError(
            ErrorCode.COMMON_ERROR_NOT_SUPPORTED,
            f"backend '{self.name}' has no context binaries.",
            remedy="use a backend that has, such as 'htp'.",
        )
