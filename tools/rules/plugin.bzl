"""Macros for a plugin's BUILD file, in this module or in one that depends on it."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("@rules_python//python:defs.bzl", "py_test")
load("//tools/native:table.bzl", "COPTS")
load(":devices.bzl", "for_emulated_devices")
load(":native.bzl", "NO_UNDEFINED_SYMBOLS", "package_data")

def qnnkit_kernels(name, srcs, library, hdrs = [], copts = [], deps = [], visibility = None):
    """Builds an op package's C kernels with the pinned compiler. Put the target in the Python library's `data`.

    Args:
      name: The target that holds the shared library. `NAME_emulated` holds its counterparts for Android and Hexagon,
        and `NAME_cc` is the plain cc_library.
      srcs: C files, which may include qnnkit_kernel.h and qnnkit_half.h.
      library: Where the package's `CFunction` looks for it, such as "src/my_ops/libkernels.so".
      hdrs: The package's own headers.
      copts: More flags for the compiler.
      deps: More C libraries.
      visibility: Who may use the targets.
    """
    folder, _, file = library.rpartition("/")
    cc_library(
        name = name + "_cc",
        srcs = srcs,
        hdrs = hdrs,
        copts = COPTS + copts,
        visibility = visibility,
        deps = deps + [Label("//core:core_headers")],
        alwayslink = True,
    )
    cc_binary(name = name + "/" + file, linkopts = NO_UNDEFINED_SYMBOLS, linkshared = True, deps = [name + "_cc"])
    for_emulated_devices(name = name + "_emulated", srcs = [name + "/" + file], folder = folder, visibility = visibility)
    package_data(name = name, srcs = [name + "/" + file], folder = folder or ".", visibility = visibility)

def qnnkit_test(name, srcs, deps = [], **kwargs):
    """Runs pytest on some files, with the SDK and its conformance kit at hand.

    Args:
      name: The test's name.
      srcs: The test files.
      deps: The plugin under test.
      **kwargs: Passed to py_test.
    """
    py_test(
        name = name,
        srcs = srcs + [Label(":run_pytest.py")],
        args = ["$(rootpath %s)" % file for file in srcs],
        main = Label(":run_pytest.py"),
        deps = deps + [Label("//:sdk")] + [Label("@qnnkit_pypi//:" + each) for each in ["hypothesis", "pytest", "ziglang"]],
        **kwargs
    )
