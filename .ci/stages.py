"""Everything a change must pass: linters, Bazel, sanitizers, a browser, an installed wheel, vendoring and PyTorch.

`.ci/run lint` runs one stage. The tools are pinned in tools/locks and installed into the user's cache.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from tools import emulators, pinned  # noqa: E402

# Test cases by outcome. Another check counts only when it fails.
results: Counter[str] = Counter()
failures: list[str] = []


def run(*command: str | Path, cwd: Path = ROOT) -> bool:
    print("+", shlex.join(map(str, command)), flush=True)
    return subprocess.call(command, cwd=cwd) == 0


def record(name: str, outcome: str) -> None:
    results[outcome] += 1
    if outcome == "failed":
        failures.append(name)


def check(name: str, *command: str | Path, cwd: Path = ROOT) -> bool:
    if not (succeeded := run(*command, cwd=cwd)):
        record(name, "failed")
    return succeeded


def tools() -> Path:
    """The bin folder of an environment with the whole lock: the linters, and the packages whose types mypy reads."""
    lock = pinned.requirements(pinned.python_packages())

    def install(folder: Path) -> None:
        pinned.pip_install(lock, python=pinned.empty_environment(folder))

    return pinned.cached("ci", sys.version + lock, install) / "bin"


def lint(scratch: Path) -> None:
    check("ruff check", tools() / "ruff", "check", "--no-cache")
    check("ruff format", tools() / "ruff", "format", "--no-cache", "--check")
    check("mypy", tools() / "mypy", "--cache-dir", scratch)
    sources = os.pathsep.join(tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["mypy"]["mypy_path"])
    check("import-linter", "env", f"PYTHONPATH={sources}", tools() / "lint-imports", "--no-cache")
    c_files = subprocess.check_output(["git", "ls-files", "*.c", "*.h"], cwd=ROOT, text=True).split()
    check("clang-format", tools() / "clang-format", "--dry-run", "--Werror", *c_files)
    for file, case in re.findall(r"`(\S+\.py)::(\w+)`", (ROOT / "docs/specification.md").read_text()):
        if not (ROOT / file).exists() or f"def {case}(" not in (ROOT / file).read_text():
            record(f"docs/specification.md names {file}::{case}, which is gone", "failed")
    buildifier = pinned.conda_program("buildifier") / "bin/buildifier"
    check("buildifier", buildifier, "-mode=check", "-lint=warn", "-r", ".")


def test(scratch: Path, targets: str = "//...", *flags: str) -> None:
    events = scratch / "events.json"
    succeeded = run("tools/bazel", "test", targets, *flags, "--keep_going", f"--build_event_json_file={events}")
    failed_before = results["failed"]
    for event in map(json.loads, events.read_text().splitlines() if events.exists() else []):
        if "testResult" in event:
            count_cases(event["id"]["testResult"]["label"], event["testResult"])
        elif "completed" in event and not event["completed"].get("success"):
            record(event["id"]["targetCompleted"]["label"] + " did not build", "failed")
    if not succeeded and results["failed"] == failed_before:
        record(f"tools/bazel test {targets}", "failed")


def has_debians(program: str, *companions: str) -> bool:
    """Installs Debian's package of a program, and those that go with it, if any is missing."""
    present = not companions or subprocess.run(["dpkg", "--status", *companions], capture_output=True).returncode == 0
    if shutil.which(program) and present:
        return True
    apt = [*(["sudo"] if os.geteuid() else []), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    run(*apt, "update")
    return check(f"install {program}", *apt, "install", "--no-install-recommends", program, *companions)


def sanitizers(scratch: Path) -> None:
    """Tests the C under sanitizers, and fuzzes briefly. An input that fails is left in build/sanitizers."""
    sources = os.pathsep.join(map(str, [ROOT / "core/src", *ROOT.glob("backends/*/src"), ROOT / "plugins/pytest/src"]))
    narrow = ["libc6-dev-i386", "lib32stdc++-12-dev"] if os.uname().machine == "x86_64" else []
    if has_debians("clang-19", "libclang-rt-19-dev", "llvm-19", *narrow):
        check("sanitizers and fuzzers", "env", f"PYTHONPATH={sources}", tools() / "python", "-m", "tools.sanitizers")


def browser(scratch: Path) -> None:
    """Drives the float16 report in Debian's Chromium, which no other test needs."""
    if has_debians("chromium"):
        test(scratch, "//plugins/accuracy:test_page", f"--test_env=QNNKIT_CHROMIUM={shutil.which('chromium')}")


def count_cases(target: str, result: dict) -> None:
    """Counts the cases in a target's JUnit report. A target that failed with no failing case counts as one."""
    failed_before = results["failed"]
    for output in result.get("testActionOutput", []):
        if output["name"] == "test.xml":
            # What was built for a device must be run.
            count_report(
                target, unquote(urlparse(output["uri"]).path), may_skip=not target.startswith("//tests/devices")
            )
    if result["status"] != "PASSED" and results["failed"] == failed_before:
        record(target, "failed")


def count_report(label: str, report: str | Path, *, may_skip: bool) -> None:
    for case in ElementTree.parse(report).iter("testcase"):
        tags = {child.tag for child in case}
        failed = tags & {"failure", "error"} or ("skipped" in tags and not may_skip)
        record(f"{label} {case.get('name')}", "failed" if failed else "skipped" if "skipped" in tags else "passed")


def torch(scratch: Path) -> None:
    """Runs the tests that need PyTorch, in the environment that exports the benchmarks' models. None may skip."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    ask = "import site, tools.benchmarks.models as m; print(m.export_python()); print(site.getsitepackages()[0])"
    python, locked = subprocess.check_output([tools() / "python", "-c", ask], cwd=ROOT, text=True).splitlines()
    # The checkout's plugins are found through these, as if it were installed.
    (metadata := scratch / "qnnkit-0.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Name: qnnkit\nVersion: {project['project']['version']}\n")
    groups = project["project"]["entry-points"].items()
    lines = (f"[{group}]\n" + "".join(f"{name} = {to}\n" for name, to in points.items()) for group, points in groups)
    (metadata / "entry_points.txt").write_text("".join(lines))
    sources = [str(ROOT / folder) for folder in project["tool"]["mypy"]["mypy_path"]]
    path, report = os.pathsep.join([*sources, str(scratch), locked]), scratch / "report.xml"
    tests = ["plugins/torch", "tests/test_docs.py::test_a_pages_examples_run_in_order[pytorch.md]"]
    tests.append("plugins/llm/tests/test_transformers.py")
    flags = ["-q", "-p", "no:cacheprovider", f"--junitxml={report}"]
    check("the tests with PyTorch", "env", f"PYTHONPATH={path}", python, "-m", "pytest", *flags, *tests)
    if report.exists():
        count_report("torch", report, may_skip=False)


def wheel(scratch: Path) -> None:
    # `build` makes the wheel from the sdist, so this tries both.
    if not check(
        "build the wheel", tools() / "python", "-m", "build", "--no-isolation", "-o", scratch, ROOT, cwd=scratch
    ):
        return
    (built,) = scratch.glob("*.whl")
    python = pinned.empty_environment(scratch / "venv")
    # The wheel's own metadata must bring in what it needs; the lock only chooses the versions.
    pins = [package["requirement"].split()[0] for package in pinned.python_packages().values()]
    (scratch / "constraints.txt").write_text("\n".join(pins))
    install = [*pinned.pip(python), "install", "--quiet", "--constraint=constraints.txt", built]
    if check("install the wheel", *install, cwd=scratch):
        check("qnnkit demo", python.with_name("qnnkit"), "demo", cwd=scratch)
        plugins_from_outside(python, scratch)
        emulated_devices(python, scratch)


def emulated_devices(python: Path, scratch: Path) -> None:
    """Runs the manual's example on the runners that the wheel carries."""
    (example,) = re.findall(r"^```python\n(.*?)^```$", (ROOT / "docs/devices.md").read_text(), re.DOTALL | re.MULTILINE)
    (scratch / "on_devices.py").write_text(example)
    os.environ.setdefault("QNNKIT_EMULATORS", str(emulators.root()))
    check("the wheel's emulated devices", python, "on_devices.py", cwd=scratch)


def plugins_from_outside(python: Path, scratch: Path) -> None:
    """Installs the example package and both of `qnnkit new`'s projects beside the wheel, and runs their tests."""
    projects = [ROOT / "examples/softsign"]
    for kind in ("op-package", "backend"):
        projects.append(scratch / f"sample-{kind}")
        check(f"qnnkit new {kind}", python.with_name("qnnkit"), "new", kind, projects[-1], cwd=scratch)
    install = [*pinned.pip(python), "install", "--quiet", "--constraint=constraints.txt", "pytest", *projects]
    if check("install the plugins", *install, cwd=scratch):
        for project in projects:
            check(f"test {project.name}", python, "-m", "pytest", "-q", "-p", "no:cacheprovider", project, cwd=scratch)
        check("find the example", python.with_name("qnnkit"), "export", "Fused", cwd=scratch)


def vendoring(scratch: Path) -> None:
    if has_debians("cmake", "make"):
        check("the vendoring example", tools() / "python", ROOT / "tools/vendoring_check.py", cwd=scratch)


STAGES: dict[str, Callable[[Path], None]] = {
    "lint": lint,
    "test": test,
    "sanitizers": sanitizers,
    "browser": browser,
    "wheel": wheel,
    "vendoring": vendoring,
    "torch": torch,
}


def main(stages: list[str]) -> int:
    if not set(stages) <= set(STAGES):
        sys.exit(f"usage: .ci/run [{' | '.join(STAGES)}]...")
    os.environ.pop("PYTHONPATH", None)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    for stage in stages or STAGES:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                STAGES[stage](Path(scratch))
            except subprocess.CalledProcessError as error:
                record(f"{stage}: {error}", "failed")
    for name in failures:
        print("FAILED", name)
    if results["skipped"]:
        print(f"{results['skipped']} skipped or expected to fail")
    print(f"{results['passed']} passed, {results['failed']} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
