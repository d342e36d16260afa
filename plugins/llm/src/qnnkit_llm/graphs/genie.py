"""The graphs for Qualcomm's Genie runtime, which knows them by their names and those of their tensors."""

from typing import Any

import numpy as np

from qnnkit import DType, Tensor
from qnnkit_llm.graphs.decoder import COS, SIN, Decoder
from qnnkit_llm.graphs.htp import past_names
from qnnkit_llm.graphs.weights import Matrix
from qnnkit_quantize.methods import RoundedWeights

MASK = "attention_mask"
SHORTEST_CONTEXT = 64


def prompt_steps(context: int) -> int:
    """How many tokens the prompt graph takes. They leave it that much less room for the past."""
    return 128 if context >= 512 else 32


def graph_name(steps: int, context: int, part: int, parts: int) -> str:
    return f"{'token' if steps == 1 else 'prompt'}_ar{steps}_cl{context}_{part}_of_{parts}"


def new_names(layer: int) -> tuple[str, str]:
    """A layer's new keys and values."""
    return f"past_key_{layer}_out", f"past_value_{layer}_out"


class GenieDecoder(Decoder):
    """Shapes are fixed, keys are transposed, and the new rows follow all the cache's, of which a mask hides some."""

    def embed(self, table: Matrix, ids: Tensor) -> Any:
        """The library's Gather takes no table with a scale for each row."""
        if isinstance(table, RoundedWeights):
            table = np.multiply(table.integers, table.scales[:, None], out=np.empty(table.integers.shape, np.float16))
        return self.op("Gather", table, ids, name="embedding")

    def begin_layers(self) -> None:
        self._mask = self.graph.input(MASK, (1, 1, self.steps, self.context), DType.FLOAT16)
        shape = (1, self.steps, self.model.head_size // 2)
        self.cos, self.sin = (
            self.op("Reshape", self.graph.input(name, (1, *shape), DType.FLOAT16), shape=shape) for name in (COS, SIN)
        )

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Any:
        op, groups, size, room = self.op, self.model.kv_heads, self.model.head_size, self.context - self.steps
        key, value = (op("Reshape", x, shape=(groups, 1, self.steps, size)) for x in (key, value))
        key = op("Transpose", key, perm=(0, 1, 3, 2))
        (past_key, past_value), (new_key, new_value) = past_names(layer), new_names(layer)
        self.graph.output(new_key, key)
        self.graph.output(new_value, value)
        keys = op("Concat", self.graph.input(past_key, (groups, 1, size, room), DType.FLOAT16), key, axis=3)
        values = op("Concat", self.graph.input(past_value, (groups, 1, room, size), DType.FLOAT16), value, axis=2)
        grouped = op("Reshape", query, shape=(groups, self.model.heads // groups, self.steps, size))
        scores = op("MatMul", op("ElementWiseMultiply", grouped, size**-0.5), keys)
        mixed = op("MatMul", op("Softmax", op("ElementWiseAdd", scores, self._mask)), values)
        return op("Reshape", mixed, shape=query.shape)
