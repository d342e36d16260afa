"""`verify_backend`: the samples, the comparison and the search for a cause, put together."""

import contextlib
from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass, field, replace

from qnnkit.base.errors import QnnError, usage_error
from qnnkit.ir.program import Tensor
from qnnkit.ir.tensor_type import TensorType
from qnnkit.plugin.importers import SourceModel
from qnnkit.probing.made_up import make_up_sample
from qnnkit.probing.probe import Sample, translate_for
from qnnkit.probing.segments import BAD_DATA, RunConfig
from qnnkit.probing.verification.bisection import Divergence, locate
from qnnkit.probing.verification.comparison import Comparison, Run, ancestors
from qnnkit.probing.verification.tolerance import Verdict
from qnnkit.tooling import Batch, Progress, counted, printable

_OUTPUTS_SHOWN = 6
_WORST_FIRST = ("diverges", "inconclusive", "agrees")


@dataclass(frozen=True)
class Verification:
    """How a backend's results compare with `htp`'s, both judged against float32. `str` gives it in words."""

    samples: int
    """How many were run. The first that diverges is the last."""
    made_up: bool
    """Whether the samples were made up."""
    outputs: Mapping[str, Verdict] = field(default_factory=dict)
    """For each output, its worst sample."""
    divergence: Divergence | None = None
    """The first node that goes wrong, if an output diverges."""

    @property
    def ok(self) -> bool:
        """Whether no output diverges. Some may be inconclusive."""
        return self.divergence is None

    def __str__(self) -> str:
        samples = counted(self.samples, "made-up sample" if self.made_up else "sample")
        agreeing = sum(verdict.status == "agrees" for verdict in self.outputs.values())
        if self.divergence:
            lines = [f"verification failed on {'made-up ' * self.made_up}sample {self.divergence.sample}"]
            lines.append(f"  {self.divergence}")
        else:
            lines = [f"verified {agreeing:,} of {counted(len(self.outputs), 'output')} against float32, on {samples}"]
        ranked = sorted(self.outputs.items(), key=lambda item: _rank(item[1]))
        lines += [f"  '{name}' {_WORDS[found.status]}: {found.detail}" for name, found in ranked[:_OUTPUTS_SHOWN]]
        if len(ranked) > _OUTPUTS_SHOWN:
            lines.append(f"  and {len(ranked) - _OUTPUTS_SHOWN:,} more, none of them worse")
        return "\n".join(map(printable, lines))


_WORDS = {"diverges": "diverges", "inconclusive": "is inconclusive", "agrees": "agrees"}


def verify_backend(
    model: SourceModel,
    types: Mapping[str, TensorType],
    batches: Iterable[Batch] | None,
    config: RunConfig,
    run: Run | None = None,
) -> Verification:
    """Compare a model's outputs on a backend with `htp`'s, on some batches or on made-up ones of these types.

    `run` takes the place of the whole model on that backend, as a finished binary does.
    """
    catalog, made_up = config.catalog(), batches is None
    if batches is None:
        batches = [Batch(make_up_sample(model, catalog, types, varied=bool(n)), range(n, n + 1)) for n in range(2)]
    verdicts: dict[str, list[Verdict]] = {}
    count, divergence, kind = 0, None, None
    progress = Progress("verifying", len(batches) if isinstance(batches, Sized) else None)
    with progress, contextlib.ExitStack() as prepared:
        for batch in batches:
            sample = batch.inputs
            if kind is None or not kind.suits(sample):
                prepared.close()
                translation, kind = translate_for(model, catalog, sample)
                comparison = prepared.enter_context(Comparison(translation.program, config, catalog, run))
            found, divergence = _examine(comparison, sample, batch.numbers[0], made_up=made_up)
            for name, verdict in found.items():
                verdicts.setdefault(name, []).append(verdict)
            count += len(batch.numbers)
            progress.advance(len(batch.numbers))
            if divergence:
                break
    if not count:
        raise usage_error("there are no samples.", "pass at least one, or no inputs at all to have some made up.")
    outputs = {name: min(_telling(found) if made_up else found, key=_rank) for name, found in verdicts.items()}
    return Verification(count, made_up, outputs, divergence)


def _examine(
    comparison: Comparison, sample: Sample, number: int, *, made_up: bool
) -> tuple[dict[str, Verdict], Divergence | None]:
    outputs = comparison.program.outputs
    try:
        comparison.in_float32(sample)
    except QnnError as error:
        if not made_up or error.code not in BAD_DATA:
            raise
        return dict.fromkeys(outputs, Verdict("inconclusive", "the model cannot run on made-up values")), None
    verdicts = comparison.judge(sample, skips_overflow=made_up)
    excused: set[Tensor] = set()
    for name, verdict in verdicts.items():
        if verdict.status != "diverges":
            continue
        if excused.isdisjoint(ancestors(outputs[name])):
            divergence, tensor = locate(comparison, name, verdict, sample, number, made_up=made_up)
            if not (made_up and divergence.overflow):
                return verdicts, divergence
            excused.add(tensor)
        verdicts[name] = replace(verdict, status="inconclusive", detail=f"on made-up values, {divergence}")
    return verdicts, None


def _telling(verdicts: list[Verdict]) -> list[Verdict]:
    """A made-up sample that settles nothing does not count beside one that does."""
    return [verdict for verdict in verdicts if verdict.status != "inconclusive"] or verdicts


def _rank(verdict: Verdict) -> tuple[int, float]:
    return _WORST_FIRST.index(verdict.status), float("inf") if verdict.sqnr is None else verdict.sqnr
