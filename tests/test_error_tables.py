"""The error codes are declared in one header, and the other tables follow it."""

import pytest

from tools.error_tables import ROOT, TABLES


@pytest.mark.parametrize("name", TABLES)
def test_a_derived_table_is_current(name):
    assert (ROOT / name).read_text("utf-8") == TABLES[name](), "run `python -m tools.error_tables`"
