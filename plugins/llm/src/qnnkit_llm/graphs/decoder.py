"""The one definition of the decoder. A subclass says how its graph meets the host and the cache."""

from abc import ABC, abstractmethod
from typing import Any

from qnnkit import Array, BlockQuantization, DType, Graph, Quantization, Tensor
from qnnkit_llm.graphs.weights import RESIDUAL_SCALE, Layer, Linear, Matrix, Part
from qnnkit_llm.source.architecture import Architecture
from qnnkit_quantize.methods import RoundedWeights

IDS, COS, SIN, LOGITS = "input_ids", "position_ids_cos", "position_ids_sin", "logits"
SWAP_STEPS_AND_HEADS = (0, 2, 1, 3)


def hidden_name(part: int) -> str:
    """The residual stream that a part hands to the next."""
    return f"hidden_{part}"


class Decoder(ABC):
    """Builds one part of a model into a graph that takes `steps` tokens at a time. Activations are float16."""

    cos: Tensor
    sin: Tensor
    """[1, steps, pairs], which `begin_layers` provides."""

    def __init__(self, graph: Graph, model: Architecture, steps: int, context: int) -> None:
        self.graph, self.model, self.steps, self.context = graph, model, steps, context
        self.op = graph.op
        self._constants: dict[int, Tensor] = {}

    def build(self, part: Part) -> Graph:
        """Add a part's nodes, and finalize the graph."""
        if part.embedding is not None:
            rows = self.embed(part.embedding, self.steps_input(IDS, (), DType.INT32))
            x = self.op("ElementWiseMultiply", rows, RESIDUAL_SCALE)
        else:
            x = self.steps_input(hidden_name(part.number - 1), (self.model.hidden,))
        if part.layers:
            self.begin_layers()
            for layer in part.layers:
                x = self._layer(layer, x)
            self.end_layers()
        if part.head is not None and part.final_norm is not None:
            x = self._norm(self.scored_rows(x), part.final_norm, RESIDUAL_SCALE)
            self.graph.output(LOGITS, self.logits(self.linear("head", Linear(part.head), x)))
        else:
            self.graph.output(hidden_name(part.number), x)
        self.graph.finalize()
        return self.graph

    @abstractmethod
    def begin_layers(self) -> None:
        """Add the inputs that all layers share."""

    @abstractmethod
    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Attention over the cache and the new keys. All are [1, heads, steps, features]."""

    def end_layers(self) -> None:  # noqa: B027 - not every graph has any
        """Add the outputs that all layers share."""

    def scored_rows(self, x: Tensor) -> Tensor:
        """The steps whose logits are wanted."""
        return x

    def logits(self, scores: Tensor) -> Tensor:
        """The head's result, as the host takes it."""
        return scores

    def steps_input(self, name: str, rest: tuple[int, ...], dtype: DType = DType.FLOAT16) -> Tensor:
        """An input of shape [1, steps, *rest]."""
        return self.graph.input(name, (1, self.steps, *rest), dtype)

    def embed(self, table: Matrix, ids: Tensor) -> Any:
        return self.op("Gather", self._constant(table), ids, name="embedding", dtype=DType.FLOAT16)

    def linear(self, name: str, weights: Linear, x: Tensor) -> Any:
        return self.op("FullyConnected", x, self._constant(weights.matrix), weights.bias, name=name, keep_dims=True)

    def slice(self, x: Tensor, axis: int, begin: int, end: int) -> Any:
        ranges = [(begin, end, 1) if index == axis else (0, size, 1) for index, size in enumerate(x.shape)]
        return self.op("StridedSlice", x, ranges=ranges)

    def _layer(self, layer: Layer, x: Tensor) -> Any:
        model, op, steps = self.model, self.op, x.shape[1]

        def project(name: str, source: Tensor) -> Any:
            return self.linear(f"layer{layer.index}/{name}", layer.linears[name], source)

        queries, rotated, all_heads = model.heads, model.heads + model.kv_heads, model.heads + 2 * model.kv_heads
        heads = project("qkv", self._norm(x, layer.norms["attention"], RESIDUAL_SCALE))
        heads = op("Reshape", heads, shape=(1, steps, all_heads, model.head_size))
        heads = op("Transpose", heads, perm=SWAP_STEPS_AND_HEADS)
        if model.qk_norm:
            query, key = (
                op("RotaryEmbedding", self._norm(self.slice(heads, 1, *span), layer.norms[name]), self.cos, self.sin)
                for name, span in (("query", (0, queries)), ("key", (queries, rotated)))
            )
        else:
            both = op("RotaryEmbedding", self.slice(heads, 1, 0, rotated), self.cos, self.sin)
            query, key = self.slice(both, 1, 0, queries), self.slice(both, 1, queries, rotated)
        mixed = self.attend(layer.index, query, key, self.slice(heads, 1, rotated, all_heads))
        mixed = op("Transpose", mixed, perm=SWAP_STEPS_AND_HEADS)
        x = op(
            "ElementWiseAdd", x, project("output", op("Reshape", mixed, shape=(1, steps, queries * model.head_size)))
        )

        both, width = project("gate_up", self._norm(x, layer.norms["mlp"], RESIDUAL_SCALE)), model.intermediate
        gate, up = self.slice(both, 2, 0, width), self.slice(both, 2, width, 2 * width)
        gated = op("ElementWiseMultiply", op("ElementWiseMultiply", gate, op("Sigmoid", gate)), up)
        return op("ElementWiseAdd", x, project("down", gated))

    def _norm(self, x: Tensor, gamma: Array, scale: float = 1) -> Any:
        """The norm of what x was before it was multiplied by `scale`."""
        return self.op("RmsNorm", x, gamma, axes=[x.rank - 1], epsilon=self.model.epsilon * scale**2)

    def _constant(self, matrix: Matrix) -> Tensor:
        """A tied embedding and head are one tensor."""
        if id(matrix) not in self._constants:
            if isinstance(matrix, RoundedWeights):
                tensor = self.graph.constant(matrix.integers, f"sfixed{matrix.bits}", quantization=_encoding(matrix))
            else:
                tensor = self.graph.constant(matrix)
            self._constants[id(matrix)] = tensor
        return self._constants[id(matrix)]


def _encoding(matrix: RoundedWeights) -> Quantization:
    if matrix.block_scales is None:
        return Quantization(matrix.scales, axis=0)
    block_size = matrix.integers.shape[1] // matrix.block_scales.shape[1]
    return BlockQuantization(matrix.block_scales, axis=1, block_size=block_size)
