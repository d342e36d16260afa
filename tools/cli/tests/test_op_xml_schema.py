"""Exported XML obeys the vendor's schema, as its manual's page "XML OpDef Schema Breakdown" describes it."""

import re
from enum import IntEnum
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import qnnkit
from qnnkit import Axis, DType, Input, Inputs, OpDef, OpPackage, OptionalInput, TensorType, UInt
from qnnkit_cli.package_export import export_notes, export_package

TENSOR = "Name (Description )?Mandatory (Constraint )*(Datatype )+Shape "
CHILDREN = {
    "OpDefCollection": "OpDefList (SupplementalOpDefList )*",
    "OpDefList": "(OpDef )+",
    "OpDef": "Name (Description )?(Reference )*(Input )+(Output )+(Parameter )*(SupportedBackend )+",
    "Description": "(Content |Code )*",
    "Input": f"{TENSOR}(Default )?(Repeated )?(IsStaticTensor )?",
    "Output": f"{TENSOR}(Repeated )?",
    "Parameter": f"{TENSOR}(Default )?(Enumeration )?",
    "Shape": "Rank (Layout )?(Text )?",
    "Enumeration": "(Enum )+",
}
TEXTS = {
    "Datatype": "QNN_DATATYPE_(U?INT_(8|16|32|64)|[SU]FIXED_POINT_(4|8|16|32)|BOOL_8|FLOAT_(16|32|64))",
    "Rank": "SCALAR|[1-4N]D",
    "Mandatory": "true|false",
    "Repeated": "true|false",
}


class Side(IntEnum):
    LEFT = 0
    RIGHT = 1


@qnnkit.op("Every::Kind")
class Kind(OpDef):
    """One of <each> & more."""

    x = Input(qnnkit.FLOATS, min_rank=1)
    scale = OptionalInput([DType.FLOAT32, DType.FLOAT64], shape=())
    count: UInt
    axis: Axis = -1
    epsilon: float = np.float32(0.1)
    limit: int | None = None
    exact: bool = True
    label: str = "é"
    side: Side = "right"
    pads: tuple[tuple[UInt, ...], ...] = ((1, 2), (3, 4))

    def infer(self):
        return [self.x.type, TensorType(self.x.shape, DType.BOOL)]


@qnnkit.op("Every::Total")
class Total(OpDef):
    terms = Inputs([DType.INT32])


PACKAGE = OpPackage(
    "Every",
    [Kind, Total],
    [qnnkit.reference(Kind)(lambda x, scale: (x, x > 0)), qnnkit.reference(Total)(lambda *terms: sum(terms))],
)


def exported(package, folder):
    (definition,) = (path for path in export_package(package, Path(folder)) if path.suffix == ".xml")
    return ElementTree.parse(definition).getroot()


@pytest.mark.parametrize("name", ["Every", "ReluFp16"])
def test_each_element_has_the_documented_children_in_order_and_a_documented_value(name, tmp_path):
    root = exported(PACKAGE if name == "Every" else qnnkit.Plugins.installed().op_package(name), tmp_path)
    assert (root.tag, sorted(root.attrib)) == ("OpDefCollection", ["Domain", "PackageName", "Version"])
    for element in root.iter():
        assert re.fullmatch(CHILDREN.get(element.tag, ""), "".join(f"{child.tag} " for child in element)), element.tag
        assert element.tag in CHILDREN or re.fullmatch(TEXTS.get(element.tag, ".+"), element.text), element.text
    assert "SCALAR" not in [each.findtext("Shape/Rank") for tag in ("Input", "Output") for each in root.iter(tag)]


def test_defaults_are_values_of_their_datatypes(tmp_path):
    fields = ("Name", "Mandatory", "Datatype", "Shape/Rank", "Default")
    assert [tuple(map(each.findtext, fields)) for each in exported(PACKAGE, tmp_path).iter("Parameter")] == [
        ("count", "true", "QNN_DATATYPE_UINT_32", "SCALAR", None),
        ("axis", "false", "QNN_DATATYPE_UINT_32", "SCALAR", "N-1"),
        ("epsilon", "false", "QNN_DATATYPE_FLOAT_32", "SCALAR", "0.1"),
        ("limit", "false", "QNN_DATATYPE_INT_32", "SCALAR", None),
        ("exact", "false", "QNN_DATATYPE_BOOL_8", "SCALAR", "1"),
        ("label", "false", "QNN_DATATYPE_UINT_8", "1D", "[195, 169]"),
        ("side", "false", "QNN_DATATYPE_UINT_32", "SCALAR", "1"),
        ("pads", "false", "QNN_DATATYPE_UINT_32", "2D", "[[1, 2], [3, 4]]"),
    ]


def test_what_does_not_carry_over_is_noted():
    label, inputs = export_notes(PACKAGE)
    assert "'label'" in label
    assert "'Total' takes any number of inputs" in inputs
