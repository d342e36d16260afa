"""How an op's work divides."""

from dataclasses import dataclass


@dataclass(frozen=True, init=False)
class Tiling:
    """Says that any part of an op's one output can be computed from the same part of the named `inputs`.

    They broadcast as numpy's do, and the other inputs are read whole. The last `whole_axes` axes are never cut.
    """

    inputs: tuple[str, ...]
    whole_axes: int

    def __init__(self, *inputs: str, whole_axes: int = 0) -> None:
        object.__setattr__(self, "inputs", inputs)
        object.__setattr__(self, "whole_axes", whole_axes)
