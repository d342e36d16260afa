"""Backends' options, and the chips' rules."""

import pytest

import qnnkit
from qnnkit import DType, QnnError
from qnnkit.extend import Driver, Option
from qnnkit.targets import find_chip


class Tunable(Driver):
    name = "tunable"
    declared_options = (
        Option("level", int, "How hard it tries.", default=2, choices=range(1, 4)),
        Option("fast", bool, "Whether it hurries.", default=False),
    )

    def prepare(self, program, options):
        raise NotImplementedError


@pytest.mark.parametrize(
    ("given", "values"),
    [
        (None, {"level": 2, "fast": False}),
        ({"level": 3, "fast": True}, {"level": 3, "fast": True}),
        ({"level": "1", "fast": "False"}, {"level": 1, "fast": False}),
    ],
)
def test_the_driver_gets_every_option_in_its_type(given, values):
    with qnnkit.open_backend(Tunable, options=given) as backend:
        assert backend.driver.option_values == values


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"levle": 1}, "did you mean 'level'"),
        ({"level": 4}, "1 to 3"),
        ({"level": 1.5}, "1 to 3"),
        ({"level": True}, "1 to 3"),
        ({"fast": "maybe"}, "true or false"),
        (["level=1"], "pass a dict"),
    ],
)
def test_a_wrong_option_is_refused(given, message):
    with pytest.raises(QnnError, match=message):
        qnnkit.open_backend(Tunable, options=given)


def test_a_backend_without_options_takes_none():
    with pytest.raises(QnnError, match="backend 'cpu' has no option 'vtcm_mb'"):
        qnnkit.open_backend("cpu", options={"vtcm_mb": 2})


def test_wide_products_need_v73():
    old, new = find_chip("QCS6490").quantization, find_chip("SM8650").quantization
    assert old.weight_bits("MatMul", 16, constant=False) == (8,)
    assert new.weight_bits("MatMul", 16, constant=False) == (8, 16)
    assert new.weight_bits("MatMul", 8, constant=False) == (8,)
    assert old.weight_bits("Conv", 16) == old.weight_bits("Conv2d", 16) == (4, 8)
    assert new.output_encoding("Tanh", DType.UFIXED16) == (2**-15, 32768)
