"""Builds examples/vendoring outside the workspace, in each of its three ways, and checks that builds are reproducible.

.ci/run runs this with an interpreter that has numpy, cffi, pluggy and ziglang, and not qnnkit.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).absolute().parents[1]
ANSWER = "14.0 0.0\n"
COMPARED = ["host", "android-arm64", "hexagon-v68"]
BUILT = [":classifier_qcs6490", ":with_cube_sm8650", ":shop_kernels_qualcomm_hexagon-v68"]
_NOT_SOURCE = shutil.ignore_patterns(
    ".git", ".*cache", ".venv", "bazel-*", "build", "*.so", "qnnkit-run", "__pycache__"
)
_OTHER_PYTHON = """
load("@rules_python//python:defs.bzl", "py_runtime", "py_runtime_pair")
py_runtime(name = "runtime", interpreter_path = "{path}", python_version = "PY3")
py_runtime_pair(name = "pair", py3_runtime = ":runtime")
toolchain(name = "toolchain", toolchain = ":pair", toolchain_type = "@rules_python//python:toolchain_type")
"""


def run(*command: str | Path, cwd: Path) -> str:
    print("+", *command, flush=True)
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def expect_answer(*command: str | Path, cwd: Path) -> None:
    if (said := run(*command, cwd=cwd)) != ANSWER:
        sys.exit(f"It printed {said!r} instead of {ANSWER!r}.")


def with_python(app: Path) -> None:
    run(sys.executable, "third_party/qnnkit/tools/native/make.py", cwd=app)
    expect_answer(sys.executable, "app.py", "layer.qnnctx", cwd=app)


def with_cmake(app: Path, dist: Path) -> None:
    if not shutil.which("cmake"):
        sys.exit("This check needs CMake (on Debian and Ubuntu: apt install cmake).")
    ziglang = importlib.util.find_spec("ziglang")
    assert ziglang and ziglang.origin
    compiler = f"-DCMAKE_C_COMPILER={Path(ziglang.origin).with_name('zig')};cc"
    run("cmake", "-B", "build", compiler, f"-DCMAKE_PREFIX_PATH={dist / 'host'}", cwd=app)
    run("cmake", "--build", "build", cwd=app)
    expect_answer(app / "build/main", "layer.qnnctx", cwd=app)


def with_bazel(app: Path, dist: Path) -> None:
    bazel: list[str | Path] = [ROOT / "tools/bazel", f"--output_base={app.parent / 'bazel'}"]
    # An app would take the rules from Bazel's registry. This check, like the workspace, asks no registry.
    standins = app / "third_party/qnnkit/tools/standins"
    rc = (ROOT / ".bazelrc").read_text().replace("%workspace%/tools/standins", str(standins))
    module = (app / "MODULE.bazel").read_text()
    for folder in (each.parent for each in standins.glob("*/MODULE.bazel")):
        module += f'bazel_dep(name = "{folder.name}")\n' * (f'"{folder.name}"' not in module)
        module += f'local_path_override(module_name = "{folder.name}", path = "{folder}")\n'
    (app / "MODULE.bazel").write_text(module)
    (app / ".bazelrc").write_text(rc)
    shutil.copy(ROOT / ".bazelversion", app)
    try:
        run(*bazel, "build", ":app", ":main", *BUILT, *(f"@qnnkit//:dist_{target}" for target in COMPARED), cwd=app)
        run(*bazel, "test", ":classifier_test", cwd=app)
        expect_answer(app / "bazel-bin/app", app / "again.qnnctx", cwd=app.parent)
        expect_answer(app / "bazel-bin/main", "again.qnnctx", cwd=app)
        expect_other_python_refused(bazel, app)
    finally:
        run(*bazel, "shutdown", cwd=app)
    (second,) = app.glob("bazel-bin/external/qnnkit*/dist")
    for file in (each for target in COMPARED for each in (dist / target).rglob("*") if each.is_file()):
        if file.read_bytes() != (second / file.relative_to(dist)).read_bytes():
            sys.exit(f"{file} differs between two builds in different folders.")


def expect_other_python_refused(bazel: list[str | Path], app: Path) -> None:
    """The toolchain here is this interpreter, claiming another version."""
    (folder := app / "other_python").mkdir()
    (folder / "sitecustomize.py").write_text("import sys; sys.version_info = (3, 9, 0)")
    (folder / "python").write_text(f'#!/bin/sh\nPYTHONPATH="{folder}" exec "{sys.executable}" "$@"\n')
    (folder / "python").chmod(0o755)
    (folder / "BUILD.bazel").write_text(_OTHER_PYTHON.format(path=folder / "python"))
    command = [*bazel, "build", "--extra_toolchains=//other_python:toolchain", ":make_model"]
    result = subprocess.run(command, cwd=app, capture_output=True, text=True)
    if not result.returncode or "this build's toolchain is Python 3.9" not in result.stderr:
        sys.exit(f"A build with another Python than the wheels' did not say so:\n{result.stderr}")


def main() -> None:
    os.environ.pop("PYTHONPATH", None)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ZIG_GLOBAL_CACHE_DIR"] = os.environ["ZIG_LOCAL_CACHE_DIR"] = f"{scratch}/zig"
        app = Path(shutil.copytree(ROOT / "examples/vendoring", Path(scratch, "app")))
        shutil.copytree(ROOT, app / "third_party/qnnkit", symlinks=True, ignore=_NOT_SOURCE)
        run(ROOT / "tools/bazel", "build", *(f"//:dist_{target}" for target in COMPARED), cwd=ROOT)
        dist = Path(shutil.copytree(ROOT / "bazel-bin/dist", Path(scratch, "dist")))
        with_bazel(app, dist)
        with_python(app)
        with_cmake(app, dist)


if __name__ == "__main__":
    main()
