"""Builds an op package's libraries for Qualcomm's runtime."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load("@rules_python//python:defs.bzl", "py_binary")
load("//core:src/qnnkit/native/targets.bzl", "TARGETS")
load(":devices.bzl", "objects_of", "to_target")

def _library(ctx):
    objects = objects_of(ctx.attr.kernels[0])
    folder = "x86-64" if ctx.attr.target == "host" else ctx.attr.target
    name = "".join([letter if letter.isalnum() else "_" for letter in ctx.attr.op_package.elems()])
    library = ctx.actions.declare_file("%s/%s/libQnn%s.so" % (ctx.attr.folder, folder, name))
    ctx.actions.run(
        arguments = [ctx.attr.op_package, ctx.attr.target, library.path] + [file.path for file in objects],
        executable = ctx.executable.linker,
        inputs = objects,
        mnemonic = "QnnOpPackage",
        outputs = [library],
    )
    return [DefaultInfo(files = depset([library]), runfiles = ctx.runfiles([library]))]

_library_rule = rule(_library, attrs = {
    "folder": attr.string(),
    "kernels": attr.label(cfg = to_target, providers = [CcInfo]),
    "linker": attr.label(cfg = "target", executable = True),  # Not "exec", which would build the SDK's C again.
    "op_package": attr.string(),
    "target": attr.string(),
})

def qualcomm_libraries(name, op_package, plugin, kernels, **kwargs):
    """Declares NAME_TARGET for the host and each device, and NAME for them all. Each is NAME/TARGET/libQnnPACKAGE.so.

    Args:
      name: The name of the whole.
      op_package: The name of the `OpPackage`.
      plugin: The Python library that offers it through an entry point.
      kernels: The cc_library of its kernels.
      **kwargs: Such as `visibility`.
    """
    py_binary(
        name = name + "_linker",
        srcs = [Label(":link_op_package.py")],
        main = Label(":link_op_package.py"),
        deps = [plugin, Label("//:sdk"), Label("@qnnkit_pypi//:ziglang")],
    )
    targets = ["host"] + TARGETS.keys()
    for target in targets:
        _library_rule(
            name = name + "_" + target,
            folder = name,
            kernels = kernels,
            linker = name + "_linker",
            op_package = op_package,
            target = target,
            **kwargs
        )
    native.filegroup(name = name, srcs = [name + "_" + target for target in targets], **kwargs)
