"""Macros for a plugin's BUILD file, in this module or in one that depends on it."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("@rules_python//python:defs.bzl", "py_library", "py_test")
load("//tools/native:table.bzl", "COPTS")
load(":devices.bzl", "for_emulated_devices")
load(":entry_points.bzl", "dist_info")
load(":native.bzl", "NO_UNDEFINED_SYMBOLS", "package_data")
load(":qualcomm.bzl", "qualcomm_libraries")

_HEXAGON = Label("//tools/platforms:hexagon")

def qnnkit_plugin(name, srcs, module = None, folder = "src", data = [], deps = [], **kwargs):
    """Declares a plugin's Python library with its entry point, so that whatever depends on it finds it by name.

    Args:
      name: The library's name.
      srcs: Its Python files.
      module: The module that has its hooks; by default, `name`.
      folder: The folder from which that is imported; "." for the Bazel package's own.
      data: Its other files, such as a `qnnkit_kernels`.
      deps: What it imports, besides qnnkit's core.
      **kwargs: Passed to py_library.
    """
    dist_info(name = name + "_dist_info", package = module or name, folder = folder, is_outside = True)
    py_library(
        name = name,
        srcs = srcs,
        data = data + [name + "_dist_info"],
        imports = [folder],
        deps = deps + [Label("//core")],
        **kwargs
    )

def qnnkit_kernels(name, srcs, library, hdrs = [], copts = [], deps = [], op_package = None, plugin = None, visibility = None):
    """Builds an op package's C kernels with the pinned compiler. Put the target in the Python library's `data`.

    Args:
      name: The target that holds the shared library. `NAME_emulated` holds its counterparts for Android and Hexagon,
        `NAME_qualcomm` the libraries for Qualcomm's runtime, and `NAME_cc` is the plain cc_library.
      srcs: C files, which may include qnnkit_kernel.h and the headers beside it.
      library: Where the package's `CFunction` looks for it, such as "src/my_ops/libkernels.so".
      hdrs: The package's own headers.
      copts: More flags for the compiler.
      deps: More C libraries.
      op_package: For `NAME_qualcomm`: the name of the `OpPackage`.
      plugin: For `NAME_qualcomm`: the `qnnkit_plugin` that offers it.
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

    # A Hexagon library takes a few functions from its process. Linking it with those, once more, shows any others.
    cc_binary(
        name = name + "/all_defined.so",
        srcs = [Label("@qnnkit_sysroot//:hexagon/imports.o")],
        linkopts = ["-Wl,-z,defs"],
        linkshared = True,
        tags = ["manual"],
        deps = [name + "_cc"],
    )
    cc_binary(
        name = name + "/" + file,
        additional_linker_inputs = select({_HEXAGON: [name + "/all_defined.so"], "//conditions:default": []}),
        linkopts = NO_UNDEFINED_SYMBOLS,
        linkshared = True,
        deps = [name + "_cc"],
    )
    if op_package or plugin:
        qualcomm_libraries(name + "_qualcomm", op_package, plugin, name + "_cc", visibility = visibility)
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
        deps = deps + [Label("//:sdk")] + [Label("@qnnkit_pypi//:" + each) for each in ["hypothesis", "onnxruntime-qnn", "pytest", "ziglang"]],
        **kwargs
    )
