"""What the vendor's library needs beyond the plain client."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence

from qnnkit import ErrorCode, QnnError
from qnnkit.abi import wire
from qnnkit.abi.client import LibraryDriver, backend_provider
from qnnkit.abi.declarations import NULL, C, CData, ffi, new
from qnnkit.abi.library import Provider
from qnnkit.catalog import Catalog
from qnnkit.driver import Executable, GraphOptions, Target
from qnnkit.ir import Node, Program
from qnnkit_qualcomm.chips import DEFAULT, find_chip
from qnnkit_qualcomm.locate import find_library


class QualcommDriver(LibraryDriver):
    """On x86 the library emulates the HTP, and prepares context binaries for the real one."""

    name = "qualcomm"
    summary = "Qualcomm's own HTP library: its emulator, and context binaries for the NPU"
    log = logging.getLogger("qnnkit_qualcomm")

    def __init__(self, catalog: Catalog, threads: int | None, provider: Provider | None = None) -> None:
        super().__init__(catalog, threads, provider or backend_provider(find_library()))

    @classmethod
    def knows(cls, provider: Provider) -> bool:
        return provider.name == "HTP_QTI_AISW"

    def device_config(self, target: Target, keep: wire.Keep) -> CData:
        chip = find_chip(DEFAULT if target.soc is None else target.soc)
        custom, entry = new("QnnHtpDevice_CustomConfig_t"), new("QnnDevice_Config_t")
        custom.option, custom.socModel = C.QNN_HTP_DEVICE_CONFIG_OPTION_SOC, chip.model
        ffi.cast("uint32_t *", custom)[1] = chip.model  # Where older releases read it; padding in newer ones.
        entry.option, entry.customConfig = C.QNN_DEVICE_CONFIG_OPTION_CUSTOM, custom
        keep += custom, entry
        return [entry, NULL]

    def validate(self, node: Node) -> None:
        with self._chip_selected():
            super().validate(node)

    def prepare(self, program: Program, options: GraphOptions) -> Executable:
        if not options.relaxed_precision:
            raise QnnError(
                ErrorCode.COMMON_ERROR_NOT_SUPPORTED,
                "backend 'qualcomm' cannot run with relaxed_precision=False.",
                "the HTP computes float32 graphs in float16.",
                "leave it out, or use 'htp' or 'cpu' for float32.",
            )
        with self._chip_selected():
            return super().prepare(program, options)

    def save(self, graphs: Mapping[str, Executable]) -> Sequence[bytes | memoryview]:
        with self._chip_selected():
            return super().save(graphs)

    @contextlib.contextmanager
    def _chip_selected(self) -> Iterator[None]:
        """The library works for the chip of the latest device that anyone in the process created."""
        with self.session.alone():
            keep: wire.Keep = []
            config = self.device_config(self.target or Target(), keep)
            self.session.free(self.session.create("device", self.session.logger, config))
            yield
