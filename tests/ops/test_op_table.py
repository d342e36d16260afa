from qnnkit import ops
from tools import op_table


def test_the_manual_shows_the_ops_as_they_are_declared():
    page = op_table.PAGE.read_text(encoding="utf-8")
    assert page == op_table.updated(page), "run `python -m tools.op_table`"


def test_no_op_that_exists_is_listed_as_missing():
    assert ops.STANDARD.keys().isdisjoint(" ".join(op_table.MISSING.values()).split())
