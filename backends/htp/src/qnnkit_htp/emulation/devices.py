"""One backend's emulated devices. Each is a process, started on first use and again after a crash."""

import threading
from collections.abc import Mapping, Sequence

from qnnkit import Description
from qnnkit.extend import Executable
from qnnkit_htp.binary.writer import write_binary
from qnnkit_htp.emulation.emulators import EMULATORS
from qnnkit_htp.emulation.executable import EmulatedExecutable
from qnnkit_htp.emulation.link import Link
from qnnkit_htp.emulation.service import Service
from qnnkit_htp.plan.plan import Plan, require_c_kernels


class EmulatedDevices:
    """Plans reach a device as they would reach a phone: in a context binary."""

    def __init__(self, threads: int | None) -> None:
        self._threads = threads
        self._links: dict[str, Link] = {}
        self._lock = threading.Lock()

    def link(self, device: str) -> Link:
        """The link to a device's running emulator."""
        with self._lock:
            if device not in self._links or not self._links[device].usable:
                self._links[device] = Link(EMULATORS[device])
            return self._links[device]

    def open_plan(self, device: str, plan: Plan, description: Description) -> Executable:
        """Open a plan that has just been prepared."""
        require_c_kernels(plan, f"run on '{device}'")
        service = Service(self.link(device), write_binary({"graph": plan}), [plan], self._threads)
        return EmulatedExecutable(plan, description, service, 0)

    def open_binary(
        self, device: str, binary: Sequence[bytes | memoryview], plans: Mapping[str, Plan]
    ) -> dict[str, Executable]:
        """Open a context binary, whose graphs are `plans`."""
        service = Service(self.link(device), binary, plans.values(), self._threads)
        return {name: EmulatedExecutable(plans[name], None, service, number) for number, name in enumerate(plans)}

    def close(self) -> None:
        """Stop the emulators."""
        for link in self._links.values():
            link.close()
