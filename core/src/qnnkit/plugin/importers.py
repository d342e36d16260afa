"""What a plugin implements to read a model format."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError, listed, usage_error
from qnnkit.ir.dtypes import Array
from qnnkit.ir.program import Program, Tensor
from qnnkit.ir.tensor_type import TensorType
from qnnkit.packages.catalog import Catalog
from qnnkit.plugin.driver import Driver, Executable, Target

if TYPE_CHECKING:
    from qnnkit.plugin.manager import Plugins


class UnknownValueError(QnnError):
    """The values of some inputs decide the graph itself: a shape, an axis or a branch."""

    inputs: Sequence[str] = ()


@dataclass(frozen=True)
class ValueLocation:
    """Where one of a model's tensors lives in a program: it is `tensor` transposed by `perm`."""

    tensor: Tensor
    perm: tuple[int, ...]

    @staticmethod
    def of(tensor: Tensor) -> "ValueLocation":
        """The place of a tensor whose axes were not moved."""
        return ValueLocation(tensor, tuple(range(tensor.rank)))


@dataclass(frozen=True)
class Translation:
    """A model in QNN ops."""

    program: Program
    tensors: Mapping[str, ValueLocation]
    """By the model's own name, each result of a node that the program still computes."""


class SourceModel(ABC):
    """A model that has been read, but not yet turned into QNN ops."""

    inputs: Mapping[str, TensorType]
    """In the model's order. A size that the model leaves open is a symbol."""
    tensor_names: Sequence[str] = ()
    """Its nodes' results, in the order of execution, if `translate` can say where they are."""
    read_files: Mapping[Hashable, str] = MappingProxyType({})
    """The files that it came from, as `overwrites.guarding` gives them, so that nothing is saved over them."""

    @abstractmethod
    def build(self, catalog: Catalog, inputs: Mapping[str, TensorType]) -> Program:
        """The model for inputs of these types, with the model's own names, layouts and types at its edges.

        If it needs the value of a dynamic axis, or a guard fails in a run, the caller asks again with fixed sizes.
        """

    def translate(self, catalog: Catalog, inputs: Mapping[str, TensorType], *, fuse: bool = True) -> Translation:
        """What `build` gives, and where the model's tensors are in it. Without `fuse`, none hides in a fused op."""
        program = self.build(catalog, inputs)
        return Translation(program, {x.name: ValueLocation.of(x) for node in program for x in node.outputs})

    def with_constants(self, values: Mapping[str, Array]) -> "SourceModel":
        """The model with constants in place of some inputs."""
        raise QnnError(
            ErrorCode.COMMON_ERROR_NOT_SUPPORTED,
            f"the value of input {listed(values)} decides this model's graph, and cannot be built into it here.",
            remedy="export the model with a constant in that input's place.",
        )


class CompiledModel(SourceModel):
    """A model that wraps context binaries, so that a backend restores it and has nothing to prepare."""

    binaries: Sequence[memoryview]
    """The context binaries inside it, or in the files that it names."""
    cpu_nodes: Mapping[str, str]
    """The ops of the nodes that no binary holds, by the nodes' names."""

    @abstractmethod
    def restore(self, driver: Driver, target: Target, plugins: "Plugins") -> Executable:
        """The whole model as one graph. `driver` is the backend's own, and not a context's."""

    def build(self, catalog: Catalog, inputs: Mapping[str, TensorType]) -> Program:
        raise usage_error("the model is compiled already.", "pass the model that it was made from.")

    def with_constants(self, values: Mapping[str, Array]) -> SourceModel:
        raise usage_error("a compiled model's inputs cannot become constants.", "fix them when it is compiled.")


class Importer(ABC):
    """A model format."""

    name: str
    """What messages call a file of this format, such as "an ONNX model"."""

    @abstractmethod
    def accepts(self, source: object) -> bool:
        """Whether a source looks like this format. It is a `Path` to a file that exists, or any other object."""

    @abstractmethod
    def read(self, source: object) -> SourceModel:
        """Parse a source that was accepted. The model must not depend on its files afterwards."""

    def read_in_place(self, source: object) -> SourceModel:
        """As `read`, but the model may go on using its files, which the caller will not change."""
        return self.read(source)

    def read_tensor(self, path: Path) -> Array | None:
        """The array in a file, if this format has files of one tensor and this is one."""
        return None
