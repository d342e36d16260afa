"""`qnnkit llm eval` as a function: perplexity and speed."""

import itertools
import math
import time
from dataclasses import dataclass

import numpy as np

from qnnkit import Array
from qnnkit.tooling import Progress, usage_error
from qnnkit_llm.generation.model import LanguageModel

_TIMED_PROMPT, _TIMED_TOKENS = 128, 32
_LONGEST_TOKEN = 64  # In characters, on average. It spares tokenizing all of a long text.


@dataclass(frozen=True)
class Evaluation:
    """How well and how fast a model predicts a text."""

    perplexity: float
    tokens: int
    """How many were read. The first of each window is not predicted."""
    window: int
    prompt_tokens_per_second: float
    """On a prompt of up to 128 tokens."""
    tokens_per_second: float
    """Decoding up to 32 tokens, after a prompt of one."""


def evaluate(model: LanguageModel, text: str, *, tokens: int = 2048, window: int = 512) -> Evaluation:
    """Score a text's first `tokens` tokens, in windows that each start from an empty cache."""
    window = min(window, model.context)
    ids = model.tokenizer.encode(text[: tokens * _LONGEST_TOKEN]).ids[:tokens]
    if min(len(ids), window, model.context - 1) < 2:
        raise usage_error("there is nothing to predict.", "pass a text, a window and a context of several tokens.")
    losses = []
    with Progress("scoring", len(ids)) as progress:
        for first in range(0, len(ids) - 1, window):
            piece = ids[first : first + window]
            losses.append(_losses(model.logits(piece)[:-1], piece[1:]))
            progress.advance(len(piece))

    prompt, count = ids[: min(_TIMED_PROMPT, model.context - 1)], min(_TIMED_TOKENS, model.context - 2)
    start = time.perf_counter()
    model.generate(prompt, 1)
    prompt_rate = len(prompt) / (time.perf_counter() - start)
    next(stream := model.stream(ids[:1]))
    start = time.perf_counter()
    rate = len(list(itertools.islice(stream, count))) / (time.perf_counter() - start)
    return Evaluation(math.exp(np.concatenate(losses).mean(dtype=np.float64)), len(ids), window, prompt_rate, rate)


def _losses(logits: Array, targets: list[int]) -> Array:
    """Negative log likelihoods. It overwrites the logits."""
    logits -= logits.max(axis=1, keepdims=True)
    chosen = logits[np.arange(len(targets)), targets]
    return np.asarray(np.log(np.exp(logits, out=logits).sum(axis=1)) - chosen)
