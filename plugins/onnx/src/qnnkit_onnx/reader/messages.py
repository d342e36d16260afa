"""Decodes the messages of an ordinary ONNX file, since importing onnx and protobuf takes longer than many a load.

They have the attributes of onnx's own classes, so the reader takes either. A file with anything else is left to those.
"""

import struct
from collections.abc import Callable, Collection
from typing import Any, ClassVar, TypeVar

from qnnkit_onnx.base.errors import InvalidModelError
from qnnkit_onnx.reader.wire import FIXED_32, LENGTH_DELIMITED, VARINT, read_varint

T = TypeVar("T")

_DEEPEST = 64
_LONGEST_LIST = 1 << 16  # In bytes. Protobuf is quicker at a longer one.
_DEFAULTS = {int: 0, float: 0.0, str: "", bytes: b""}
_WIRE_TYPES = {int: VARINT, float: FIXED_32}


class Field:
    """A field's number, and what it holds: a Python type, or the name of a message."""

    def __init__(self, number: int, kind: type | str, *, repeated: bool = False) -> None:
        self.number, self.kind, self.repeated = number, kind, repeated

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, message: object, owner: type) -> Any:
        """Its value in a message that leaves it out."""
        if self.repeated:
            return ()
        return _MESSAGES[self.kind](b"", 0, 0, 0) if isinstance(self.kind, str) else _DEFAULTS[self.kind]


class Message:
    """Raises `LookupError` or `ValueError` at a field that is not declared, is given twice or is damaged."""

    _by_tag: ClassVar[dict[int, Field | None]]

    def __init_subclass__(cls, skipped: Collection[int] = ()) -> None:
        """`skipped` are the numbers of texts and messages that a load does not need."""
        _MESSAGES[cls.__name__] = cls
        cls._by_tag = dict.fromkeys(number << 3 | LENGTH_DELIMITED for number in skipped)
        for field in (field for field in vars(cls).values() if isinstance(field, Field)):
            cls._by_tag[field.number << 3 | _WIRE_TYPES.get(field.kind, LENGTH_DELIMITED)] = field  # type: ignore[arg-type]
            if field.repeated:  # Numbers may be packed.
                cls._by_tag[field.number << 3 | LENGTH_DELIMITED] = field

    def __init__(self, data: bytes, start: int, end: int, depth: int) -> None:
        if depth > _DEEPEST:
            raise ValueError("it is nested deeply")
        self._span = data, start, end
        fields, values, position = self._by_tag, self.__dict__, start
        while position < end:
            tag, position = (data[position], position + 1) if data[position] < 0x80 else read_varint(data, position)
            field: Any = fields[tag]
            value: Any
            if tag & 7 == FIXED_32:
                (value,), position = _floats(data[position : position + 4]), position + 4
            else:
                value, position = (data[position], position + 1) if data[position] < 0x80 else _integer(data, position)
            if tag & 7 == LENGTH_DELIMITED:
                first, position = position, position + value
                if not first <= position <= end:
                    raise ValueError("a field is cut short")
                if field is None:
                    continue
                if (kind := field.kind) is str:
                    value = data[first:position].decode()
                elif kind is bytes:
                    value = data[first:position]
                elif type(kind) is str:
                    value = _MESSAGES[kind](data, first, position, depth + 1)
                else:
                    values.setdefault(field.name, []).extend(_PACKED[kind](data[first:position]))
                    continue
            if field.repeated:
                values.setdefault(field.name, []).append(value)
            elif values.setdefault(field.name, value) is not value:
                raise ValueError("a field is given twice")
        if position != end:
            raise ValueError("a field is cut short")

    def HasField(self, name: str) -> bool:
        """Whether the file gives a field."""
        return name in self.__dict__


_MESSAGES: dict[str, type[Message]] = {}


class ModelProto(Message, skipped=(2, 3, 4, 6, 14)):
    ir_version = Field(1, int)
    model_version = Field(5, int)
    graph = Field(7, "GraphProto")
    opset_import = Field(8, "OperatorSetIdProto", repeated=True)
    functions = ()


class OperatorSetIdProto(Message):
    domain = Field(1, str)
    version = Field(2, int)


class GraphProto(Message, skipped=(2, 10, 13, 14, 16)):
    node = Field(1, "NodeProto", repeated=True)
    initializer = Field(5, "TensorProto", repeated=True)
    input = Field(11, "ValueInfoProto", repeated=True)
    output = Field(12, "ValueInfoProto", repeated=True)
    sparse_initializer = ()


class NodeProto(Message, skipped=(6, 9)):
    input = Field(1, str, repeated=True)
    output = Field(2, str, repeated=True)
    name = Field(3, str)
    op_type = Field(4, str)
    attribute = Field(5, "AttributeProto", repeated=True)
    domain = Field(7, str)
    overload = Field(8, str)


class AttributeProto(Message, skipped=(13,)):
    name = Field(1, str)
    f = Field(2, float)
    i = Field(3, int)
    s = Field(4, bytes)
    t = Field(5, "TensorProto")
    g = Field(6, "GraphProto")
    floats = Field(7, float, repeated=True)
    ints = Field(8, int, repeated=True)
    strings = Field(9, bytes, repeated=True)
    type = Field(20, int)
    ref_attr_name = ""


class TensorProto(Message, skipped=(12, 16)):
    dims = Field(1, int, repeated=True)
    data_type = Field(2, int)
    float_data = Field(4, float, repeated=True)
    int32_data = Field(5, int, repeated=True)
    int64_data = Field(7, int, repeated=True)
    name = Field(8, str)
    raw_data = Field(9, bytes)
    external_data = Field(13, "StringStringEntryProto", repeated=True)
    data_location = Field(14, int)


class StringStringEntryProto(Message):
    key = Field(1, str)
    value = Field(2, str)


class ValueInfoProto(Message, skipped=(3, 4)):
    name = Field(1, str)
    type = Field(2, "TypeProto")


class TypeProto(Message, skipped=(6,)):
    tensor_type = Field(1, "Tensor")


class Tensor(Message):
    elem_type = Field(1, int)
    shape = Field(2, "TensorShapeProto")


class TensorShapeProto(Message):
    dim = Field(1, "Dimension", repeated=True)


class Dimension(Message, skipped=(3,)):
    dim_value = Field(1, int)
    dim_param = Field(2, str)


def decode_model(data: bytes) -> Any:
    """A serialised model's message: one of these if it is ordinary, and otherwise onnx's."""
    try:
        return ModelProto(data, 0, len(data), 0)
    except (LookupError, ValueError):
        return _by_onnx("ModelProto", data)


def as_onnx(message: T) -> T:
    """The message in onnx's own class, with the fields that were skipped."""
    if not isinstance(message, Message):
        return message
    data, start, end = message._span
    return _by_onnx(type(message).__name__, data[start:end])  # type: ignore[no-any-return]


def _by_onnx(kind: str, data: bytes) -> Any:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        return getattr(onnx, kind).FromString(data)
    except DecodeError:
        raise InvalidModelError("it is damaged, nested too deeply, or in another format.") from None


def _integer(data: bytes, position: int) -> tuple[int, int]:
    value, position = read_varint(data, position)
    return (value + (1 << 63)) % (1 << 64) - (1 << 63), position


def _integers(packed: bytes) -> list[int]:
    if len(packed) > _LONGEST_LIST:
        raise ValueError("a list is long")
    values, position = [], 0
    while position < len(packed):
        value, position = _integer(packed, position)
        values.append(value)
    return values


def _floats(packed: bytes) -> list[float]:
    if len(packed) > _LONGEST_LIST or len(packed) % 4:
        raise ValueError("a list is long, or cut short")
    return [*struct.unpack(f"<{len(packed) // 4}f", packed)]


_PACKED: dict[object, Callable[[bytes], list[Any]]] = {int: _integers, float: _floats}
