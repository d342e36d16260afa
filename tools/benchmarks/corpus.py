"""Turns pictures or text into samples: `python -m tools.benchmarks.corpus NAME SOURCE COUNT FOLDER`.

It runs in the environment that exports the models, which has Pillow and the tokenizers.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from tools.benchmarks.export import IMAGENET_MEAN, IMAGENET_STD, tokens
from tools.benchmarks.models import MODELS, Arrays

T = TypeVar("T")

RESIZED, CROPPED, LENGTH, FEWEST_WORDS = 256, 224, 128, 20


def spread(items: Sequence[T], count: int, what: str) -> list[T]:
    if len(items) < count:
        sys.exit(f"It takes {count} {what}, and there are {len(items)}.")
    return [items[number * len(items) // count] for number in range(count)]


def picture(path: Path) -> Arrays:
    """Resized, cut to its middle and normalised, as for ImageNet."""
    image = Image.open(path).convert("RGB")
    width, height = (round(side * RESIZED / min(image.size)) for side in image.size)
    left, top = (width - CROPPED) // 2, (height - CROPPED) // 2
    image = image.resize((width, height), Image.Resampling.BILINEAR).crop((left, top, left + CROPPED, top + CROPPED))
    pixels = (np.asarray(image) / 255 - IMAGENET_MEAN) / IMAGENET_STD
    return {"pixel_values": np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)}


def samples(name: str, source: Path, count: int) -> list[Arrays]:
    if source.is_dir():
        paths = sorted(path for path in source.rglob("*") if path.suffix.lower() in (".jpeg", ".jpg", ".png"))
        return [picture(path) for path in spread(paths, count, "pictures")]
    lines = [line.strip() for line in source.read_text("utf-8").splitlines() if len(line.split()) > FEWEST_WORDS]
    paragraphs = tokens(MODELS[name].source, LENGTH, spread(lines, count, "paragraphs"), return_token_type_ids=True)
    return [{key: array[number : number + 1] for key, array in paragraphs.items()} for number in range(count)]


if __name__ == "__main__":
    for number, sample in enumerate(samples(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))):
        np.savez(Path(sys.argv[4], f"{number:03}.npz"), **sample)  # type: ignore[arg-type]
