import functools

import pytest

import qnnkit

from .artifacts import DEVICES, set_up_emulators

# QEMU's `max` has float16 arithmetic, and the Cortex-A53 has none.
PROCESSORS = {
    "android": ("android-qemu", {"QEMU_CPU": "max"}),
    "android-without-fp16": ("android-qemu", {"QEMU_CPU": "cortex-a53"}),
    "android-portable": ("android-qemu", {"QNNKIT_ISA": "portable"}),
    "hexagon": ("hexagon-qemu", {}),
}


def open_on(device, **options):
    """The htp backend, with a device as the place of every new context."""
    backend = qnnkit.open_backend("htp", **options)
    backend.create_context = functools.partial(type(backend).create_context, backend, backend.create_device(device))
    return backend


@pytest.fixture(scope="session")
def emulators():
    set_up_emulators()


@pytest.fixture(params=DEVICES)
def device(request, emulators):
    return request.param


@pytest.fixture(scope="module", params=PROCESSORS)
def emulated(request, emulators):
    """The htp backend on each emulated processor."""
    device, environment = PROCESSORS[request.param]
    with pytest.MonkeyPatch.context() as patch:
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
