"""Finds the mistakes in an op package's declarations when it is made, and not at some later run, or never."""

import difflib
from collections.abc import Sequence
from typing import NoReturn

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError, listed, suggest
from qnnkit.base.limits import MAX_RANK
from qnnkit.ir.opdef import Inputs, OpDef, Slot
from qnnkit.ir.params import REQUIRED
from qnnkit.ir.references import OFFERED, Reference
from qnnkit.ir.tiling import Tiling
from qnnkit.rewrite.rules import Rule


def refuse(summary: str, remedy: str, cause: str = "") -> NoReturn:
    """Report a package that cannot be."""
    raise QnnError(ErrorCode.BACKEND_ERROR_OP_PACKAGE_REGISTRATION_FAILED, summary, cause, remedy)


def check_names(package: str, ops: Sequence[type[OpDef]], references: Sequence[Reference]) -> None:
    """Each op is the package's own and has a name to itself, and each reference is for one of them."""
    claimed: dict[str, type[OpDef]] = {}
    for op in ops:
        if "op_type" not in vars(op) or op.package != package:
            remedy = f'declare it with `@op("{package}::{op.__name__}")`.'
            refuse(f"op package '{package}' cannot hold the op {op.__name__}.", remedy)
        if (first := claimed.setdefault(op.op_type, op)) is not op:
            refuse(f"both {first.__name__} and {op.__name__} claim the name '{op.op_type}'.", "rename one of them.")
    for formula in references:
        if formula.op not in ops:  # Else a package could change what it is tested against.
            refuse(
                f"op package '{package}' has a reference for {formula.op.__name__}, which is not among its ops.",
                "add the op to `ops`; for a standard op, offer the function as a `Kernel`.",
            )


def check_inputs(op: type[OpDef]) -> None:
    """Its inputs can be told apart, and refer only to earlier ones."""
    for name, value in vars(op).items():
        if isinstance(value, type) and issubclass(value, Slot):
            refuse(f"'{name}' of op '{op.op_type}' is not an input.", f"write `{name} = {value.__name__}()`.")
    for position, slot in enumerate(op.slots):
        summary = f"input '{slot.name}' of op '{op.op_type}' is not valid."
        if isinstance(slot, Inputs) and slot is not op.slots[-1]:
            refuse(summary, "declare it last.", "`Inputs` takes all the remaining inputs.")
        earlier = [each.name for each in op.slots[:position]]
        if slot.like and slot.like not in earlier:
            refuse(summary, suggest(slot.like, earlier, "earlier inputs"), f"'{slot.like}' is not an earlier input.")


def check_tiling(op: type[OpDef]) -> None:
    """Its tiling names inputs of its own."""
    tiling, summary = op.tiling, f"the tiling of op '{op.op_type}' is not valid."
    if tiling is None:
        return
    if not isinstance(tiling, Tiling) or not tiling.inputs or tiling.whole_axes not in range(MAX_RANK):
        refuse(summary, 'write `tiling = Tiling("x")`, with `whole_axes=1` if it needs whole rows.')
    names = [slot.name for slot in op.slots]
    for name in tiling.inputs:
        if name not in names:
            refuse(summary, suggest(str(name), names, "inputs"), f"it has no input {name!r}.")


def check_params(op: type[OpDef]) -> None:
    """Its parameters have types that QNN can pass, defaults of those types, and names that functions can ask for."""
    for name, param in op.declared_params.items():
        summary = f"parameter '{name}' of op '{op.op_type}' is not valid."
        if name in OFFERED:
            refuse(summary, "choose another name.", f"to a reference, {listed(OFFERED)} mean something else.")
        if not param.is_supported:
            remedy = "use float, int, bool, str or an IntEnum, or `tuple[T, ...]` of one; an array is an `Input`."
            refuse(summary, remedy, f"it is annotated {param.annotation!r}.")
        try:
            if param.default is not REQUIRED:
                param.convert(param.default, MAX_RANK)
        except ValueError as reason:
            refuse(summary, "correct the default or the annotation.", f"it {reason}, and is {param.default!r}.")


def check_function(formula: Reference) -> None:
    """A reference or a numpy kernel can be called with what its op has."""
    op, signature = formula.op, formula.signature
    if signature is None or "op_type" not in vars(op):  # Each member of a family of ops has its own parameters.
        return
    summary = f"function {getattr(formula.function, '__name__', formula.function)} does not fit op '{op.op_type}'."
    for name in formula.keywords:
        if name == "state" and not op.stateful:
            refuse(summary, "declare the op `stateful = True`.", "it asks for `state`.")
        if not formula.is_on_offer(name):
            refuse(summary, suggest(name, [*op.declared_params, *OFFERED], "choices"), f"it asks for '{name}'.")
    if not any(isinstance(slot, Inputs) for slot in op.slots):
        try:
            signature.bind(*op.slots, **dict.fromkeys(formula.keywords))
        except TypeError as error:
            inputs, params = listed(slot.name for slot in op.slots), listed(op.declared_params)
            refuse(summary, f"take every input in order ({inputs}), then any parameters ({params}).", f"{error}.")


def check_rule(rule: type[Rule]) -> None:
    """Its constraint is not misspelt, which would let it fire on every match."""
    if rule.constraint is Rule.constraint:
        for name in difflib.get_close_matches("constraint", vars(rule), cutoff=0.8):
            refuse(f"rule {rule.__name__} has '{name}', and no constraint.", "name the method `constraint`.")
