"""What stands in for the NDK and the Hexagon SDK, and the emulators that run what was built."""

load("//tools/rules:host.bzl", "PYTHON_ATTRS", "run")

_SYSROOT_BUILD = """
exports_files(["BUILD.bazel", "hexagon/imports.o"])
filegroup(name = "files", srcs = glob(["*/*"]), visibility = ["//visibility:public"])
"""

def _sysroot_repository(rctx):
    script = rctx.path(Label("//tools/native:sysroot.py"))
    for path in (script, rctx.attr.wheel, Label("//core:src/qnnkit/native/targets.bzl")):
        rctx.watch(path)
    rctx.watch_tree(rctx.path(Label("//core:src/qnnkit/native/targets.bzl")).dirname.get_child("support"))
    for system in ("android", "hexagon"):
        rctx.watch_tree(script.dirname.dirname.get_child("toolchains", system))
    run(rctx, [rctx.attr.python, script, rctx.path(rctx.attr.wheel).dirname.get_child("site-packages/ziglang"), "."])
    rctx.file("BUILD.bazel", _SYSROOT_BUILD)

sysroot_repository = repository_rule(
    _sysroot_repository,
    attrs = PYTHON_ATTRS | {"wheel": attr.label(doc = "A file at the top of the installed ziglang wheel's repository.")},
)

def _emulators_repository(rctx):
    script = rctx.path(Label("//tools:emulators.py"))
    rctx.watch(script)
    rctx.watch(Label("//tools:locks/emulators.txt"))
    root = rctx.getenv("QNNKIT_EMULATORS") or run(rctx, [rctx.attr.python, script]).strip()
    rctx.watch(root + "/usr/bin/qemu-hexagon-static")  # The user's cache may be emptied.
    rctx.file("root.txt", root)
    rctx.file("BUILD.bazel", 'exports_files(["root.txt"])')

emulators_repository = repository_rule(_emulators_repository, attrs = PYTHON_ATTRS, environ = ["QNNKIT_DEBIAN_MIRROR"])
