"""A bundle, opened."""

import contextlib
import itertools
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from tokenizers import Tokenizer

from qnnkit import Array, ErrorCode, QnnError, open_backend
from qnnkit.extend import files, suggest
from qnnkit.tooling import usage_error
from qnnkit_llm.bundle.manifest import read_manifest
from qnnkit_llm.generation.runners import RUNNERS
from qnnkit_llm.generation.sampling import Sampler
from qnnkit_llm.generation.template import Message, render
from qnnkit_llm.source.vocabulary import read_template, read_tokenizer

_PARTIAL_CHARACTER = "\N{REPLACEMENT CHARACTER}"


class ContextFullError(QnnError):
    """The tokens do not fit the context that the bundle was built with."""


class LanguageModel:
    """A bundle on a backend, with one KV cache. `load` makes it; it is a context manager."""

    def __init__(self, folder: files.PathLike, backend: str = "htp", threads: int | None = None) -> None:
        self._folder = Path(folder).expanduser()
        self._manifest = manifest = read_manifest(self._folder)
        if backend not in RUNNERS:
            raise usage_error(f"bundles do not run on '{backend}'.", suggest(backend, RUNNERS, "backends"))
        if backend not in manifest.parts:
            raise usage_error(f"'{folder}' has no binaries for '{backend}'.", "build it with --soc.")
        self.context = manifest.context
        """How many tokens it can hold, a prompt and its continuation together."""
        self.stop_tokens = frozenset(manifest.stop_tokens)
        """The tokens that end a reply."""
        with contextlib.ExitStack() as undo:
            self._backend = undo.enter_context(open_backend(backend, threads=threads))
            parts = [self._backend.load_context(self._folder / name) for name in manifest.parts[backend]]
            self._runner = RUNNERS[backend](parts, manifest)
            undo.pop_all()
        self._cached: list[int] = []
        self._lock = threading.Lock()

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The model's `tokenizers.Tokenizer`."""
        return read_tokenizer(self._folder)

    def logits(self, token_ids: ArrayLike) -> Array:
        """The float32 logits after each token, [tokens, vocabulary], from an empty cache."""
        tokens = self._checked(token_ids)
        return self._feed(tokens, len(tokens))

    def generate(
        self,
        token_ids: ArrayLike,
        count: int,
        *,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int | None = None,
        stop: Collection[int] = (),
    ) -> list[int]:
        """The `count` tokens that follow, greedily by default. It ends early only after a token in `stop`."""
        tokens = self._checked(token_ids, _checked_count(count))
        stream = self.stream(tokens, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed)
        new = []
        for token in itertools.islice(stream, count):
            new.append(token)
            if token in stop:
                break
        return new

    def stream(
        self,
        token_ids: ArrayLike,
        *,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> Iterator[int]:
        """The tokens that follow, each computed when it is asked for, until `ContextFullError`."""
        return self._continue(self._checked(token_ids, 1), Sampler(temperature, top_k, top_p, seed), resume=False)

    def chat(
        self,
        messages: str | Sequence[Message],
        *,
        max_tokens: int | None = None,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> Iterator[str]:
        """The reply to a user's text, or to messages with a `role` and a `content`, in pieces as it is written.

        It raises `ContextFullError` if the reply reaches the context's end. Earlier turns are not computed again.
        A model without a chat template continues the messages' text.
        """
        tokens = self._checked(self._prompt(messages), 1)
        stream = self._continue(tokens, Sampler(temperature, top_k, top_p, seed), resume=True)
        limited = itertools.islice(stream, None if max_tokens is None else _checked_count(max_tokens))
        return self._as_text(itertools.takewhile(lambda token: token not in self.stop_tokens, limited))

    def close(self) -> None:
        """Release the graphs and their threads."""
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _prompt(self, given: str | Sequence[Message]) -> list[int]:
        messages: Sequence[Message] = [{"role": "user", "content": given}] if isinstance(given, str) else given
        if not isinstance(messages, Sequence) or not messages or not all(map(_is_message, messages)):
            raise usage_error("these are not messages.", 'pass a text, or [{"role": "user", "content": "Hello"}].')
        if template := read_template(self._folder):
            text = render(template, messages, self._manifest.special_tokens)
        else:
            text = "".join(message["content"] for message in messages)
        text = text.encode(errors="replace").decode()  # Bytes that a terminal could not decode are lone surrogates.
        return list(self.tokenizer.encode(text, add_special_tokens=not template).ids)

    def _as_text(self, tokens: Iterator[int]) -> Iterator[str]:
        """A token may hold part of a character, and its spaces depend on its neighbours, so all are decoded anew."""
        reply, text, shown = [], "", 0
        for token in tokens:
            reply.append(token)
            text = self.tokenizer.decode(reply)
            if (whole := len(text.rstrip(_PARTIAL_CHARACTER))) > shown:
                yield text[shown:whole]
                shown = whole
        if text[shown:]:
            yield text[shown:]

    def _continue(self, tokens: list[int], sample: Sampler, *, resume: bool) -> Iterator[int]:
        while len(tokens) < self.context:
            tokens.append(sample(self._feed(tokens, 1, resume=resume)[0]))
            resume = True
            yield tokens[-1]
        raise self._full(f"the context of {self.context:,} tokens is full.")

    def _feed(self, tokens: list[int], scored: int, *, resume: bool = False) -> Array:
        """The logits of the last `scored` tokens. With `resume`, those that the cache starts with are skipped."""
        first_scored, pieces = len(tokens) - scored, []
        with self._lock:
            position = _shared_length(self._cached, tokens[:first_scored]) if resume else 0
            del self._cached[position:]
            while chunk := tokens[position : position + self._runner.room(position)]:
                wanted = min(max(position + len(chunk) - first_scored, 0), len(chunk))
                pieces.append(self._runner.run(np.array(chunk, np.int32), position, wanted))
                self._cached += chunk
                position += len(chunk)
        logits = np.concatenate(pieces, dtype=np.float32)
        if not np.isfinite(logits).all():
            summary = "the model overflowed float16 on these tokens."
            raise QnnError(ErrorCode.COMMON_ERROR_GENERAL, summary, remedy="use a model that runs in float16.")
        return logits

    def _checked(self, token_ids: ArrayLike, new: int = 0) -> list[int]:
        tokens, vocabulary = np.asarray(token_ids), self._manifest.vocabulary
        if tokens.ndim != 1 or not tokens.size or tokens.dtype.kind not in "iu":
            remedy = "pass a flat list of one or more integers, such as `model.tokenizer.encode(text).ids`."
            raise usage_error(f"token ids cannot be {tokens.dtype}{list(tokens.shape)}.", remedy)
        if (outside := tokens[(tokens < 0) | (tokens >= vocabulary)]).size:
            raise usage_error(f"there is no token {outside[0]}.", f"the model's ids are 0 to {vocabulary - 1}.")
        if len(tokens) + new > self.context:
            raise self._full(f"the context is full: it holds {self.context:,} tokens, not {len(tokens) + new:,}.")
        return list(tokens.tolist())

    @staticmethod
    def _full(summary: str) -> ContextFullError:
        remedy = "use fewer tokens, or build the bundle with a larger --context."
        return ContextFullError(ErrorCode.COMMON_ERROR_INVALID_ARGUMENT, summary, remedy=remedy)


def load(folder: files.PathLike, backend: str = "htp", threads: int | None = None) -> LanguageModel:
    """Open a bundle on `htp` or, if it was built for a chip, in the emulator of `qualcomm`."""
    return LanguageModel(folder, backend, threads)


def _is_message(message: object) -> bool:
    return isinstance(message, Mapping) and all(isinstance(message.get(key), str) for key in ("role", "content"))


def _checked_count(count: int) -> int:
    if not isinstance(count, Integral) or count < 0:
        raise usage_error(f"cannot generate {count!r} tokens.", "pass a whole number, 0 or more.")
    return count


def _shared_length(a: list[int], b: list[int]) -> int:
    if a == b:  # As for every token after the first.
        return len(a)
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
