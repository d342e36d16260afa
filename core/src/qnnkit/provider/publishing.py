"""A backend as a shared library that exports QNN's C interface."""

import hashlib
import os
import sys
import sysconfig
from pathlib import Path

from qnnkit.base import files
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.plugin.manager import Plugins

_PROVIDER = Path(__file__).parent / "libqnnkit_provider.so"
_SYSTEM_LIBRARY = "libQnnSystem.so"


def library_path(backend: str = "htp") -> str:
    """The path of a library that serves a backend to any QNN client, such as ONNX Runtime or a C program.

    It is a copy in the user's cache, beside the System library and a record of this Python installation.
    """
    Plugins.installed().backend(backend)
    code = files.existing_file(_PROVIDER).read_bytes()
    folders = [os.path.abspath(folder) for folder in sys.path]  # noqa: PTH100 (links must stay as they are)
    strings = [_libpython(), sys.executable, backend, *dict.fromkeys(folders)]
    record = b"".join(os.fsencode(string) + b"\0" for string in strings)
    folder = files.cache_folder("libraries") / hashlib.sha256(code + record).hexdigest()[:16]
    library = folder / f"libqnnkit_{''.join(each if each.isalnum() else '_' for each in backend)}.so"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, content in ((library.with_suffix(".so.record"), record), (library, code)):
            if not path.exists() or path.read_bytes() != content:
                with files.replacing(path) as file:
                    file.write(content)
        if not (folder / _SYSTEM_LIBRARY).is_symlink():
            (folder / _SYSTEM_LIBRARY).symlink_to(library.name)
    except FileExistsError:
        pass  # Another process made the same link.
    except OSError as error:
        raise QnnError(
            ErrorCode.COMMON_ERROR_SYSTEM,
            f"backend '{backend}' cannot be published in '{folder}'.",
            f"{error}.",
            "set XDG_CACHE_HOME to a folder that you can write to.",
        ) from None
    return str(library)


def _libpython() -> str:
    """This Python as a shared library, or nothing. Its build may have been moved since it was configured."""
    name = sysconfig.get_config_var("INSTSONAME") or ""
    names = [name, f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0"]
    folders = [Path(sys.base_prefix, "lib"), Path(sysconfig.get_config_var("LIBDIR") or sys.base_prefix)]
    candidates = (folder / each for folder in folders for each in names if ".so" in each)
    return next((str(path) for path in candidates if path.is_file()), "")
