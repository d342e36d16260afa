"""Fuzzes the readers that are written in Python. Whatever they are given, they answer quickly or raise `QnnError`."""

import argparse
import contextlib
import logging
import math
import random
import resource
import struct
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import qnnkit
from qnnkit.tooling.input_lists import parse_input_list
from qnnkit_htp.binary import reader
from qnnkit_htp.native import lib
from tools.sanitizers.seeds import open_htp

Target = tuple[Callable[[random.Random], bytes], Callable[[bytes], object]]
"""How to make an input, and how to read it."""

_SLOW_SECONDS = 5
_MEMORY_BYTES = 2 << 30

_FILES = ["a.raw", "b c.raw", "d/é.npy", "all.npz", "#e"]
_NAMES = ["x", "/in/mask:0", "_in_mask_0", "a b"]
_SIGNS = [":=", "\r\n", "~/", "C:\\", "..", "\\ ", *" \t\n\"'“”‘’,;#%:=\\/.~\0\x1a\x85\xa0\ufeff\u200b\u2028"]
_ODD = ["\u0301\u0316", "\udc80", "\ud800", "\U0010ffff", "İ", "ﬁ", "\u0f73"]
_ENCODINGS = ["utf-8"] * 6 + ["utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32", "cp1252"]
_EDGES = [0, 1, -1, 2, 8, 0x308, 0x404, 0x432, 0x264, 1 << 31, 1 << 40, 1 << 48, (1 << 63) - 1, -(1 << 63)]


@contextlib.contextmanager
def input_lists(_seeds: Path) -> Iterator[Target]:
    """Lists that are right, then spoilt word by word and byte by byte. Now and then a piece is very long."""

    def make(rng: random.Random) -> bytes:
        pieces = []
        for _ in range(rng.randint(1, 3)):
            for name in _NAMES[: rng.randint(1, 2)]:
                pieces += [*[name, ":="] * (rng.random() < 0.7), rng.choice(_FILES), " "]
            pieces.append("\n")
        for _ in range(int(rng.expovariate(0.4))):
            at = rng.randrange(len(pieces) + 1)
            kinds = rng.choices([_FILES, _NAMES, _SIGNS, _SIGNS, _ODD], k=rng.randint(0, 3))
            piece = "".join(map(rng.choice, kinds))
            pieces[at : at + rng.randint(0, 1)] = [piece * (rng.choice([300, 100_000]) if rng.random() < 0.001 else 1)]
        encoding = rng.choice(_ENCODINGS)
        data = bytearray("".join(pieces).encode(encoding, "surrogatepass" if "utf" in encoding else "replace"))
        while rng.random() < 0.15:
            at = rng.randrange(len(data) + 1)
            data[at : at + rng.randint(0, 2)] = rng.randbytes(rng.randint(0, 2))
        return bytes(data)

    def read(data: bytes) -> None:
        (folder / "list").write_bytes(data)
        inputs = _NAMES[: 1 + len(data) % 2]
        for line in parse_input_list(folder / "list", inputs):
            assert sorted(line.paths) == sorted(inputs) and all(path.is_file() for path in line.paths.values())

    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
        folder = Path("lists")
        for file in _FILES:
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).touch()
        yield make, read


@contextlib.contextmanager
def context_binaries(seeds: Path) -> Iterator[Target]:
    """Files whose directory is changed and checksummed again, for the Python that describes, loads and runs them."""
    files = [path.read_bytes() for path in sorted(seeds.iterdir())]

    def make(rng: random.Random) -> bytes:
        data = bytearray(rng.choice(files))
        directory = np.frombuffer(data, np.int64, struct.unpack_from("<Q", data, 32)[0], 40)
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(directory))
            others = [rng.choice(_EDGES), rng.randrange(12), directory[at] ^ 1, rng.choice(directory)]
            directory[at] = rng.choice(others)
        checked = bytes(data[24 : 40 + directory.nbytes])
        data[16:24] = struct.pack("<Q", lib.qk_checksum(checked, len(checked)))
        return bytes(data)

    def read(data: bytes) -> None:
        repr(reader.describe(memoryview(data)))
        with backend.load_context(data) as context:
            for graph in context.graphs.values():
                graph.describe()
                ports = [*graph.inputs.values(), *graph.outputs.values()]
                shapes = [[size or 0 for size in each.max_shape] for each in ports]
                if all(math.prod(filter(None, shape)) < 1 << 16 for shape in shapes):
                    arrays = [np.ones(shape, each.dtype.numpy) for each, shape in zip(ports, shapes, strict=True)]
                    inputs = dict(zip(graph.inputs, arrays, strict=False))
                    graph.execute(inputs)
                    graph.execute(inputs, dict(zip(graph.outputs, arrays[len(inputs) :], strict=True)))

    with open_htp() as backend:
        yield make, read


def fuzz(target: Target, seed: int, runs: int, seconds: float, evidence: Path) -> str:
    """Stops at the first fault, whose input is left in `evidence`."""
    make, read = target
    rng, end, done, accepted = random.Random(seed), time.process_time() + seconds, 0, 0
    while done < runs and time.process_time() < end:
        data, start, done = make(rng), time.process_time(), done + 1
        try:
            with contextlib.suppress(qnnkit.QnnError):
                read(data)
                accepted += 1
            assert time.process_time() - start < _SLOW_SECONDS, "this input is slow"
        except BaseException:
            evidence.write_bytes(data)
            raise
    return f"{done} inputs, of which {accepted} were accepted, in {time.process_time():.0f} s of processor time"


if __name__ == "__main__":
    targets = {each.__name__: each for each in (input_lists, context_binaries)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=targets)
    parser.add_argument("folder", type=Path, help="where seeds/ is, and where a failing input is written")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, default=1 << 62)
    parser.add_argument("--seconds", type=float, default=math.inf, help="of processor time")
    given = parser.parse_args()
    logging.disable()
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    folder = given.folder.absolute()
    with targets[given.target](folder / "seeds") as chosen:
        print(fuzz(chosen, given.seed, given.runs, given.seconds, folder / f"crash-{given.target}"))
