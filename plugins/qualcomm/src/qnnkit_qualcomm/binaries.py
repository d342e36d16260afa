"""What one of the vendor's context binaries holds, and what it needs to run."""

from typing import Any

from qnnkit.abi.client import C, ffi, read_binary_info
from qnnkit.targets import find_chip
from qnnkit_qualcomm.locate import find_library
from qnnkit_qualcomm.packages.names import packages_in


def describe(binary: memoryview) -> dict[str, Any]:
    """The SDK that wrote it, which is the oldest that can load it; its chip; and its graphs' ends and options."""
    info = read_binary_info(find_library(), binary)
    chip = find_chip(info.soc_model) if info.soc_model else None
    return {
        "sdk": ".".join(info.build_id.removeprefix("v").split(".")[:3]),
        "build": info.build_id,
        "chip": chip and chip.name,
        "soc_model": info.soc_model,
        "hexagon": f"V{chip.hexagon}" if chip and chip.hexagon else None,
        "op_packages": packages_in(binary),
        "graphs": {
            name: {
                "inputs": {key: end.type for key, end in ends.inputs.items()},
                "outputs": {key: end.type for key, end in ends.outputs.items()},
                "options": _recorded_options(info.graph_blobs[name]),
            }
            for name, ends in info.graphs.items()
        },
    }


def _recorded_options(blob: bytes) -> dict[str, int | None]:
    """The options that a graph was prepared with. `None` is one that was left to the library."""
    if len(blob) < ffi.sizeof("QnnHtpSystemContext_GraphBlobInfo_t"):
        return {}
    info = ffi.from_buffer("QnnHtpSystemContext_GraphBlobInfo_t *", blob)
    if info.version != C.QNN_SYSTEM_CONTEXT_HTP_GRAPH_INFO_BLOB_VERSION_V1:
        return {}
    recorded = info.contextBinaryGraphBlobInfoV1
    return {
        "vtcm_mb": recorded.vtcmSize >> 20,
        "optimization_level": recorded.optimizationLevel or None,
        "hvx_threads": recorded.numHvxThreads or None,
    }
