import sys

import pytest

import qnnkit
from qnnkit_htp import native
from qnnkit_htp.execution.machine import ISA_VARIABLE, instruction_sets

from .wide_vectors import MODELLED, build_models

_HERE = instruction_sets()
_FLOAT_ROWS = {"amx", "avx512" if "avx512" in _HERE else "avx512-vnni", "avx2", "neon", "portable"}
KERNEL_FAMILIES = _HERE + [f"{name}:modelled" for name in MODELLED if "avx2" in _HERE and name not in _HERE]


@pytest.fixture(scope="module", params=[name for name in KERNEL_FAMILIES if name.partition(":")[0] in _FLOAT_ROWS])
def each_isa(request, tmp_path_factory):
    """The htp backend on each row of float kernels that this machine can run."""
    yield from _backend_on(request, tmp_path_factory)


@pytest.fixture(scope="module", params=[name for name in KERNEL_FAMILIES if name != "avx512"])
def each_integer_isa(request, tmp_path_factory):
    """The same for integer kernels. Without VNNI, AVX-512 has those of AVX2."""
    yield from _backend_on(request, tmp_path_factory)


def _backend_on(request, tmp_path_factory):
    isa, _, modelled = request.param.partition(":")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(ISA_VARIABLE, isa)
        if modelled:
            import qnnkit_htp.preparation  # noqa: F401 - every module that holds the library

            models = build_models(tmp_path_factory.getbasetemp())
            library = native.ffi.dlopen(str(models), native.ffi.RTLD_NOW | native.ffi.RTLD_NODELETE)
            for name, module in list(sys.modules.items()):
                if name.startswith("qnnkit_htp.") and hasattr(module, "lib"):
                    patch.setattr(module, "lib", library)
        with qnnkit.open_backend("htp", threads=3) as backend:
            assert backend.driver.machine.isa == isa
            yield backend


@pytest.fixture(scope="module")
def htp():
    with qnnkit.open_backend("htp") as backend:
        yield backend


@pytest.fixture(scope="module")
def cpu():
    with qnnkit.open_backend("cpu") as backend:
        yield backend
