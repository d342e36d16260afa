"""Feeds tokens through a bundle's parts, and keeps the KV cache."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from qnnkit import Array, Context, Graph
from qnnkit.extend import FLOAT16_MAX
from qnnkit_llm.bundle.manifest import Manifest
from qnnkit_llm.graphs import genie, htp
from qnnkit_llm.graphs.angles import rotary_inputs
from qnnkit_llm.graphs.decoder import IDS, LOGITS


class Runner(ABC):
    """A token's keys and values stay in the cache, at its position, until another token takes that position."""

    def __init__(self, parts: Sequence[Context], manifest: Manifest) -> None:
        self._manifest = manifest
        self._frequencies = np.array(manifest.rotary_frequencies)

    @abstractmethod
    def room(self, position: int) -> int:
        """How many tokens one run can take, from a position on."""

    @abstractmethod
    def run(self, tokens: Array, position: int, scored: int) -> Array:
        """Run tokens that follow those before `position`, and return the logits of the last `scored` of them."""

    def _angles(self, positions: Array) -> dict[str, Array]:
        return rotary_inputs(positions, self._frequencies, self._manifest.rotary_amplitude)


class HtpRunner(Runner):
    """Each part's cache is one array [2 × layers, heads, context, features], which its graphs read in place."""

    def __init__(self, parts: Sequence[Context], manifest: Manifest) -> None:
        super().__init__(parts, manifest)
        self._parts = [_HtpPart(part.graph(htp.PROMPT), part.graph(htp.TOKEN)) for part in parts]
        self._room = parts[0].graph(htp.PROMPT).inputs[IDS].max_shape[1] or 1

    def room(self, position: int) -> int:
        return self._room

    def run(self, tokens: Array, position: int, scored: int) -> Array:
        steps = len(tokens)
        positions = np.arange(position, position + steps, dtype=np.int32)[None]
        values = {IDS: tokens[None], htp.POSITIONS: positions, **self._angles(positions)}
        values[htp.SCORED] = np.arange(steps - max(scored, 1), steps, dtype=np.int32)
        for part in self._parts:
            values |= part.run(values, position, steps)
        return np.asarray(values[LOGITS][0, :scored])


class _HtpPart:
    def __init__(self, prompt: Graph, token: Graph) -> None:
        inputs = token.inputs
        names = [name for name in inputs if name.startswith("past_")]
        self._cache = np.zeros((len(names), *map(int, inputs[names[0]].shape[1:] if names else ())), np.float16)
        self._past = {name: self._cache[index, None] for index, name in enumerate(names)}
        self._prompt, self._token = (
            (graph, [name for name in graph.inputs if name not in self._past]) for graph in (prompt, token)
        )

    def run(self, values: dict[str, Array], position: int, steps: int) -> dict[str, Array]:
        graph, names = self._token if steps == 1 else self._prompt
        results = graph.execute(self._past | {name: values[name] for name in names})
        if self._past:
            self._cache[:, :, position : position + steps] = results[htp.NEW_ROWS]
        return results


class GenieRunner(Runner):
    """Does for the vendor's binaries what Genie does: it pads a prompt, makes the mask and stores the new rows."""

    def __init__(self, parts: Sequence[Context], manifest: Manifest) -> None:
        super().__init__(parts, manifest)
        context = manifest.context
        self._prompt_steps = genie.prompt_steps(context)
        self._graphs = {
            steps: [part.graph(genie.graph_name(steps, context, n, len(parts))) for n, part in enumerate(parts, 1)]
            for steps in (self._prompt_steps, 1)
        }
        self._cache: dict[str, Array] = {}
        """As [heads, 1, context, features]; keys are a transposed view."""
        for graph in self._graphs[1]:
            for name, declared in graph.inputs.items():
                if name.startswith("past_"):
                    heads, features = int(declared.shape[0]), int(declared.shape[2 if _holds_keys(name) else 3])
                    self._cache[name] = np.zeros((heads, 1, context, features), np.float16)

    def room(self, position: int) -> int:
        return self._prompt_steps if position <= self._manifest.context - self._prompt_steps else 1

    def run(self, tokens: Array, position: int, scored: int) -> Array:
        count = len(tokens)
        steps = 1 if count == 1 else self._prompt_steps
        past = self._manifest.context - steps
        seen = np.hstack([np.tile(np.arange(past) < position, (steps, 1)), np.tri(steps, dtype=bool)])
        values = {
            IDS: np.pad(tokens, (0, steps - count))[None],
            genie.MASK: np.where(seen, 0, -FLOAT16_MAX).astype(np.float16)[None, None],
            **self._angles(np.arange(position, position + steps)[None, None]),
            **{name: _as_stored(name, rows[:, :, :past]) for name, rows in self._cache.items()},
        }
        for graph in self._graphs[steps]:
            values |= graph.execute({name: values[name] for name in graph.inputs})
        for name, rows in self._cache.items():
            new = _as_stored(name, values[f"{name.removesuffix('_in')}_out"])
            rows[:, :, position : position + count] = new[:, :, :count]
        return np.asarray(values[LOGITS][0, count - scored : count])


def _holds_keys(name: str) -> bool:
    return name.startswith("past_key")


def _as_stored(name: str, rows: Array) -> Array:
    return rows.mT if _holds_keys(name) else rows


RUNNERS: dict[str, type[Runner]] = {"htp": HtpRunner, "qualcomm": GenieRunner}
