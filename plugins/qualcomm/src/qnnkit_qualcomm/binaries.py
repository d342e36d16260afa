"""What one of the vendor's context binaries holds, and what it needs to run."""

from typing import Any

from qnnkit.abi.client import read_binary_info
from qnnkit.targets import find_chip
from qnnkit_qualcomm.locate import find_library


def describe(binary: memoryview) -> dict[str, Any]:
    """The SDK that wrote it, which is the oldest that can load it; its chip; and its graphs' inputs and outputs."""
    info = read_binary_info(find_library(), binary)
    chip = find_chip(info.soc_model) if info.soc_model else None
    return {
        "sdk": ".".join(info.build_id.removeprefix("v").split(".")[:3]),
        "build": info.build_id,
        "chip": chip and chip.name,
        "hexagon": f"V{chip.hexagon}" if chip and chip.hexagon else None,
        "graphs": {
            name: {side: {key: end.type for key, end in tensors.items()} for side, tensors in ends._asdict().items()}
            for name, ends in info.graphs.items()
        },
    }
