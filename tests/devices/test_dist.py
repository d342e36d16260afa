"""The headers, exports and imports of what is shipped. Under Bazel these are the files of //:dist."""

import os
import re
from pathlib import Path

import pytest

import qnnkit_htp

from .artifacts import HEXAGONS, SYSROOT, artifact
from .elf import Elf

PROVIDER = {"QnnInterface_getProviders", "QnnSystemInterface_getProviders", "qnnkit_context_from_descriptor"}
BIONIC = SYSROOT.TARGETS["android-arm64"]["imports"]
DSP_FUNCTIONS = set(SYSROOT.TARGETS["hexagon-v68"]["imports"][""].split())


def declared_functions():
    headers = Path(qnnkit_htp.__file__).parent / "include"
    text = "".join((headers / f"qnnkit_{name}.h").read_text() for name in ("runtime", "binary"))
    return set(re.findall(r"^(?!typedef)\w[\w *]*?\b(qk_\w+)\(", text, re.MULTILINE))


EXPORTS = {
    "libqnnkit_htp.so": declared_functions(),
    "librelu_fp16.so": {f"{op}_{kind}" for op in ("relu", "relu1", "relux") for kind in ("f16", "fixed")},
    "libqnnkit_cpu.so": PROVIDER,
    "libqnnkit_dsp.so": PROVIDER,
    "libqnnkit_skel.so": {"qnnkit_skel_handle_invoke"},
}


def library(target, name):
    path = artifact(target, name)
    elf = Elf(path)
    assert (elf.soname, elf.exports) == (name, EXPORTS[name])
    assert path.stat().st_size < 1_000_000
    assert os.fsencode(path.resolve().parents[2]) not in elf.data, "it depends on where it was built"
    return elf


@pytest.mark.parametrize("name", ["libqnnkit_htp.so", "librelu_fp16.so", "libqnnkit_cpu.so"])
def test_the_hosts_libraries_export_only_what_is_public(name):
    library("host", name)


@pytest.mark.parametrize("name", [name for name in EXPORTS if "skel" not in name])
def test_androids_libraries_need_only_bionic_and_suit_16_kb_pages(name):
    elf = library("android-arm64", name)
    assert (elf.machine, elf.alignments) == (183, {16384})
    assert elf.needed == set(BIONIC)
    assert elf.imports <= set(" ".join(BIONIC.values()).split())
    assert b"Android\0" + (24).to_bytes(4, "little") in elf.data


def test_androids_runner_asks_for_its_linker():
    assert b"/system/bin/linker64\0" in Elf(artifact("android-arm64", "qnnkit-run")).data


@pytest.mark.parametrize("name", ["libqnnkit_htp.so", "librelu_fp16.so", "libqnnkit_skel.so"])
@pytest.mark.parametrize("target", HEXAGONS)
def test_hexagons_libraries_import_only_what_the_dsp_has(target, name):
    elf = library(target, name)
    assert (elf.machine, f"hexagon-v{elf.flags:x}", elf.needed) == (164, target, set())
    assert elf.imports <= DSP_FUNCTIONS
    assert [start % 4096 for start in elf.segment_starts] == [0, 0], "the DSP's loader needs two, each on a page"
