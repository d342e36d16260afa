"""The report, as a record, as text and as a page."""
