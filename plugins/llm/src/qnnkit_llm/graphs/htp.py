"""The graphs for `htp`. The cache is the host's: a graph reads it in place, and returns only the new rows."""

from typing import Any

from qnnkit import DType, Tensor, ops
from qnnkit_llm.graphs.decoder import COS, SIN, Decoder

PROMPT, TOKEN = "prompt", "token"
POSITIONS, SCORED, NEW_ROWS = "positions", "scored_steps", "new_rows"
PROMPT_STEPS = 256


def past_names(layer: int) -> tuple[str, str]:
    """A layer's cache: its keys and its values."""
    return f"past_key_{layer}_in", f"past_value_{layer}_in"


class HtpDecoder(Decoder):
    """It takes any number of tokens up to `steps`."""

    def steps_input(self, name: str, rest: tuple[int, ...], dtype: DType = DType.FLOAT16) -> Tensor:
        dynamic = (False, self.steps > 1, *[False] * len(rest))
        return self.graph.input(name, (1, self.steps, *rest), dtype, dynamic=dynamic)

    def begin_layers(self) -> None:
        self.cos, self.sin = (self.steps_input(name, (self.model.head_size // 2,)) for name in (COS, SIN))
        self.positions = self.steps_input(POSITIONS, (), DType.INT32)
        self._new_rows: list[Tensor] = []

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Any:
        shape = (1, self.model.kv_heads, self.context, self.model.head_size)
        past = [self.graph.input(name, shape, DType.FLOAT16) for name in past_names(layer)]
        self._new_rows += key, value
        return self.attention(layer, query, key, value, *past)

    def attention(self, layer: int, query: Tensor, key: Tensor, value: Tensor, *past: Tensor) -> Any:
        scale, window = self.model.head_size**-0.5, self.model.windows[layer]
        inputs = (query, key, value, None, self.positions, *past)
        return self.op(ops.Attention, *inputs, name=f"layer{layer}/attention", scale=scale, window=window)

    def end_layers(self) -> None:
        self.graph.output(NEW_ROWS, self.op("Concat", *self._new_rows, axis=0))

    def logits(self, scores: Tensor) -> Any:
        """numpy would take a twentieth of a small model's time to widen them."""
        return self.op("Cast", scores, dtype=DType.FLOAT32)

    def scored_rows(self, x: Tensor) -> Any:
        """The head is a third of a small model's work, and a prompt needs it for its last token only."""
        if self.steps == 1:
            return x
        return self.op("Gather", x, self.graph.input(SCORED, (self.steps,), DType.INT32, dynamic=[True]), axis=1)
