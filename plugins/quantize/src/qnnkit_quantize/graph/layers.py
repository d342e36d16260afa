"""A prepared model as layers: the nodes that compute on floats, and what each of their inputs is to them."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from qnnkit.targets import QuantizationRules
from qnnkit_accuracy.api import attribute, find_masks
from qnnkit_onnx.api import OnnxNode
from qnnkit_quantize.graph.affine import output_axis
from qnnkit_quantize.graph.outline import Outline

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_NORMS = ("GroupNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization")
_DATA_INPUTS = {"Clip": 1, "Dropout": 1, "Pad": 1, "Resize": 1, "Upsample": 1, "NonMaxSuppression": 2, "CastLike": 1}
"""How many of an op's first inputs are data. QNN takes the others as parameters."""
_NOT_ON_VALUES = ("Shape", "Size", "Range", "OneHot", "EyeLike", "RandomNormalLike", "RandomUniformLike")


class Role(Enum):
    """What an input is to its node."""

    DATA = auto()
    """It has the layer's activation width, even if it is constant."""
    WEIGHTS = auto()
    """Constant, with a scale for each output channel."""
    SECOND = auto()
    """Any other second input of a product or a norm, such as attention's keys or a gamma."""
    BIAS = auto()


@dataclass(frozen=True, eq=False)
class Layer:
    """A node, with the Relu or Clip behind it that its output's encoding can stand for."""

    node: OnnxNode
    roles: dict[int, Role]
    """For each of its float inputs, by position."""
    results: tuple[str, ...]
    """Its float outputs."""
    moves: bool
    """Its results keep the encoding of its first input."""
    weight_axis: int | None
    multiply_adds: int

    @property
    def name(self) -> str:
        return self.node.name

    def operands(self, *roles: Role) -> Iterator[tuple[int, str]]:
        """The position and name of its inputs in these roles."""
        return ((position, self.node.inputs[position]) for position, role in self.roles.items() if role in roles)


class Network:
    """The layers of an outline, in order."""

    def __init__(self, outline: Outline, rules: QuantizationRules, masked: frozenset[str] | None = None) -> None:
        self.outline = outline
        self.rules = rules
        self.masked = find_masks(outline, outline.sample).tensors if masked is None else masked
        self.layers: list[Layer] = []
        self.producers: dict[str, Layer] = {}
        self.readers: defaultdict[str, list[tuple[Layer, int]]] = defaultdict(list)
        """The layers that read each root or its rearrangements, and at which position."""
        self._roots: dict[str, str] = {}
        absorbed: set[OnnxNode] = set()
        for node in outline.nodes:
            if node in absorbed or not (roles := self._roles(node)):
                continue
            results = tuple(name for name in node.outputs if outline.is_float(name))
            moves = rules.keeps_encoding(node.qualified_op) or node.qualified_op == "Identity"
            if not moves and (clamp := self._clamp_after(node)):
                absorbed.add(clamp)
                results = clamp.outputs
            layer = Layer(node, roles, results, moves, output_axis(node, outline), self._multiply_adds(node))
            self.layers.append(layer)
            for position in roles:
                self.readers[self.root(node.inputs[position])].append((layer, position))
            self.producers.update(dict.fromkeys(results, layer))
            if moves:
                self._roots.update(dict.fromkeys(results, self.root(node.inputs[0])))

    def root(self, name: str) -> str:
        """The tensor that another only rearranges, and whose encoding it has."""
        return self._roots.get(name, name)

    def _roles(self, node: OnnxNode) -> dict[int, Role]:
        outline, op = self.outline, node.qualified_op
        if outline.varying.isdisjoint(node.outputs) or node.subgraphs or op in _NOT_ON_VALUES or "Sequence" in op:
            return {}
        data = node.inputs[: _DATA_INPUTS.get(op)]
        roles = {position: Role.DATA for position, name in enumerate(data) if outline.is_float(name)}
        if roles and op in _PRODUCTS + _NORMS:
            roles[1] = Role.SECOND if output_axis(node, outline) is None else Role.WEIGHTS
            if 2 in roles and node.inputs[2] in outline.constants:
                roles[2] = Role.BIAS
        return roles

    def _clamp_after(self, node: OnnxNode) -> OnnxNode | None:
        if len(node.outputs) > 1 or not (reader := self.outline.sole_reader(node.outputs[0])):
            return None
        bounds = clamp_bounds(reader, self.outline)
        free_range = node.op_type not in ("Sigmoid", "Softmax", "Tanh") and self.outline.is_float(node.outputs[0])
        return reader if free_range and bounds and bounds[0] == 0 < bounds[1] else None

    def _multiply_adds(self, node: OnnxNode) -> int:
        if node.qualified_op not in _PRODUCTS:
            return 0
        first, second, result = map(self.outline.shape, (*node.inputs[:2], node.outputs[0]))
        if node.op_type.startswith("Conv"):
            return math.prod(result if node.op_type == "Conv" else first) * math.prod(second[1:])
        return math.prod(result) * first[0 if attribute(node, "transA", 0) else -1]


def clamp_bounds(node: OnnxNode, outline: Outline) -> tuple[float, float] | None:
    """The bounds of a Relu, or of a Clip that has constant ones."""
    if node.qualified_op == "Relu":
        return 0.0, math.inf
    low, high = (*node.inputs[1:], "", "")[:2]
    if node.qualified_op != "Clip" or not all(name in outline.constants for name in (low, high) if name):
        return None
    return outline.constants[low].item() if low else -math.inf, outline.constants[high].item() if high else math.inf
