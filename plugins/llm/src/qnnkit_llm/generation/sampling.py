"""Chooses a token from logits."""

import math
from numbers import Integral, Real

import numpy as np

from qnnkit import Array
from qnnkit.tooling import usage_error


class Sampler:
    """Greedy at temperature 0. Otherwise it draws from the `top_k` likeliest; of those, the fewest with `top_p`."""

    def __init__(self, temperature: float, top_k: int, top_p: float, seed: int | None) -> None:
        for name, value, valid, remedy in (
            ("temperature", temperature, isinstance(temperature, Real) and 0 <= temperature < math.inf, "0 or more"),
            ("top_k", top_k, isinstance(top_k, Integral) and top_k >= 0, "a count, or 0 for all"),
            ("top_p", top_p, isinstance(top_p, Real) and 0 < top_p <= 1, "a share above 0 and up to 1"),
            ("seed", seed, seed is None or (isinstance(seed, Integral) and seed >= 0), "a whole number, 0 or more"),
        ):
            if not valid:
                raise usage_error(f"{name} cannot be {value!r}.", f"pass {remedy}.")
        self._temperature, self._top_k, self._top_p = temperature, top_k, top_p
        self._random = np.random.default_rng(seed)

    def __call__(self, logits: Array) -> int:
        if not self._temperature:
            return int(logits.argmax())
        tokens = np.arange(len(logits))
        if 0 < self._top_k < len(logits):
            tokens = np.argpartition(logits, -self._top_k)[-self._top_k :]
        if self._top_p < 1:
            tokens = tokens[np.argsort(-logits[tokens])]
        with np.errstate(over="ignore"):
            totals = np.cumsum(np.exp((logits[tokens] - logits.max()).astype(np.float64) / self._temperature))
        kept = totals[np.searchsorted(totals, self._top_p * totals[-1])]
        return int(tokens[np.searchsorted(totals, self._random.random() * kept, side="right")])
