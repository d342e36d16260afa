"""Reads and writes the JSON of AIMET's `.encodings` files."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qnnkit import Array
from qnnkit.extend import files
from qnnkit.tooling import usage_error

_WRITTEN_VERSION = "1.0.0"


@dataclass(frozen=True, eq=False)
class Entry:
    """One tensor's encoding: real = (stored - zero point) × scale × block scale."""

    bits: int
    signed: bool
    scales: Array
    zero_points: Array
    block_size: int = 0
    block_scales: Array | None = None
    axis: int | None = None
    """Before version 2 a file states none, and its lists are flat, with the output channel outermost."""


def read_entries(path: files.PathLike) -> dict[str, Entry | None]:
    """By tensor; `None` for one that is to stay float."""
    try:
        content = json.loads(bytes(files.map_file(path)))
        version = str(content.get("version", "0.6.1"))
        if not version.startswith(("0.", "1.", "2.")):
            raise ValueError(f"its version is {version}, and 0.6.1 to 2.x are known")
        entries = dict(_entries(content, version))
    except KeyError as missing:
        cause = f"it lacks the key {missing}."
    except (AttributeError, IndexError, OverflowError, RecursionError, TypeError, ValueError) as error:
        cause = f"{error}."
    else:
        return entries
    raise usage_error(f"'{path}' is not an encodings file.", "pass the file that AIMET's `export` writes.", cause)


def to_json(activations: Mapping[str, Entry | None], parameters: Mapping[str, Entry | None]) -> bytes:
    """A file of version 1.0.0."""
    content = {
        "version": _WRITTEN_VERSION,
        "activation_encodings": [_written(name, entry) for name, entry in activations.items()],
        "param_encodings": [_written(name, entry) for name, entry in parameters.items()],
    }
    return json.dumps(content, indent=1).encode()


def _entries(content: dict[str, Any], version: str) -> Iterator[tuple[str, Entry | None]]:
    if version.startswith("2."):
        yield from ((str(stated["name"]), _checked(_version_2(stated))) for stated in content["encodings"])
        return
    for key in ("activation_encodings", "param_encodings"):
        if version.startswith("1."):
            yield from ((str(stated["name"]), _checked(_version_1(stated))) for stated in content[key])
        else:
            yield from ((name, _checked(_version_0(channels))) for name, channels in content[key].items())


def _version_0(channels: Sequence[dict[str, Any]]) -> Entry | None:
    first = channels[0]
    if first.get("dtype", "int").lower() != "int":
        return None
    scales, offsets = ([channel[key] for channel in channels] for key in ("scale", "offset"))
    return _from_offsets(int(first["bitwidth"]), str(first.get("is_symmetric")).lower() == "true", scales, offsets)


def _version_1(stated: dict[str, Any]) -> Entry | None:
    if stated["dtype"].upper() != "INT":
        return None
    if np.any(stated.get("zero_point_shift", 0)):
        raise ValueError(f"'{stated['name']}' has fractional offsets, which QNN cannot hold")
    entry = _from_offsets(int(stated["bw"]), bool(stated["is_sym"]), stated["scale"], stated["offset"])
    factors = np.array(stated["per_block_int_scale"], np.uint8) if stated["enc_type"] == "LPBQ" else None
    bits = entry.bits if factors is None else int(stated["compressed_bw"])
    return Entry(bits, entry.signed, entry.scales, entry.zero_points, int(stated.get("block_size") or 0), factors)


def _from_offsets(bits: int, symmetric: bool, scales: object, offsets: object) -> Entry:
    """There the stored integer always counts as unsigned: real = (stored + offset) × scale."""
    zero_points = -np.rint(np.array(offsets, np.float64)).astype(np.int64)
    signed = symmetric and bool(np.all(zero_points == 2 ** (bits - 1)))
    return Entry(bits, signed, np.array(scales, np.float32), zero_points * (not signed))


def _version_2(stated: dict[str, Any]) -> Entry | None:
    kind, _, bits = stated["output_dtype"].partition("int")
    if stated["output_dtype"] == "float16":
        return None
    if kind not in ("", "u"):
        raise ValueError(f"'{stated['name']}' has the type {stated['output_dtype']}, which QNN lacks")
    scales, factors = stated.get("y_scale"), stated.get("per_block_int_scale")
    if isinstance(scales, dict):
        scales, factors = scales["x_scale"], np.subtract(scales["x"], scales.get("x_zero_point", 0))
    elif factors is not None:
        scales = stated["per_channel_float_scale"]
    scales, zero_points = np.array(scales, np.float32), np.array(stated.get("y_zero_point") or 0, np.float64)
    if np.any(zero_points % 1):
        raise ValueError(f"'{stated['name']}' has fractional zero points, which QNN cannot hold")
    factors = None if factors is None else np.array(factors, np.uint8)
    block_size, axis = int(stated.get("block_size") or 0), stated.get("axis")
    return Entry(
        int(bits),
        not kind,
        scales,
        zero_points.astype(np.int64),
        block_size,
        factors,
        None if axis is None else int(axis),
    )


def _checked(entry: Entry | None) -> Entry | None:
    if entry and not (entry.scales.size and np.all(np.isfinite(entry.scales) & (entry.scales > 0))):
        raise ValueError("a scale is not a positive number")
    if entry and not (2 <= entry.bits <= 32 and entry.block_size >= 0):
        raise ValueError(f"an encoding has {entry.bits} bits and blocks of {entry.block_size}")
    return entry


def _written(name: str, entry: Entry | None) -> dict[str, object]:
    if entry is None:
        return {"name": name, "enc_type": "PER_TENSOR", "dtype": "FLOAT", "bw": 16}
    bits = entry.bits if entry.block_scales is None else 8
    middle = 2 ** (bits - 1)
    offsets = np.broadcast_to(-entry.zero_points.astype(np.int64) - middle * entry.signed, entry.scales.shape)
    written = {
        "name": name,
        "enc_type": "PER_BLOCK" if entry.block_size else "PER_CHANNEL" if entry.scales.ndim else "PER_TENSOR",
        "dtype": "INT",
        "bw": bits,
        "is_sym": bool(np.all(offsets == -middle)),
        "scale": entry.scales.reshape(-1).tolist(),
        "offset": offsets.reshape(-1).tolist(),
    }
    if entry.block_size:
        written["block_size"] = entry.block_size
    if entry.block_scales is not None:
        factors = entry.block_scales.reshape(-1).tolist()
        written |= {"enc_type": "LPBQ", "compressed_bw": entry.bits, "per_block_int_scale": factors}
    return written
