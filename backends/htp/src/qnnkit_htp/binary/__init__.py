"""Context binaries: writing a plan, and reading it back."""
