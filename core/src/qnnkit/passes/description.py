"""A graph after the rules, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from qnnkit.ir.program import Node
from qnnkit.ir.tensor_type import TensorType
from qnnkit.rewrite.engine import Firing


@dataclass(frozen=True)
class TensorInfo:
    """A node's input or output, in a `Description`."""

    name: str
    type: TensorType
    constant: bool


@dataclass(frozen=True)
class NodeInfo:
    """A node and the kernel chosen for it."""

    name: str
    type: str
    kernel: str
    source: str
    """The user's name for the node that this one came from."""
    inputs: tuple[TensorInfo, ...] = ()
    outputs: tuple[TensorInfo, ...] = ()
    params: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, node: Node, kernel: str) -> "NodeInfo":
        """For a backend: describe a node without keeping its weights alive."""
        inputs, outputs = (
            tuple(TensorInfo(tensor.name, tensor.type, tensor.data is not None) for tensor in tensors)
            for tensors in (node.operands, node.outputs)
        )
        return cls(node.name, node.op_type, kernel, node.source, inputs, outputs, node.params)


@dataclass(frozen=True)
class Description:
    """What `Graph.describe` returns."""

    nodes: tuple[NodeInfo, ...]
    """The QNN nodes that the rules left."""
    steps: tuple[NodeInfo, ...] = ()
    """What is executed, on a backend that fuses or splits nodes further."""
    firings: tuple[Firing, ...] = ()
    workarounds: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """On a vendor's library: the name of each workaround that was used, and the user's nodes that needed it."""
    float_fallbacks: tuple[str, ...] = ()
    """On a vendor's library: the user's quantized nodes that are computed in floats."""
    package_ops: Mapping[str, str] = field(default_factory=dict)
    """On a vendor's library: the user's nodes that op packages compute, with their kernels or "decomposition"."""
    libraries: tuple[str, ...] = ()
    """On a vendor's library: the op packages' libraries that a device needs, which `qnnkit export` writes."""
