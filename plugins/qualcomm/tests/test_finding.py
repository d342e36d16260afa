"""Finding the library and the chip, which needs no library."""

import importlib.util
import platform
from types import SimpleNamespace

import pytest

import qnnkit
from qnnkit import QnnError
from qnnkit.targets.chips import CHIPS, find_chip
from qnnkit_qualcomm.locate import find_library, supported


def test_without_the_library_it_says_how_to_get_it(monkeypatch):
    monkeypatch.delenv("QNN_SDK_ROOT", raising=False)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(QnnError, match=r"pip install 'qnnkit\[qualcomm\]'"):
        qnnkit.open_backend("qualcomm")


def test_an_sdk_comes_first_and_a_wrong_one_is_not_passed_over(tmp_path, monkeypatch):
    monkeypatch.setenv("QNN_SDK_ROOT", str(tmp_path))
    with pytest.raises(QnnError, match="QNN_SDK_ROOT is"):
        find_library()
    for folder in ("aarch64-android", "aarch64-oe-linux-gcc11.2", "x86_64-linux-clang"):
        (tmp_path / "lib" / folder).mkdir(parents=True)
        (tmp_path / "lib" / folder / "libQnnHtp.so").touch()
    assert find_library().parent.name.startswith(platform.machine()) and "linux" in find_library().parent.name


def test_an_old_sdk_is_refused():
    with pytest.raises(QnnError, match=r"older than 2\.51"):
        supported(SimpleNamespace(api_version=(2, 32, 0), library="libQnnHtp.so"))


@pytest.mark.parametrize("typed", ["SM8650", " sm8650 ", "Snapdragon 8 Gen 3", "8gen3", "57", 57])
def test_a_chip_is_found_however_it_is_typed(typed):
    assert find_chip(typed).model == 57


def test_every_name_is_one_chips():
    assert all(find_chip(name) is chip for chip in CHIPS for name in (chip.name, chip.sold_as, chip.model) if name)


def test_an_unknown_chip_gets_a_suggestion():
    with pytest.raises(QnnError, match="did you mean 'SM8650'"):
        find_chip("SM865O")
    with pytest.raises(QnnError, match="no chip ''"):
        find_chip("")
