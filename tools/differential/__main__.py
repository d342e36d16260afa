"""python -m tools.differential: run seeded random graphs on a backend, and show the smallest form of each failure."""

import argparse
import math
import re
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx

from tools.differential.generation import KINDS, random_graph
from tools.differential.graphs import Graph
from tools.differential.judging import Runner, judge, shrink

_CHIPS = ("SM8650", "SA8295")  # V75, and the one V68 that has float16.


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status is 1 if a graph was wrong or crashed."""
    parser = argparse.ArgumentParser(prog="python -m tools.differential", description=__doc__)
    parser.add_argument("--backend", default="qualcomm")
    parser.add_argument("--soc", nargs="+", default=_CHIPS, help="for qualcomm, the chips that the seeds take in turn")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after this long")
    parser.add_argument("--kinds", nargs="+", choices=sorted(set(KINDS)), default=KINDS)
    parser.add_argument("--save", type=Path, help="a folder for each failure's shrunk model and inputs")
    options = parser.parse_args(arguments)
    deadline = time.monotonic() + options.seconds
    outcomes: Counter[str] = Counter()
    refusals: dict[str, list[int]] = {}
    with closing(Runner(options.backend)) as runner:
        for seed in range(options.first, options.first + options.count):
            if time.monotonic() > deadline:
                break
            soc = options.soc[seed % len(options.soc)] if options.backend == "qualcomm" else None
            kind, graph = random_graph(seed, options.kinds)
            verdict = judge(runner, graph, soc)
            outcomes[verdict.outcome] += 1
            if verdict.outcome == "refused":
                refusals.setdefault(re.sub(r"'[^']*'|\[[\d, ]*\]|; .*", "", verdict.reason), []).append(seed)
            elif verdict.outcome != "right":
                print(f"seed {seed} ({kind}, {soc}) {verdict.outcome}: ", end="", flush=True)
                if verdict.outcome != "slow":
                    graph, verdict = shrink(runner, graph, soc, verdict)
                print(f"{verdict.reason}\n{graph}\n", flush=True)
                if options.save:
                    _save(graph, options.save, seed)
    for reason, seeds in sorted(refusals.items(), key=lambda pair: -len(pair[1])):
        print(f"{len(seeds)} refused, such as seed {seeds[0]}: {reason}")
    print(", ".join(f"{outcomes[outcome]} {outcome}" for outcome in ("right", "refused", "wrong", "crashed", "slow")))
    return int(bool(outcomes["wrong"] or outcomes["crashed"]))


def _save(graph: Graph, folder: Path, seed: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(graph.model(), folder / f"{seed}.onnx")
    for part, arrays in (("inputs", graph.inputs), ("expected", graph.outputs)):
        np.savez(folder / f"{seed}.{part}.npz", allow_pickle=False, **arrays)


if __name__ == "__main__":
    sys.exit(main())
