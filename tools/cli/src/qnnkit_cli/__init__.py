"""The `qnnkit` command."""

import sys
from collections.abc import Sequence

from qnnkit_cli import overview

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    if words in (["--help"], ["-h"]) and overview.has_only_own_plugins():
        print(overview.page(overview.SUMMARIES), end="")
        return 0

    from qnnkit_cli import app  # It loads numpy and every plugin.

    return app.run(words)
