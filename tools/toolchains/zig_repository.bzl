"""Lays out the ziglang wheel's clang, lld, headers and glibc stubs as Bazel targets."""

load("//core:src/qnnkit/native/glibc.bzl", "GLIBC_INCLUDES", "GLIBC_MINOR")
load("//core:src/qnnkit/native/targets.bzl", "TARGETS")
load("//tools/rules:host.bzl", "run")

# `zig clang` and `zig ld.lld` are the plain LLVM drivers: unlike `zig cc`, they need no cache.
_TOOLS = {
    "ar": "ar",
    "clang": 'clang -no-canonical-prefixes --ld-path="$bin/ld.lld" -Qunused-arguments',
    "ld.lld": "ld.lld",
}

_WRAPPER = """#!/bin/sh
bin="${{0%/*}}"
exec "$bin/../ziglang/zig" {arguments} "$@"
"""

_BUILD = """
package(default_visibility = ["//visibility:public"])

exports_files(glob(["bin/*"]))

filegroup(name = "tools", srcs = glob(["bin/*"]) + ["ziglang/zig"])
filegroup(name = "compiler_headers", srcs = glob(["ziglang/lib/include/**"]))
filegroup(name = "glibc_headers", srcs = glob({glibc_headers}))
filegroup(name = "musl_headers", srcs = glob({musl_headers}))
filegroup(name = "glibc_stubs", srcs = glob(["glibc/*"]))
"""

def _zig_repository(rctx):
    rctx.watch(rctx.attr.wheel)
    rctx.symlink(rctx.path(rctx.attr.wheel).dirname.get_child("site-packages/ziglang"), "ziglang")
    for name, arguments in _TOOLS.items():
        rctx.file("bin/" + name, _WRAPPER.format(arguments = arguments))

    # Zig makes glibc's start file and link stubs when it links a program: have it do so once, and keep them.
    rctx.file("tmp/main.c", "int main(void) { return 0; }")
    cache = str(rctx.path("tmp"))
    link = ["ziglang/zig", "build-exe", "-target", "x86_64-linux-gnu.2.%d" % GLIBC_MINOR, "-OReleaseFast", "-fstrip"]
    link += ["-fPIE", "-lc", "-fno-compiler-rt", "-femit-bin=tmp/main", "tmp/main.c"]
    run(rctx, link, environment = {"ZIG_GLOBAL_CACHE_DIR": cache, "ZIG_LOCAL_CACHE_DIR": cache})
    run(rctx, ["sh", "-c", "mkdir glibc && cp tmp/o/*/*crt1.o tmp/o/*/lib*.a tmp/o/*/lib*.so.* glibc/"])
    rctx.delete("tmp")

    headers = ["ziglang/lib/libc/include/%s/**" % folder for folder in GLIBC_INCLUDES["x86_64"]]
    musl = {"ziglang/lib/libc/include/%s/**" % folder: None for each in TARGETS.values() for folder in each["libc_includes"]}
    rctx.file("BUILD.bazel", _BUILD.format(glibc_headers = headers, musl_headers = musl.keys()))

zig_repository = repository_rule(
    _zig_repository,
    attrs = {"wheel": attr.label(doc = "A file at the top of the installed wheel's repository.")},
)
