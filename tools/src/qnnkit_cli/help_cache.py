"""Makes `--help` instant. Its text needs every plugin loaded, so it is kept until any file behind it changes."""

import contextlib
import io
import json
import os
import shutil
import sys
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path


def asks_for_help(words: list[str]) -> bool:
    """Whether the words are `--help`, alone or after a command's name."""
    return len(words) in (1, 2) and words[-1] in ("-h", "--help")


def recall(words: list[str], run: Callable[[], int]) -> int:
    """Print what `run` printed last time, if that still holds; otherwise run it."""
    circumstances = repr([words[:-1], sys.executable, sys.path, shutil.get_terminal_size().columns])
    # These are how a plugin is installed or removed.
    installed = [str(path) for folder in sys.path for path in sorted(Path(folder).glob("*-info/entry_points.txt"))]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (`Path`'s can raise.)
    file = Path(home, "qnnkit", "help", f"{zlib.crc32(ascii(circumstances).encode()):08x}.json")
    with contextlib.suppress(OSError, ValueError, TypeError):
        kept_for, kept_installed, stamps, text = json.loads(file.read_bytes())
        if (kept_for, kept_installed, stamps) == (circumstances, installed, _stamps(stamps)):
            print(text, end="", flush=True)
            return 0
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = run()
    print(output.getvalue(), end="")

    from qnnkit import Plugins, QnnError, files

    if status == 0 and not Plugins.installed().failures:
        modules = [path for module in list(sys.modules.values()) if (path := getattr(module, "__file__", None))]
        folders = [str(Path(path).parent) for path in modules if path.endswith("__init__.py")]  # For new modules.
        with contextlib.suppress(OSError, QnnError):
            file.parent.mkdir(parents=True, exist_ok=True)
            stamps = _stamps([*installed, *modules, *folders])
            with files.replacing(file) as stream:
                stream.write(json.dumps([circumstances, installed, stamps, output.getvalue()]).encode())
    return status


def _stamps(paths: Iterable[str]) -> dict[str, int]:
    return {path: Path(path).stat().st_ctime_ns for path in paths}
