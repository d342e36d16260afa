"""The importer's errors and limits."""
