"""Converters: functions that build an ONNX op's results from QNN ops.

A converter takes the emitter and the node's inputs, then its attributes by keyword. Its signature is its whole
contract: an attribute that it does not name is refused, and so is a value outside a `Literal` annotation.
It may also ask for `opset`, for `outputs` (how many the node has) and for `wanted` (how many of those matter).
With a default, one of those names is an attribute like any other.
"""

import inspect
import typing
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Literal, TypeVar

from qnnkit.extend import listed
from qnnkit_onnx.base.errors import require

Function = TypeVar("Function", bound=Callable[..., Any])

_CONTEXT = frozenset({"opset", "outputs", "wanted"})


class Converter:
    """A converter, with its signature read."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @cached_property
    def _keywords(self) -> dict[str, inspect.Parameter]:
        parameters = inspect.signature(getattr(self.function, "attributes_of", self.function)).parameters
        return {name: each for name, each in parameters.items() if each.kind is each.KEYWORD_ONLY}

    @cached_property
    def _context(self) -> set[str]:
        return {name for name, each in self._keywords.items() if name in _CONTEXT and each.default is each.empty}

    @cached_property
    def _choices(self) -> dict[str, tuple[Any, ...]]:
        annotations = {name: each.annotation for name, each in self._keywords.items()}
        return {name: typing.get_args(each) for name, each in annotations.items() if typing.get_origin(each) is Literal}

    def check(self, attributes: Mapping[str, Any]) -> None:
        """Refuse attributes that it does not handle. This needs no inputs, so it works behind another failure."""
        for name, value in attributes.items():
            require(name in self._keywords and name not in self._context, f"its attribute '{name}' is not supported.")
            if choices := self._choices.get(name):
                require(value in choices, f"{name}={value!r} is not supported, only {listed(choices)}.")

    def context(self, **offered: int) -> dict[str, int]:
        """What it asks to know about the node."""
        return {name: offered[name] for name in self._context}


CONVERTERS: dict[str, Converter] = {}


def converts(*ops: str) -> Callable[[Function], Function]:
    """Register a function as the converter of these ops: `"Relu"`, or `"Domain::Op"`."""

    def register(function: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(ops, Converter(function)))
        return function

    return register


def forwards_to(other: Callable[..., Any]) -> Callable[[Function], Function]:
    """Declare that a converter passes its attributes on to another, and so takes the same ones."""

    def declare(function: Function) -> Function:
        vars(function)["attributes_of"] = other
        return function

    return declare
