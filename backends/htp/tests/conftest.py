import sys

import pytest

import qnnkit
from qnnkit_htp import native
from qnnkit_htp.execution.machine import ISA_VARIABLE, instruction_sets

from .wide_vectors import MODELLED, build_models

_HERE = instruction_sets()
KERNEL_FAMILIES = _HERE + [f"{name}:modelled" for name in MODELLED if "avx2" in _HERE and name not in _HERE]


@pytest.fixture(scope="module", params=KERNEL_FAMILIES)
def each_isa(request, tmp_path_factory):
    """The htp backend on each family of kernels that this machine can run."""
    isa, _, modelled = request.param.partition(":")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(ISA_VARIABLE, isa)
        if modelled:
            import qnnkit_htp.preparation  # noqa: F401 - every module that holds the library

            library = native.ffi.dlopen(str(build_models(tmp_path_factory.getbasetemp())))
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
