"""Runs one program on a backend, on `htp` and in float32, and judges the first."""

import contextlib
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from qnnkit import ops
from qnnkit.base.errors import QnnError, usage_error
from qnnkit.ir.dtypes import Array
from qnnkit.ir.program import Program, Tensor
from qnnkit.ir.tensor_type import TensorType
from qnnkit.packages.catalog import Catalog
from qnnkit.plugin.importers import SourceModel
from qnnkit.probing.probe import Sample
from qnnkit.probing.segments import BAD_DATA, RunConfig
from qnnkit.probing.verification.references import with_noise, without_rounding
from qnnkit.probing.verification.tolerance import Judgement, Verdict

Run = Callable[[Sample], Mapping[str, Array]]

_NOISY_RUNS = 16
_MASK = -1e8


class Comparison(contextlib.AbstractContextManager["Comparison"]):
    """Each of the programs is prepared when it is first needed. `run` stands in for the backend's."""

    def __init__(self, program: Program, config: RunConfig, catalog: Catalog, run: Run | None = None) -> None:
        self.program = program
        self._config = config
        self._host = replace(config, backend="htp", soc=None, options=None)
        self._catalog = catalog
        self._given_run = run
        self._models = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._models.close()

    def of(self, tensor: Tensor) -> "Comparison":
        """The same for the part of the program that computes a tensor, with nothing else exposed."""
        needed = {x.producer for x in ancestors(tensor)}
        nodes = [node for node in self.program if node in needed]
        return Comparison(
            self.program.extract(nodes, self.program.inputs, {"probed tensor": tensor}), self._config, self._catalog
        )

    def judge(self, sample: Sample, *, skips_overflow: bool) -> dict[str, Verdict]:
        """A verdict on each output."""
        expected, on_htp, actual = self.in_float32(sample), self._on_htp(sample), self._on_backend(sample)
        judgements = {
            name: Judgement(
                expected[name], on_htp[name], actual[name], is_exact=_is_exact(tensor), skips_overflow=skips_overflow
            )
            for name, tensor in self.program.outputs.items()
            if tensor not in self._unrepeatable
        }
        for _ in range(_NOISY_RUNS):
            if not (doubtful := [name for name, judgement in judgements.items() if not judgement.passes]):
                break
            sound = self._with_noise(sample)
            for name in doubtful:
                judgements[name].allow(sound[name])
        random = Verdict("inconclusive", "it depends on random numbers or on earlier runs")
        return {name: judgements[name].verdict() if name in judgements else random for name in self.program.outputs}

    def overflows(self, sample: Sample) -> bool:
        """Whether an output holds infinity or NaN in float16, other than for a mask."""
        pairs = zip(self.in_float32(sample).values(), self._on_htp(sample).values(), strict=True)
        return any(not np.isfinite(half[~(exact < _MASK)]).all() for exact, half in pairs if exact.shape == half.shape)

    @cached_property
    def in_float32(self) -> Run:
        """The reference."""
        return self._load(without_rounding(self.program, self._catalog), replace(self._host, float16=False))

    @cached_property
    def _on_htp(self) -> Run:
        return self._or_nothing(self._load(self.program, self._host))

    @cached_property
    def _with_noise(self) -> Run:
        noisy = with_noise(self.program, self._catalog)
        return self._or_nothing(self._load(noisy, replace(self._host, float16=False)))

    @cached_property
    def _on_backend(self) -> Run:
        if not (run := self._given_run):
            return self._load(self.program, self._config)
        return lambda sample: _as_declared(run(sample), self.program.outputs)

    @cached_property
    def _unrepeatable(self) -> set[Tensor]:
        found: set[Tensor] = set()
        for node in self.program:
            if node.stateful or not found.isdisjoint(node.operands):
                found.update(node.outputs)
        return found

    def _load(self, program: Program, config: RunConfig) -> Run:
        model = self._models.enter_context(config.load(_Built(program)))
        return lambda sample: model.run({name: sample[name] for name in model.inputs})

    def _or_nothing(self, run: Run) -> Run:
        """Rounding may push an index out of range. Such a run then tells no more than float32 does."""

        def attempt(sample: Sample) -> Mapping[str, Array]:
            try:
                return run(sample)
            except QnnError as error:
                if error.code not in BAD_DATA:
                    raise
                return self.in_float32(sample)

        return attempt


class _Built(SourceModel):
    def __init__(self, program: Program) -> None:
        self.inputs = {name: tensor.type for name, tensor in program.inputs.items()}
        self._program = program

    def build(self, catalog: Catalog, inputs: Mapping[str, TensorType]) -> Program:
        return self._program.copy()


def _as_declared(results: Mapping[str, Array], outputs: Mapping[str, Tensor]) -> dict[str, Array]:
    """A binary may have no scalars, merge leading axes, and add a suffix to an output that has an input's name."""
    declared = {}
    for name, tensor in outputs.items():
        renamed = [key for key in results if key not in outputs and re.fullmatch(rf"{re.escape(name)}_\d+_*", key)]
        if (array := results.get(name, results[renamed[0]] if renamed else None)) is None:
            raise usage_error(f"the binary has no output '{name}'.", "pass the model that it was compiled from.")
        is_reshaped = array.ndim != tensor.rank and array.size == tensor.size
        declared[name] = array.reshape([*map(int, tensor.shape)]) if is_reshaped else array
    return declared


def ancestors(tensor: Tensor) -> set[Tensor]:
    """A tensor, and all that it is computed from."""
    found, pending = {tensor}, [tensor]
    while pending:
        if node := pending.pop().producer:
            pending += set(node.operands) - found
            found.update(node.operands)
    return found


def _is_exact(tensor: Tensor) -> bool:
    """Whether it holds indices, counts or truth values: not real numbers, nor rounded ones such as pixels."""
    may_hold_levels = tensor.dtype.is_integer and tensor.dtype.bits <= 16
    while may_hold_levels and (node := tensor.producer) and (node.moves_data or isinstance(node, ops.Cast)):
        tensor = node.operands[0]
        may_hold_levels = tensor.dtype.is_integer
    return not (tensor.dtype.is_float or tensor.dtype.is_quantized)
