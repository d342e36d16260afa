"""Tests the C runtime under sanitizers, and fuzzes the readers of untrusted bytes.

By default each fuzzer has a short, seeded run. With --seconds they explore instead.
"""

import argparse
import os
import platform
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.native.make import ROOT, update_checkout
from tools.sanitizers.build import MEMORY, NARROW, THREADS, Build

Command = list[str | Path]


def _checks(folder: Path, seconds: int) -> dict[str, Command]:
    memory, threads = Build(MEMORY, folder / "memory"), Build(THREADS, folder / "threads")
    driver, seeds = memory.program("drive_runtime"), folder / "seeds"
    seed = random.randrange(1, 1 << 31) if seconds else 1

    def in_c(build: Build, name: str, mutants: int, *exploring: str | Path) -> Command:
        program = build.program(name)
        command: Command = [program, "-verbosity=0", "-print_final_stats=1", f"-artifact_prefix={folder}/"]
        if not seconds:
            return ["env", f"MUTANTS={mutants}", *command, "-runs=0", seeds]
        (corpus := program.with_name(f"corpus-{name}")).mkdir(exist_ok=True)
        return [*command, f"-max_total_time={seconds}", f"-seed={seed}", "-timeout=60", "-reload=0", corpus, *exploring]

    def loader(build: Build, mutants: int) -> Command:
        return in_c(build, "fuzz_binary", mutants, seeds, "-max_len=40000")

    def in_python(name: str, runs: int) -> Command:
        length = f"--seconds={seconds}" if seconds else f"--runs={runs}"
        return [sys.executable, "-m", "tools.sanitizers.fuzz_readers", name, folder, length, f"--seed={seed}"]

    checks: dict[str, Command] = {
        "fuzz the loader": loader(memory, 60),
        "fuzz the link": in_c(memory, "fuzz_link", 60, "-max_len=200", "-len_control=0"),
        "fuzz input lists": in_python("input_lists", 10_000),
        "fuzz binaries from Python": in_python("context_binaries", 10_000),
        "threads under the thread sanitizer": [threads.program("drive_runtime"), seeds, "threads"],
        **{test: [driver, seeds, test] for test in ("shapes", "threads", "no_memory", "cycles")},
    }
    if platform.machine() == "x86_64":
        narrow = Build(MEMORY, folder / "narrow", *NARROW)
        checks["fuzz the loader in 32 bits"] = loader(narrow, 30)
    return checks


def _passes(name: str, command: Command) -> bool:
    result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
    summary = [line for line in result.stdout.splitlines() if "executed_units" in line or "inputs, of" in line]
    print(f"{result.stdout}FAILED:" if result.returncode else "ok:", name, *summary, flush=True)
    return not result.returncode


def main() -> int:
    """Returns the exit status."""
    parser = argparse.ArgumentParser(prog="python -m tools.sanitizers", description=__doc__)
    parser.add_argument("--seconds", type=int, default=0, help="how long each fuzzer explores")
    parser.add_argument("--folder", type=Path, default=ROOT / "build/sanitizers", help="for corpora and failing inputs")
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    update_checkout()
    from tools.sanitizers.seeds import write_seeds  # qnnkit needs the libraries that were just built.

    write_seeds(folder / "seeds")
    os.environ["SEEDS"] = str(folder / "seeds")
    checks = _checks(folder, arguments.seconds)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return 0 if all([*pool.map(_passes, checks, checks.values())]) else 1


if __name__ == "__main__":
    sys.exit(main())
