"""Whether a binary will load on a chip and a runtime, from what it records. The emulator itself checks none of this."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from qnnkit import ErrorCode
from qnnkit.targets import Chip, find_chip
from qnnkit.tooling import usage_error
from qnnkit_qualcomm.packages.names import library_name


@dataclass(frozen=True)
class Mismatch:
    """One way in which a binary differs from what a device has."""

    kind: Literal["format", "chip", "hexagon", "float16", "vtcm", "sdk"]
    fatal: bool
    """If not, the binary may load, and only the device can tell."""
    reason: str
    code: int | None = None
    """What a device is likely to answer."""


@dataclass(frozen=True)
class Compatibility:
    """A binary on one device."""

    chip: str | None
    runtime: str | None
    loads: Literal["yes", "perhaps", "no"]
    mismatches: list[Mismatch]
    libraries: list[str]
    """Qualcomm's libraries that an Android app must carry, all from one SDK release."""
    op_package_libraries: list[str]
    """Those from `qnnkit export`. Unless the app registers them first, loading fails with 5005."""


def compatibility(held: Mapping[str, Any], soc: str | None, runtime: str | None) -> Compatibility:
    """`held` is what `binaries.describe` gives; without a `build`, it is of a binary that is not Qualcomm's."""
    version = None if runtime is None else _version(runtime)
    chip = None if soc is None else find_chip(soc)
    if "build" not in held:
        reason = "it is in qnnkit's own format, which Qualcomm's runtime cannot read: compile it with --soc."
        mismatch = Mismatch("format", True, reason, ErrorCode.SYSTEM_CONTEXT_ERROR_MALFORMED_BINARY)
        return Compatibility(chip and chip.name, runtime, "no", [mismatch], [], [])
    own = find_chip(held["soc_model"]) if held["soc_model"] else None
    mismatches = [*_chip_mismatches(own, chip), *_vtcm_mismatches(held, chip)] if chip else []
    if version and version < _version(held["sdk"])[: len(version)]:
        reason = f"SDK {held['sdk']} wrote it, and an older runtime refuses it: carry that release or a later one."
        mismatches.append(Mismatch("sdk", True, reason, ErrorCode.CONTEXT_ERROR_INVALID_ARGUMENT))
    device = chip or own
    hexagon = f"V{device.hexagon}" if device and device.hexagon else "Vnn"
    packages = [library_name(name) for name in held["op_packages"]]
    return Compatibility(
        chip and chip.name,
        runtime,
        "no" if any(found.fatal for found in mismatches) else "perhaps" if mismatches else "yes",
        mismatches,
        ["libQnnHtp.so", "libQnnSystem.so", f"libQnnHtp{hexagon}Stub.so", f"libQnnHtp{hexagon}Skel.so"],
        [f"{name} for hexagon-{hexagon.lower()}" for name in packages],
    )


def _chip_mismatches(own: Chip | None, chip: Chip) -> Iterator[Mismatch]:
    if own and own.model == chip.model:
        return
    if not own or not own.hexagon or not chip.hexagon:
        made_for = own.name if own else "a chip that it does not record"
        yield Mismatch("chip", False, f"it is for {made_for}, and qnnkit cannot compare that with {chip.name}.")
        return
    versions = f"it is for {own.name}, with Hexagon V{own.hexagon}, and {chip.name} has V{chip.hexagon}"
    if own.hexagon > chip.hexagon:
        yield Mismatch("hexagon", True, f"{versions}.", ErrorCode.CONTEXT_ERROR_CREATE_FROM_BINARY)
    elif own.hexagon < chip.hexagon:
        reason = f"{versions}: some newer chips run an older one's binary, more slowly, and others refuse it."
        yield Mismatch("hexagon", False, reason, ErrorCode.CONTEXT_ERROR_BINARY_SUBOPTIMAL)
    if own.float16 and chip.float16 is False:
        reason = f"{own.name} has float16 and {chip.name} has not, so every node must be quantized."
        yield Mismatch("float16", False, reason, ErrorCode.CONTEXT_ERROR_CREATE_FROM_BINARY)


def _vtcm_mismatches(held: Mapping[str, Any], chip: Chip) -> Iterator[Mismatch]:
    needed = max((graph["options"].get("vtcm_mb", 0) for graph in held["graphs"].values()), default=0)
    if 0 < chip.vtcm_mb < needed:
        reason = f"it needs {needed} MB of VTCM, and {chip.name} has {chip.vtcm_mb} MB."
        yield Mismatch("vtcm", True, reason, ErrorCode.CONTEXT_ERROR_CREATE_FROM_BINARY)


def _version(text: str) -> tuple[int, ...]:
    if not (found := re.fullmatch(r"[vV]?([0-9]+\.[0-9]+(?:\.[0-9]+)?)(?:[._][0-9_]+)?", text.strip())):
        raise usage_error(f"'{text}' is not a version of the QNN SDK.", "give one such as 2.51 or 2.51.0.")
    return tuple(map(int, found[1].split(".")))
