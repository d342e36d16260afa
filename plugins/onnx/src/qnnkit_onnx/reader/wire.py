"""Takes the large weights out of a serialised model, so that protobuf does not copy them twice more."""

from collections.abc import Callable, Iterator
from itertools import count

from qnnkit import Array
from qnnkit_onnx.reader.copies import copies_of

VARINT, FIXED_64, LENGTH_DELIMITED, FIXED_32 = 0, 1, 2, 5

_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9  # Field numbers in ModelProto, GraphProto and TensorProto.
_FIXED_WIDTHS = {FIXED_64: 8, FIXED_32: 4}
_SMALLEST_LIFTED = 4096
_MOST_FIELDS = 1_000_000  # Protobuf is quicker at whatever lies beyond.


def lift_weights(data: memoryview) -> tuple[bytes, dict[int, Array]]:
    """The model without its initializers' large `raw_data`, and a copy of each by the initializer's position.

    Raises `ValueError` if the data ends early or is not a protobuf message.
    """
    lifted: dict[int, memoryview] = {}
    positions = count()

    def strip_initializer(tensor: memoryview) -> bytes:
        position = next(positions)

        def lift(raw: memoryview) -> None:
            lifted[position] = raw

        return bytes(tensor) if len(tensor) < _SMALLEST_LIFTED else _edited(tensor, _RAW_DATA, lift)

    skeleton = _edited(data, _GRAPH, lambda graph: _edited(graph, _INITIALIZER, strip_initializer))
    # The copies are aligned, and safe from a new export over the file.
    return skeleton, dict(zip(lifted, copies_of(list(lifted.values())), strict=True))


def _edited(message: memoryview, number: int, edit: Callable[[memoryview], bytes | None]) -> bytes:
    """A message with each payload of one field replaced, or dropped where `edit` returns `None`."""
    pieces: list[bytes | memoryview] = []
    copied = 0
    for start, payload, end in _occurrences(message, number):
        pieces.append(message[copied:start])
        if (edited := edit(message[payload:end])) is not None:
            pieces += [_encode(number << 3 | LENGTH_DELIMITED), _encode(len(edited)), edited]
        copied = end
    return b"".join([*pieces, message[copied:]])


def _occurrences(message: memoryview, number: int) -> Iterator[tuple[int, int, int]]:
    end = 0
    for _ in range(_MOST_FIELDS):
        if (start := end) == len(message):
            return
        tag, payload = read_varint(message, start)
        if tag < 8 or tag & 7 not in (VARINT, LENGTH_DELIMITED, *_FIXED_WIDTHS):
            raise ValueError("it is in another format, or damaged.")
        if tag & 7 == LENGTH_DELIMITED:
            length, payload = read_varint(message, payload)
            end = payload + length
        else:
            end = read_varint(message, payload)[1] if tag & 7 == VARINT else payload + _FIXED_WIDTHS[tag & 7]
        if end > len(message):
            raise ValueError("it is cut short, or in another format.")
        if tag == number << 3 | LENGTH_DELIMITED:
            yield start, payload, end


def read_varint(message: bytes | memoryview, position: int) -> tuple[int, int]:
    """The number at a position, and the position after it."""
    value = 0
    for index, byte in enumerate(message[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise ValueError("it is cut short, or in another format.")


def _encode(value: int) -> bytes:
    septets = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([*(septet | 0x80 for septet in septets[:-1]), septets[-1]])
