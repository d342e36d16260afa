"""The options that a backend declares, and the checking of what users give for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError, listed, suggest

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_KINDS: dict[type, tuple[type, str]] = {
    bool: (bool, "true or false"),
    int: (Integral, "an integer"),
    float: (Real, "a number"),
    str: (str, "text"),
}


@dataclass(frozen=True)
class Option:
    """A setting of one backend, which users give in `options={...}` or as `--option KEY=VALUE`."""

    name: str
    type: type
    """`bool`, `int`, `float` or `str`. Text is converted to it."""
    doc: str
    """A sentence for `qnnkit backends`, which also says what holds if it is left out."""
    default: Any = None
    choices: Sequence[Any] | None = None
    """The values that it may have, such as a `range`."""

    @property
    def takes(self) -> str:
        """The values that it takes, in words."""
        if isinstance(self.choices, range):
            return f"{self.choices[0]} to {self.choices[-1]}"
        return _KINDS[self.type][1] if self.choices is None else f"one of {listed(self.choices)}"

    def _convert(self, given: object) -> Any:
        """Raises `KeyError` or `ValueError` for a value that it does not take."""
        if self.type is bool:
            return _BOOLEANS[str(given).strip().lower()]
        if isinstance(given, bool) or not isinstance(given, str | _KINDS[self.type][0]):
            raise ValueError(given)
        value = self.type(given)
        if self.choices is not None and value not in self.choices:
            raise ValueError(given)
        return value


def option_values(declared: Sequence[Option], given: Mapping[str, object], backend: str) -> dict[str, Any]:
    """Every declared option's value: the one given, in its type, or else the default."""
    code = ErrorCode.BACKEND_ERROR_INVALID_CONFIG
    if not isinstance(given, Mapping):
        raise QnnError(code, f"{given!r} is not a set of options.", remedy="pass a dict, from names to values.")
    by_name = {option.name: option for option in declared}
    values = {option.name: option.default for option in declared}
    for name, value in given.items():
        if not (option := by_name.get(name)):
            elsewhere = "it takes none; `qnnkit backends` lists each backend's options."
            remedy = suggest(name, by_name, "options") if by_name else elsewhere
            raise QnnError(code, f"backend '{backend}' has no option {name!r}.", remedy=remedy)
        try:
            values[name] = option.default if value is None else option._convert(value)
        except (KeyError, ValueError):
            raise QnnError(code, f"option '{name}' cannot be {value!r}.", remedy=f"it takes {option.takes}.") from None
    return values
