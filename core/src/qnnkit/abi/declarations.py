"""The project's C headers as cffi sees them. They are parsed on first use, not on import."""

import functools
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import cffi

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError, suggest
from qnnkit.native.headers import INCLUDE, INTEGER, c_text, declarations

CData: TypeAlias = Any

ffi = cffi.FFI()
NULL = ffi.NULL

_HEADERS = ("qnn_codes.h", "qnn_properties.h", "qnn_tensor.h", "qnn_options.h", "qnn.h", "qnn_system.h", "qnn_htp.h")
_DEFINE = re.compile(r"^#define (\w+) (.+)$", re.MULTILINE)
# An initializer follows its type, with nothing between.
_INITIALIZER = re.compile(r"^\} (\w+);\s+#define (\w+_INIT) ", re.MULTILINE)

_lock = threading.RLock()
_declared: set[Path] = set()
_macros: dict[str, str] = {}
_initializers: dict[str, str] = {}


def declare(*more: Path) -> None:
    """Have `ffi` read QNN's headers and any others given, each once."""
    with _lock:
        if not _declared:
            ffi.cdef("typedef void *va_list;")  # How both x86-64 and arm64 pass one.
        for header in [*(INCLUDE / name for name in _HEADERS), *more]:
            if header not in _declared:
                _read(header)
                _declared.add(header)


def _read(header: Path) -> None:
    source = c_text(header)
    _macros.update((name, body.strip()) for name, body in _DEFINE.findall(source))
    _initializers.update(_INITIALIZER.findall(source))
    ffi.cdef(declarations(header))


class _Constants:
    """The headers' enumerators and integer macros, as attributes."""

    def __getattr__(self, name: str) -> int:
        try:
            value = int(getattr(libc(), name))
        except (AttributeError, TypeError):
            raise AttributeError(f"QNN's headers have no constant '{name}'") from None
        setattr(self, name, value)
        return value


C = _Constants()


@functools.cache
def libc() -> Any:
    """The C library's functions that QNN's callbacks need."""
    with _lock:
        declare()
        ffi.cdef("int vsnprintf(char *text, size_t size, const char *format, va_list arguments);", override=True)
        return ffi.dlopen(None)


def new(name: str) -> CData:
    """A pointer to a new struct with its documented defaults. Name the type, or its `_INIT` macro."""
    declare()
    type_name = _types_by_initializer().get(name, name)
    try:
        struct = ffi.new(f"{type_name} *")
    except (cffi.CDefError, cffi.FFIError, TypeError):
        remedy = suggest(name, [*_initializers, *_initializers.values()], "structs")
        raise QnnError(
            ErrorCode.COMMON_ERROR_INVALID_ARGUMENT, f"there is no struct '{name}'.", remedy=remedy
        ) from None
    if type_name in _initializers:
        ffi.buffer(struct)[:] = _defaults(type_name)
    return struct


@functools.cache
def _types_by_initializer() -> dict[str, str]:
    return {macro: type_name for type_name, macro in _initializers.items()}


@functools.cache
def _defaults(type_name: str) -> bytes:
    struct = ffi.new(f"{type_name} *")
    for (owner, field), value in zip(_scalars(struct[0]), _values(_initializers[type_name]), strict=False):
        if value:
            setattr(owner, field, value)
    return bytes(ffi.buffer(struct))


def _scalars(struct: CData) -> Iterator[tuple[CData, str]]:
    """The members that an initializer sets, in order: of a union, only the first."""
    seen = set()
    for name, field in ffi.typeof(struct).fields:
        if field.offset not in seen:
            seen.add(field.offset)
            yield from _scalars(getattr(struct, name)) if field.type.kind == "struct" else [(struct, name)]


def _values(initializer: str) -> Iterator[int]:
    for word in re.findall(r"-?\w+", initializer):
        if word in _macros:
            yield from _values(_macros[word])
        else:
            yield 0 if word == "NULL" else int(word, 0) if INTEGER.fullmatch(word) else getattr(C, word)


def text(pointer: CData) -> str:
    """A C string, which may be null. Bytes that are not UTF-8 survive the way back through `c_string`."""
    return str(ffi.string(pointer).decode(errors="surrogateescape")) if pointer else ""


def c_string(value: str) -> CData:
    """A C string that lives as long as the result does."""
    return ffi.new("char[]", value.encode(errors="surrogateescape"))
