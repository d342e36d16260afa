"""What an annotation makes of a parameter's value."""

from enum import IntEnum

import numpy as np
import pytest

from qnnkit import Axis, DType, Input, OpDef, Positive, QnnError, UInt, op
from qnnkit.ir.params import REQUIRED, NewAxis, Number, Param


class Mode(IntEnum):
    UP = 0
    DOWN = 1


@pytest.mark.parametrize(
    ("annotation", "given", "stored"),
    [
        (float, 1, 1.0),
        (float, 0.1, float(np.float32(0.1))),
        (float, 1e300, float("inf")),
        (int, np.int64(-3), -3),
        (bool, np.bool_(True), True),
        (bool, 0, False),
        (Number, 2**60 + 1, 2**60 + 1),
        (Axis, -1, 2),
        (NewAxis, -1, 3),
        (Mode, "down", Mode.DOWN),
        (Mode, 0, Mode.UP),
        (DType, np.float16, DType.FLOAT16),
        (str, "text", "text"),
        (tuple[Positive, ...], np.array([1, 2]), (1, 2)),
        (tuple[tuple[UInt, UInt], ...], [[0, 1]], ((0, 1),)),
    ],
)
def test_a_value_is_stored_in_one_hashable_form(annotation, given, stored):
    converted = Param("p", annotation).convert(given, rank=3)
    assert (converted, type(converted)) == (stored, type(stored))


@pytest.mark.parametrize(
    ("annotation", "given", "reason"),
    [
        (float, "1", "must be a float"),
        (float, None, "must be a float"),
        (float, 10**400, "too large"),
        (int, 1.5, "integers"),
        (int, 2**63, "too large"),
        (bool, 2, "must be a bool"),
        (UInt, -1, "cannot be negative"),
        (Positive, 0, "must be positive"),
        (Axis, 3, "rank 3"),
        (Mode, "sideways", "'UP', 'DOWN'"),
        (tuple[int, int], [1], "2 entries"),
        (tuple[int, ...], "12", "a sequence"),
    ],
)
def test_a_value_that_does_not_fit_says_why(annotation, given, reason):
    with pytest.raises(ValueError, match=reason):
        Param("p", annotation).convert(given, rank=3)


def test_a_declaration_gives_order_defaults_and_the_wire_form():
    @op("Sample::Op")
    class Sample(OpDef):
        x = Input()
        gain: float
        window: tuple[Positive, Positive] = (1, 1)
        limit: int | None = None

    assert [(each.name, each.default, each.dtype, each.rank) for each in Sample.declared_params.values()] == [
        ("gain", REQUIRED, DType.FLOAT32, 0),
        ("window", (1, 1), DType.UINT32, 1),
        ("limit", None, DType.INT32, 0),
    ]


def test_a_parameter_cannot_hide_an_attribute_of_nodes():
    with pytest.raises(QnnError, match="cannot call an input or parameter 'name'"):

        class Sample(OpDef):
            name: str
