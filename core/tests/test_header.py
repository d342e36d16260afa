"""qnn.h and its companions, as C, as C++ and as cffi reads them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from qnnkit import Capability, DType, ErrorCode, Priority, QnnError, abi

from .compiler import ZIG, build, zig

ROWS = [
    line.split() for line in (Path(__file__).parent / "data/layouts.txt").read_text().splitlines() if line[0] != "#"
]
SIZES = {name: int(size) for name, size, *_ in ROWS}
OFFSETS = {(name, *member.split(":")) for name, _, *members in ROWS for member in members}
TEXT = "".join(header.read_text() for header in sorted(abi.INCLUDE.glob("qnn*.h")) if "qnnkit" not in header.name)
INITIALIZERS = re.findall(r"^\} (\w+);\n(?:#ifdef.*\n)?#define (\w+_INIT) ", TEXT, re.MULTILINE)
INCLUDES = '#include "qnn_htp.h"\n#include "qnn_system.h"\n'


def check_syntax(tmp_path, source, *flags):
    (tmp_path / "check").write_text(INCLUDES + source)
    strict = ["-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-ffreestanding", "-nostdinc"]
    zig("clang", *strict, f"-isystem{ZIG.parent}/lib/include", f"-I{abi.INCLUDE}", *flags, tmp_path / "check")


@pytest.mark.parametrize("target", ["x86_64-linux-gnu", "aarch64-linux-android24"])
@pytest.mark.parametrize("language", [("-xc", "-std=c11"), ("-xc++", "-std=c++17", "-D_Static_assert=static_assert")])
def test_layouts_and_initializers_compile(tmp_path, target, language):
    lines = [f'_Static_assert(sizeof({name}) == {size}, "");' for name, size in SIZES.items()]
    lines += [f'_Static_assert(offsetof({name}, {member}) == {offset}, "");' for name, member, offset in OFFSETS]
    lines += [f"{name} of_{macro} = {macro};" for name, macro in INITIALIZERS]
    lines += ['_Static_assert(QNN_GET_ERROR_CODE(0xABCD00001774ull) == 6004, "");']
    check_syntax(tmp_path, "\n".join(lines), f"--target={target}", *language)


def test_enums_in_structs_stay_four_bytes_wide_on_hexagon(tmp_path):
    fields = (field for name in SIZES for _, field in abi.ffi.typeof(name).fields)
    enums = {field.type.cname for field in fields if field.type.kind == "enum"}
    assert len(enums) > 20
    check_syntax(tmp_path, "".join(f'_Static_assert(sizeof({e}) == 4, "");' for e in enums), "--target=hexagon", "-xc")


def test_cffi_sees_the_same_layouts():
    assert {name: abi.ffi.sizeof(name) for name in SIZES} == SIZES
    assert {(name, member, str(abi.ffi.offsetof(name, member))) for name, member, _ in OFFSETS} == OFFSETS


def test_every_struct_is_listed():
    declared = {name for name in abi.ffi.list_types()[0] if abi.ffi.typeof(name).kind == "struct"}
    assert {name for name in declared if name.startswith("Qnn") and abi.ffi.typeof(name).fields} == SIZES.keys()


def test_new_gives_what_the_compiler_makes_of_each_initializer(tmp_path):
    dumps = [f"{{ static {name} x = {macro}; fwrite(&x, sizeof x, 1, stdout); }}" for name, macro in INITIALIZERS]
    (tmp_path / "dump.c").write_text(f"{INCLUDES}#include <stdio.h>\nint main(void) {{ {' '.join(dumps)} }}")
    compiled = subprocess.run([build(tmp_path / "dump", tmp_path / "dump.c")], capture_output=True, check=True).stdout
    assert len(INITIALIZERS) == len(set(re.findall(r"#define (\w+_INIT) +[\\{]", TEXT)))
    assert compiled == b"".join(abi.ffi.buffer(abi.new(macro)) for _, macro in INITIALIZERS)


def test_the_documented_defaults():
    tensor = abi.new("Qnn_Tensor_t")
    undefined = 0x7FFFFFFF
    assert (tensor.version, tensor.v1.type, tensor.v1.dataType, tensor.v1.memType) == (1, *[undefined] * 3)
    assert tensor.v1.quantizeParams.encodingDefinition == undefined and not tensor.v1.dimensions
    assert abi.new("QNN_MEM_DESCRIPTOR_INIT").ionInfo.fd == -1
    assert abi.new("Qnn_OpConfig_t").version == 1
    with pytest.raises(QnnError, match="did you mean 'Qnn_Tensor_t'"):
        abi.new("Qnn_Tensr_t")


def test_python_enums_agree_with_the_header():
    assert all(getattr(abi, f"QNN_{code.name}") == code for code in ErrorCode)
    assert all(getattr(abi, f"QNN_PROPERTY_{key.name}") == key for key in Capability)
    assert all(getattr(abi, f"QNN_PRIORITY_{priority.name}") == priority for priority in Priority)
    assert {dtype.value for dtype in DType} <= abi.ffi.typeof("Qnn_DataType_t").elements.keys()


def test_no_header_is_parsed_until_one_is_needed():
    program = """
import sys, qnnkit
qnnkit.Plugins.installed().backends
assert "qnnkit.abi" not in sys.modules
assert not qnnkit.abi.declarations.ffi.list_types()[0]
assert qnnkit.abi.ffi.list_types()[0]
"""
    subprocess.run([sys.executable, "-c", program], check=True)
