"""The `qnnkit` command."""

from qnnkit_cli.app import main

__all__ = ["main"]
