import json

import pytest

from qnnkit import ErrorCode, QnnError
from qnnkit.base.explain import explain, parse_handle
from qnnkit_cli import main


@pytest.mark.parametrize("code", list(ErrorCode))
def test_every_code_has_a_name_causes_and_a_remedy(code):
    known = explain(code)
    assert known.name == QnnError(code, "").name
    assert known.causes.endswith(".") and known.remedy.endswith(".")


@pytest.mark.parametrize(
    "typed",
    [
        *["1002", " 1002.", "0x3ea", "0X3EA", "3ea", "1,002", "0x2a000003eaULL", str(7 << 40 | 1002), "-64534"],
        *["QNN_COMMON_ERROR_MEM_ALLOC", "common_error_mem_alloc"],
    ],
)
def test_a_code_is_read_however_a_log_prints_it(typed):
    assert explain(parse_handle(typed)).code == 1002


@pytest.mark.parametrize("typed", ["", "relu", "1.5", str(1 << 64), "9" * 5000, "QNN_COMMON_ERROR_MEM_ALOC"])
def test_what_is_no_code_is_refused(typed):
    with pytest.raises(QnnError, match="is not a QNN error code"):
        parse_handle(typed)


def test_an_unknown_code_is_placed_in_its_family():
    assert "graph codes" in explain(6999).causes
    assert "none of QNN's ranges" in explain(7).causes


def test_the_command(capsys):
    assert main(["explain", "0x2a00001774"]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("6004 QNN_GRAPH_ERROR_INVALID_TENSOR") and "low 16 bits" in printed
    assert main(["explain", "1002", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["code"], report["name"]) == (1002, "QNN_COMMON_ERROR_MEM_ALLOC")
    assert "graphFinalize" in report["causes"]
    assert main(["explain", "relu"]) == 2
