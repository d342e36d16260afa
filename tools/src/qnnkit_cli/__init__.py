"""The `qnnkit` command."""

import sys
from collections.abc import Sequence

from qnnkit_cli import help_cache

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)

    def run() -> int:
        from qnnkit_cli import app  # It loads numpy and every plugin.

        return app.run(words)

    return help_cache.recall(words, run) if argv is None and help_cache.asks_for_help(words) else run()
