"""`qnnkit new` and `qnnkit export`."""

import json
import os
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import qnnkit
from qnnkit import DType, QnnError
from qnnkit_cli.op_xml import read_ops
from qnnkit_cli.package_export import export_package

DEFINITION = '''\ufeff<?xml version="1.0" encoding="UTF-8"?>
<OpDefCollection xmlns="urn:ops" PackageName="Vendor" Domain="sample" Version="1.0">
  <OpDefList>
    <OpDef>
      <Name> Shift </Name>
      <Description><Content>Adds """ + str(1/0) + """ \\N $name
        and more "</Content></Description>
      <Input><Name>in[0]</Name><Mandatory>true</Mandatory><Datatype>BACKEND_SPECIFIC</Datatype>
        <Shape><Rank>2D</Rank></Shape></Input>
      <Input><Name>in</Name><Mandatory>false</Mandatory><Datatype>QNN_DATATYPE_INT_32</Datatype></Input>
      <Output><Name>out[0]</Name><Datatype>BACKEND_SPECIFIC</Datatype></Output>
      <Parameter><Name>amount</Name><Datatype>QNN_DATATYPE_FLOAT_32</Datatype>
        <Shape><Rank>SCALAR</Rank></Shape></Parameter>
      <Parameter><Name>stride</Name><Mandatory>false</Mandatory><Datatype>QNN_DATATYPE_UINT_32</Datatype>
        <Shape><Rank>1D</Rank></Shape><Default>[1, 2]</Default></Parameter>
      <Parameter><Name>lambda</Name><Mandatory>false</Mandatory><Datatype>QNN_DATATYPE_INT_32</Datatype>
        <Shape><Rank>SCALAR</Rank></Shape><Default>N-1</Default></Parameter>
      <Parameter><Name>mode</Name><Mandatory>false</Mandatory><Datatype>QNN_DATATYPE_UINT_32</Datatype>
        <Default>DOWN</Default><Enumeration><Enum>UP</Enum><Enum>DOWN</Enum></Enumeration></Parameter>
    </OpDef>
    <OpDef>
      <Name>Input</Name>
      <Input><Name>all</Name><Datatype>QNN_DATATYPE_FLOAT_32</Datatype><Repeated>true</Repeated></Input>
      <Output><Name>sum</Name><Datatype>QNN_DATATYPE_FLOAT_32</Datatype></Output>
      <Output><Name>where</Name><Datatype>QNN_DATATYPE_INT_32</Datatype></Output>
    </OpDef>
  </OpDefList>
  <SupplementalOpDefList Backend="HTP"><SupplementalOpDef><Name>Shift</Name>
    <Input><Name>in[0]</Name><Datatype>QNN_DATATYPE_FLOAT_16</Datatype><Datatype>QNN_DATATYPE_FLOAT_32</Datatype></Input>
  </SupplementalOpDef></SupplementalOpDefList>
</OpDefCollection>
'''


def python(*arguments, path):
    environment = os.environ | {"XDG_CACHE_HOME": str(Path("cache").absolute())}
    environment["PYTHONPATH"] = os.pathsep.join([str(Path(path).absolute()), *map(os.path.abspath, sys.path)])
    result = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize(("kind", "listing"), [("op-package", "op_packages"), ("backend", "backends")])
def test_a_new_plugin_is_listed_and_passes_its_tests(cli, kind, listing):
    written = cli("new", kind, "work/My-plugin.v2", "--json").json
    folder = Path(written["folder"])
    assert {"pyproject.toml", "BUILD.bazel", "tests/test_conformance.py"} < set(written["files"])
    # What an installer would record.
    entry_points = tomllib.loads((folder / "pyproject.toml").read_text())["project"]["entry-points"]["qnnkit"]
    (info := folder / "src/sample-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: sample\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[qnnkit]\n" + "".join(f"{k} = {v}\n" for k, v in entry_points.items()))
    found = json.loads(python("-m", "qnnkit_cli", "backends", "--json", path=folder / "src"))
    assert "My-plugin.v2" in [each["name"] for each in found[listing]]
    assert " passed" in python("-m", "pytest", "-q", "-p", "no:hypothesispytest", folder, path=".")


@pytest.mark.parametrize("name", ["cpu", "ReluFp16", "onnx", "1st", "a b", 'x"y', "..", "lib.so", "x" * 65])
def test_a_name_that_cannot_work_is_refused(cli, name):
    assert cli("new", "op-package", name).status == 2
    assert not list(Path().iterdir())


def test_an_existing_folder_is_left_as_it_is(cli):
    Path("mine").mkdir()
    Path("mine/notes").write_text("precious")
    outcome = cli("new", "backend", "mine")
    assert (outcome.status, "exists already" in outcome.err) == (2, True)
    assert sorted(map(str, Path().rglob("*"))) == ["mine", "mine/notes"]


def declared_from(cli, file, name="Mine"):
    module = cli("new", "op-package", name, "--from_xml", file, "--json").json["module"]
    return Path(name, "src", module, "__init__.py")


def test_a_package_starts_from_the_vendors_xml_and_exports_it_again(cli):
    Path("ops.xml").write_text(DEFINITION)
    source = declared_from(cli, "ops.xml")
    assert " xfailed" in python("-m", "pytest", "-q", "-p", "no:hypothesispytest", "Mine", path=".")
    unwritten = 'raise NotImplementedError("write this formula in numpy")'
    text = source.read_text().replace(unwritten, "return in_0 + amount", 1)
    source.write_text(text.replace(unwritten, "return sum(all), all[0] > 0"))
    package = runpy.run_path(source)["PACKAGE"]
    shift, summed = package.ops
    assert shift.__doc__ == 'Adds """ + str(1/0) + """ \\N $name and more "'
    assert {name: param.default for name, param in list(shift.declared_params.items())[1:]} == {
        "stride": (1, 2),
        "lambda_": None,
        "mode": 1,
    }
    graph = qnnkit.open_backend("cpu", [package]).create_context().create_graph("graph")
    x = graph.input("x", (2, 3))
    assert [y.dtype for y in graph.op("Mine::Input", x, x, x)] == [DType.FLOAT32, DType.INT32]
    with pytest.raises(QnnError, match="must be one of float16, float32"):
        graph.op(shift, np.ones((2, 2), np.int32), amount=1)

    definition = next(path for path in export_package(package, Path("again")) if path.suffix == ".xml")
    again = runpy.run_path(declared_from(cli, definition, "Again"))["PACKAGE"]
    for old, new in zip((shift, summed), again.ops, strict=True):
        assert [(type(x), x.name, x.dtypes) for x in old.slots] == [(type(x), x.name, x.dtypes) for x in new.slots]
        defaults = ({name: str(param.default) for name, param in op.declared_params.items()} for op in (old, new))
        assert next(defaults) == next(defaults)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no element found"),
        ("<a><b></a>", "mismatched tag"),
        ("<a/>", "no OpDefList"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><a/>', "DOCTYPE"),
        (DEFINITION.replace("FLOAT_16", "FLOAT_17"), "unknown type"),
        (DEFINITION.replace("<Name>Input</Name>", ""), "has no <Name>"),
        (DEFINITION.replace("<Name>Input", "<Name>Shift"), "one name"),
    ],
    ids=range(7),
)
def test_a_file_that_is_no_op_definition_is_refused(cli, text, cause):
    Path("ops.xml").write_text(text)
    outcome = cli("new", "op-package", "Mine", "--from_xml", "ops.xml")
    assert (outcome.status, cause in outcome.err, Path("Mine").exists()) == (2, True, False)


def test_export_writes_the_definition_and_vectors_that_obey_the_formula(cli):
    written = cli("export", "ReluFp16", "--json").json
    entries = read_ops(written["xml"])
    assert [entry.name for entry in entries] == ["Relu", "Relu1", "ReluX"]
    assert [(param.name, param.mandatory) for param in entries[2].params] == [("x_val", True)]
    cases = [Path(case) for case in written["cases"] if "ReluX" in case]
    assert len(cases) > 4
    for case in cases:
        described = json.loads((case / "case.json").read_text())
        assert (case / "input_list.txt").read_text() == "in0:=in0.raw\n"
        x = np.fromfile(case / "in0.raw", np.float32).reshape(described["inputs"]["in0"]["dimensions"])
        y = np.fromfile(case / described["outputs"]["out0"]["file"], np.float32)
        np.testing.assert_array_equal(y, x.clip(0, described["params"]["x_val"]).ravel())
    assert np.isnan(x).any()
    Path(written["xml"]).write_text("mine")
    assert (cli("export", "ReluFp16").status, Path(written["xml"]).read_text()) == (2, "mine")
