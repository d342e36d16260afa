import pytest

import qnnkit
from qnnkit_htp.emulation.emulators import Emulator

from .artifacts import DEVICES, HEXAGONS, artifact, set_up_emulators, target_of

# QEMU's `max` has float16 arithmetic and dot products, and the Cortex-A53 has neither.
PROCESSORS = {
    "android": ("android-qemu", {"QEMU_CPU": "max"}),
    "android-without-fp16": ("android-qemu", {"QEMU_CPU": "cortex-a53"}),
    "android-portable": ("android-qemu", {"QNNKIT_ISA": "portable"}),
    "hexagon": ("hexagon-qemu", {}),
}
# These are built for later cores. The emulator runs them as long as the compiler uses none of the newer instructions.
LATER_HEXAGONS = [target for target in HEXAGONS if target != target_of("hexagon-qemu")]


def open_on(device, **options):
    """The htp backend, with a device as the place of every new context."""
    backend = qnnkit.open_backend("htp", **options)
    create, place = backend.create_context, backend.create_device(device)
    backend.create_context = lambda _device=None, **settings: create(place, **settings)
    return backend


@pytest.fixture(scope="session")
def emulators():
    set_up_emulators()


@pytest.fixture(params=DEVICES)
def device(request, emulators):
    return request.param


@pytest.fixture(scope="module", params=[*PROCESSORS, *LATER_HEXAGONS])
def emulated(request, emulators):
    """The htp backend on each emulated processor."""
    is_later = request.param in LATER_HEXAGONS
    device, environment = PROCESSORS["hexagon" if is_later else request.param]
    with pytest.MonkeyPatch.context() as patch:
        if is_later:
            patch.setattr(Emulator, "runner", artifact(request.param, "qnnkit-run"))
            patch.setattr(Emulator, "library_of", lambda *_: artifact(request.param, "librelu_fp16.so"))
        for name, value in environment.items():
            patch.setenv(name, value)
        with open_on(device, op_packages=["ReluFp16"], threads=2) as backend:
            yield backend


@pytest.fixture(scope="module")
def host():
    with qnnkit.open_backend("htp", op_packages=["ReluFp16"]) as backend:
        yield backend


@pytest.fixture(scope="module")
def cpu():
    with qnnkit.open_backend("cpu", op_packages=["ReluFp16"]) as backend:
        yield backend
