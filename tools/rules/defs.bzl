"""The macros that BUILD files use."""

load("@qnnkit_project//:project.bzl", "PYPROJECT")
load("@rules_python//python:defs.bzl", "py_library", "py_test")
load(":entry_points.bzl", "dist_info")
load(":native.bzl", "native_rows")

# Bazel package -> import name, for all that the wheel ships.
COMPONENTS = dict([path.split("/src/") for path in PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]])

_BYTECODE = ["**/__pycache__/**"]

# What tools/native/make.py leaves in a checkout. Bazel builds its own.
_BUILT_IN_PLACE = ["**/*.so", "**/*.cffi", "**/qnnkit-run", "src/**/include", "src/**/include/**"]

def component(name, deps = [], data = [], visibility = []):
    """Declares the Python package under src/, with its C, its data files and its entry points.

    The test `imports_test` imports each of its modules with nothing but `deps` at hand. With visibility, that
    holds a component to what it may import.

    Args:
      name: The library's name: its folder's, so that the label is short.
      deps: All that it imports.
      data: Files that it reads, beyond those under src/.
      visibility: The other components that may import it. Tests, tools and other modules always may.
    """
    package = COMPONENTS[native.package_name()]
    if "//visibility:public" not in visibility:
        visibility = visibility + [Label(":users")]
    dist_info(name = "dist_info", package = package)
    files = native.glob(["src/**"], exclude = ["**/*.py"] + _BYTECODE + _BUILT_IN_PLACE, allow_empty = True)
    py_library(
        name = name,
        srcs = native.glob(["src/**/*.py"], allow_empty = True),
        data = files + data + native_rows(visibility) + [":dist_info"],
        imports = ["src"],
        visibility = visibility,
        deps = deps,
    )
    if not native.glob(["src/*/__init__.py"], allow_empty = True):
        return
    py_test(
        name = "imports_test",
        size = "small",
        srcs = [Label(":import_check.py")],
        args = [package],
        main = Label(":import_check.py"),
        deps = [name],
    )

def pytest_suite(name = "pytests", folder = "tests", deps = [], data = [], shards = {}, outside_bazel = []):
    """Declares a test for each test_*.py under a folder. Tests may use all of //:testing.

    The folder's other files, helpers and data, make the library `test_support`. A component's is part of //:testing.

    Args:
      name: The name of the suite.
      folder: Where the tests are; "" for the package's own folder.
      deps: More libraries.
      data: Files from elsewhere that the tests read.
      shards: File -> the number of parts to run it in, so that each stays far below Bazel's five minutes.
      outside_bazel: Files that need a package which Bazel's Python lacks. `.ci/run` runs them.
    """
    prefix = folder + "/**/" if folder else "**/"
    files = native.glob([prefix + "test_*.py"], allow_empty = True)
    py_library(
        name = "test_support",
        testonly = True,
        srcs = native.glob([prefix + "*.py"], exclude = files, allow_empty = True),
        data = data + native.glob([prefix + "*"], exclude = ["**/*.py"] + _BYTECODE, allow_empty = True),
        visibility = [Label("//:__subpackages__")],
    )
    tests = {file.removesuffix(".py").removeprefix(folder + "/"): file for file in files if file not in outside_bazel}
    for test, file in tests.items():
        py_test(
            name = test,
            srcs = [file, Label(":run_pytest.py")],
            args = ["$(rootpath %s)" % file],
            env = {"OPENBLAS_NUM_THREADS": "1"},  # Bazel already runs a test on each core.
            main = Label(":run_pytest.py"),
            shard_count = shards.get(file),
            deps = deps + [":test_support", Label("//:testing")],
        )
    native.test_suite(name = name, tests = tests.keys())
