"""The vendor's op definition XML, read into and written from one plain form."""

from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from qnnkit import DType, QnnError
from qnnkit.extend import files
from qnnkit.tooling import printable, usage_error

_BACKEND = "HTP"
_FAMILIES = ("INT", "UINT", "FLOAT", "SFIXED_POINT", "UFIXED_POINT", "BOOL")
_RANKS = {"SCALAR": 0, "1D": 1, "2D": 2, "3D": 3, "4D": 4}
_LARGEST_FILE = 16 << 20


def datatype_name(dtype: DType) -> str:
    """A type's constant in QNN's headers."""
    return f"QNN_DATATYPE_{_FAMILIES[dtype.value >> 8]}_{dtype.bits}"


_DATATYPES = {datatype_name(dtype): dtype for dtype in DType}


@dataclass(frozen=True)
class Operand:
    """An input, an output or a parameter. No `rank` means any, as no `dtypes` does in one that was read."""

    name: str
    dtypes: tuple[DType, ...] = ()
    rank: int | None = None
    mandatory: bool = True
    repeated: bool = False
    default: str | None = None
    choices: tuple[str, ...] = ()
    """The names of its values, numbered from 0."""


@dataclass(frozen=True)
class OpEntry:
    """One op."""

    name: str
    description: str
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]
    params: Sequence[Operand]


class _WithoutDoctype(ElementTree.TreeBuilder):
    """It drops namespaces, and refuses the declarations through which a small file can expand to a vast one."""

    def start(self, tag: str, attributes: dict[str, str], /) -> Element:
        return super().start(tag.rpartition("}")[2], attributes)

    def doctype(self, *_: object) -> None:
        raise ValueError("it has a DOCTYPE")


def read_ops(path: files.PathLike) -> list[OpEntry]:
    """The ops of a file, with the types that its supplement for the HTP, or else its first one, gives them."""
    text = files.map_file(path)
    try:
        if len(text) > _LARGEST_FILE:
            raise ValueError(f"it is larger than {_LARGEST_FILE >> 20} MiB")
        root = ElementTree.fromstring(bytes(text).lstrip(b" \t\r\n"), ElementTree.XMLParser(target=_WithoutDoctype()))
        lists = sorted(root.iterfind("SupplementalOpDefList"), key=lambda each: each.get("Backend") == _BACKEND)
        supplements = {_name(each): each for group in lists for each in group.iterfind("SupplementalOpDef")}
        ops = [_read_op(each, supplements.get(_name(each))) for each in root.iterfind("OpDefList/OpDef")]
        if not ops:
            raise ValueError("it has no OpDefList with an OpDef in it")
        if len({op.name for op in ops}) < len(ops):
            raise ValueError("two of its ops have one name")
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise _unreadable(path, error) from None
    return ops


def _unreadable(path: files.PathLike, error: Exception) -> QnnError:
    remedy = "pass an OpDefCollection, as qnn-op-package-generator takes; `qnnkit export ReluFp16` writes one."
    return usage_error(f"'{path}' is not an op definition file.", remedy, f"{error}.")


def _text(element: Element, path: str) -> str:
    return " ".join((element.findtext(path) or "").split())


def _name(element: Element) -> str:
    if not (name := _text(element, "Name")):
        raise ValueError(f"an <{element.tag}> has no <Name>")
    return name


def _read_op(element: Element, supplement: Element | None) -> OpEntry:
    refined = {(each.tag, _text(each, "Name")): each for each in (() if supplement is None else supplement)}
    inputs, outputs, params = (
        [_read_operand(each, refined.get((tag, _name(each)))) for each in element.iterfind(tag)]
        for tag in ("Input", "Output", "Parameter")
    )
    if not inputs or not outputs or "::" in _name(element):
        raise ValueError(f"op '{_name(element)}' needs a plain name, an <Input> and an <Output>")
    return OpEntry(_name(element), _text(element, "Description/Content"), inputs, outputs, params)


def _read_operand(element: Element, supplement: Element | None) -> Operand:
    source = supplement if supplement is not None and supplement.find("Datatype") is not None else element
    names = [_text(each, ".") for each in source.iterfind("Datatype")]
    if unknown := set(names) - {*_DATATYPES, "BACKEND_SPECIFIC", "QNN_DATATYPE_STRING"}:
        raise ValueError(f"'{_name(element)}' has the unknown type '{min(unknown)}'")
    return Operand(
        _name(element),
        tuple(_DATATYPES[name] for name in names if name in _DATATYPES),
        _RANKS.get(_text(element, "Shape/Rank").upper()),
        mandatory=_text(element, "Mandatory").lower() not in ("false", "0"),
        repeated=_text(element, "Repeated").lower() in ("true", "1"),
        default=_text(element, "Default") or None,
        choices=tuple(_text(each, ".") for each in element.iterfind("Enumeration/Enum")),
    )


def write_ops(package: str, ops: Sequence[OpEntry]) -> bytes:
    """The file for a package on the HTP."""
    root = Element("OpDefCollection", PackageName=package, Domain=package, Version="1.0")
    listing = SubElement(root, "OpDefList")
    for op in ops:
        element = SubElement(listing, "OpDef")
        _add(element, "Name", op.name)
        _add(SubElement(element, "Description"), "Content", op.description)
        for tag, operands in [("Input", op.inputs), ("Output", op.outputs), ("Parameter", op.params)]:
            for operand in operands:
                _write_operand(SubElement(element, tag), operand)
        _add(element, "SupportedBackend", _BACKEND)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "UTF-8", xml_declaration=True)) + b"\n"


def _write_operand(element: Element, operand: Operand) -> None:
    _add(element, "Name", operand.name)
    _add(element, "Mandatory", str(operand.mandatory).lower())
    for dtype in operand.dtypes:
        _add(element, "Datatype", datatype_name(dtype))
    _add(SubElement(element, "Shape"), "Rank", next((key for key in _RANKS if _RANKS[key] == operand.rank), "ND"))
    if operand.default is not None:
        _add(element, "Default", operand.default)
    if operand.repeated:
        _add(element, "Repeated", "true")
    if operand.choices:
        enumeration = SubElement(element, "Enumeration")
        for choice in operand.choices:
            _add(enumeration, "Enum", choice)


def _add(parent: Element, tag: str, text: str) -> None:
    SubElement(parent, tag).text = printable(text)
