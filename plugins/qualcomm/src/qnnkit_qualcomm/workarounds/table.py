"""The table of workarounds, and how a row is declared."""

import inspect
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

from qnnkit import Builder, OpDef, Pass, Rule
from qnnkit.passes import rule_for


class Stage(Enum):
    """When a workaround applies."""

    SOURCE = auto()
    """Once, on the graph as the user wrote it, before its constants are fitted to float16."""
    LOWERING = auto()
    """After QDQ fusion, and again on whatever other rules and decompositions build."""


class Workaround(NamedTuple):
    """A fault of the library, and the rule that avoids it."""

    name: str
    fault: str
    replacement: str
    stage: Stage
    rule: type[Rule]


WORKAROUNDS: dict[str, Workaround] = {}
"""By name, in the order in which they are tried. The manual's list and a test of each are made from this."""


def workaround(
    ops: type[OpDef] | tuple[type[OpDef], ...],
    condition: Callable[[Any], object] = lambda node: True,
    *,
    stage: Stage = Stage.LOWERING,
    priority: int = Pass.EARLY,
    once: bool = False,
) -> Callable[[Callable[[Builder, Any], Any]], Callable[[Builder, Any], Any]]:
    """Add a function `(g, node)` to the table. Its docstring has two paragraphs: the fault, and the replacement."""

    def declare(function: Callable[[Builder, Any], Any]) -> Callable[[Builder, Any], Any]:
        fault, replacement = (" ".join(part.split()) for part in (inspect.getdoc(function) or "\n\n").split("\n\n"))
        rule = rule_for(ops, condition, priority, once=once)(function)
        WORKAROUNDS[function.__name__] = Workaround(function.__name__, fault, replacement, stage, rule)
        return function

    return declare


def rules_at(stage: Stage) -> list[type[Rule]]:
    """The rules of a stage's workarounds."""
    return [row.rule for row in WORKAROUNDS.values() if row.stage is stage]
