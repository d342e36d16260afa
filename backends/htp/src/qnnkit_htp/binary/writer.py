"""Writes context binaries, as docs/file-format.md specifies. runtime/binary.c reads them."""

import struct
from collections.abc import Mapping
from importlib import metadata

import numpy as np

from qnnkit import Array, ErrorCode, QnnError, TensorType
from qnnkit.sizes import Expr
from qnnkit_htp.native import ffi, lib
from qnnkit_htp.plan.plan import Plan, require_c_kernels

MAGIC = b"\x89qnnkit\n"
_HEADER_BYTES = 40


def write_binary(plans: Mapping[str, Plan]) -> list[bytes | memoryview]:
    """The file in pieces, of which the weights are not copies."""
    weights = _Weights()
    graphs = b"".join(_graph(name, plan, weights) for name, plan in plans.items())
    directory = _text(_producer()) + weights.table() + _words(len(plans)) + graphs
    end, body = _HEADER_BYTES + len(directory), list[bytes | memoryview]()
    for weight in weights.contents:
        padding = bytes(-end % lib.QK_BINARY_ALIGNMENT)
        body += [padding, weight.data]
        end += len(padding) + len(weight)
    checked = _words(end, len(directory) // 8) + directory
    version = max((plan.format_version for plan in plans.values()), default=1)
    return [MAGIC + struct.pack("<2Q", version, _checksum(checked)) + checked, *body]


class _Weights:
    """Numbers the distinct byte strings among all the graphs' constants."""

    def __init__(self) -> None:
        self.contents: list[Array] = []
        self._checksums: list[int] = []
        self._by_checksum: dict[int, int] = {}

    def number(self, constant: Array) -> int:
        content = constant.reshape(-1).view(np.uint8)
        checksum = _checksum(content)
        earlier = self._by_checksum.get(checksum)
        if earlier is None or not np.array_equal(content, self.contents[earlier]):
            self._by_checksum[checksum] = len(self.contents)
            self.contents.append(content)
            self._checksums.append(checksum)
        return self._by_checksum[checksum]

    def table(self) -> bytes:
        rows = zip(map(len, self.contents), self._checksums, strict=True)
        return _words(len(self.contents)) + b"".join(struct.pack("<2Q", *row) for row in rows)


def _graph(name: str, plan: Plan, weights: _Weights) -> bytes:
    require_c_kernels(plan, "saved")
    kernels = [("", each) if isinstance(each, str) else (each.package, each.symbol) for each in plan.kernels]
    return b"".join(
        [
            _text(name),
            _words(len(plan.kernels)),
            *(_text(part) for kernel in kernels for part in kernel),
            _words(len(plan.constants), *map(weights.number, plan.constants)),
            _words(len(plan.words)),
            plan.words.tobytes(),
            *(_port(*each) for ports in (plan.inputs, plan.outputs) for each in ports.items()),
            *(_text(node) for node, _ in plan.steps),
            *map(_text, plan.guards),
        ]
    )


def _port(name: str, declared: TensorType) -> bytes:
    pieces = [_text(name), _words(declared.dtype.value)]
    for size, maximum in zip(declared.shape, declared.max_shape, strict=True):
        if isinstance(size, Expr):
            pieces += [_words(-1 if maximum is None or maximum >> 63 else maximum), _text(str(size))]
    if encoding := declared.quantization:
        pieces.append(_words(-1 if encoding.axis is None else encoding.axis, len(encoding.scale)))
        pieces += [struct.pack("<dq", *pair) for pair in zip(encoding.scale, encoding.offset, strict=True)]
    return b"".join(pieces)


def _words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}q", *values)


def _text(text: str) -> bytes:
    if "\0" in text:
        summary = f"the name {text!r} cannot be saved."
        raise QnnError(ErrorCode.CONTEXT_ERROR_GET_BINARY_FAILED, summary, "it has a NUL character.", "rename it.")
    encoded = text.encode(errors="replace")
    words = len(encoded) // 8 + 1
    return _words(words) + encoded.ljust(8 * words, b"\0")


def _checksum(data: bytes | Array) -> int:
    return int(lib.qk_checksum(ffi.from_buffer(data), len(data)))


def _producer() -> str:
    try:
        return f"qnnkit {metadata.version('qnnkit')}"
    except metadata.PackageNotFoundError:  # A vendored copy of the tree.
        return "qnnkit"
