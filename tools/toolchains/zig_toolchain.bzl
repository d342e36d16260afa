"""A standard cc_toolchain over the clang and lld of the ziglang wheel, for any target that they know."""

load("@rules_cc//cc:cc_toolchain_config_lib.bzl", "action_config", "feature", "flag_group", "flag_set", "tool", "tool_path")
load("@rules_cc//cc:defs.bzl", "cc_toolchain")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")

_COMPILE = ["c-compile", "assemble", "preprocess-assemble"]
_LINK_EXECUTABLE = ["c++-link-executable"]
_LINK_LIBRARY = ["c++-link-dynamic-library", "c++-link-nodeps-dynamic-library"]
_LINK = _LINK_EXECUTABLE + _LINK_LIBRARY
_UNUSED_TOOLS = ["ar", "cpp", "gcc", "ld", "nm", "objdump", "strip"]

def _config(ctx):
    zig = ctx.file._clang.dirname.removesuffix("/bin")
    sysroot = ctx.file.sysroot.dirname if ctx.file.sysroot else ""

    def flags(actions, values):
        expanded = [value.replace("{zig}", zig).replace("{sysroot}", sysroot) for value in values]
        return [flag_set(actions = actions, flag_groups = [flag_group(flags = expanded)])] if values else []

    def each(variable, *values):
        return flag_group(flags = list(values), iterate_over = variable)

    target = "--target=" + ctx.attr.triple
    compile = [target, "-O2", "-nostdinc", "-ffile-compilation-dir=.", "-Werror=date-time"]
    compile += ["-isystem{zig}/ziglang/lib/" + folder for folder in ["include"] + ctx.attr.system_includes]
    link = flags(_LINK, [target, "-nostdlib", "-fuse-ld=lld"] + ctx.attr.linkopts)

    # Bazel would pass a cc_library's `includes` with -isystem, which silences the warnings in our own headers.
    include_paths = flag_set(actions = _COMPILE, flag_groups = [
        each("quote_include_paths", "-iquote", "%{quote_include_paths}"),
        each("include_paths", "-I%{include_paths}"),
        each("system_include_paths", "-I%{system_include_paths}"),
    ])
    archive = action_config(
        action_name = "c++-link-static-library",
        enabled = True,
        implies = ["archiver_flags", "linker_param_file"],
        tools = [tool(tool = ctx.file._ar)],
    )
    return cc_common.create_cc_toolchain_config_info(
        ctx = ctx,
        toolchain_identifier = ctx.attr.triple,
        target_system_name = ctx.attr.triple,
        target_cpu = ctx.attr.triple.partition("-")[0],
        target_libc = "unknown",
        compiler = "clang",
        tool_paths = [tool_path(name = name, path = "/bin/false") for name in _UNUSED_TOOLS],
        action_configs = [archive] + [
            action_config(action_name = action, enabled = True, tools = [tool(tool = ctx.file._clang)])
            for action in _COMPILE + _LINK
        ],
        features = [
            feature(name = "supports_pic", enabled = True),
            feature(name = "include_paths", enabled = True, flag_sets = [include_paths]),
            feature(name = "default_compile_flags", enabled = True, flag_sets = flags(_COMPILE, compile + ctx.attr.copts)),
            feature(
                name = "default_link_flags",
                enabled = True,
                flag_sets = link + flags(_LINK_EXECUTABLE, ctx.attr.executable_linkopts) +
                            flags(_LINK_LIBRARY, ctx.attr.library_linkopts),
            ),
        ],
    )

_toolchain_config = rule(_config, attrs = {
    "copts": attr.string_list(),
    "executable_linkopts": attr.string_list(),
    "library_linkopts": attr.string_list(),
    "linkopts": attr.string_list(),
    "sysroot": attr.label(allow_single_file = True),
    "system_includes": attr.string_list(),
    "triple": attr.string(mandatory = True),
    "_ar": attr.label(default = "@qnnkit_zig//:bin/ar", allow_single_file = True),
    "_clang": attr.label(default = "@qnnkit_zig//:bin/clang", allow_single_file = True),
})

def zig_toolchain(name, constraints, headers = [], libraries = [], **config):
    """Declares a C toolchain, to be registered in MODULE.bazel.

    Args:
      name: The toolchain's name.
      constraints: The platforms that it builds for.
      headers: The C library's headers, if it has one.
      libraries: The files that every link reads.
      **config: The `triple`, `system_includes` under ziglang's lib folder, and `copts`, `linkopts`,
        `library_linkopts` and `executable_linkopts`, in which {zig} stands for the folder of @qnnkit_zig, and {sysroot} for that of the
        file `sysroot`.
    """
    tools = Label("@qnnkit_zig//:tools")
    _toolchain_config(name = name + "_config", **config)
    native.filegroup(name = name + "_compile", srcs = [tools, Label("@qnnkit_zig//:compiler_headers")] + headers)
    native.filegroup(name = name + "_link", srcs = [tools] + libraries)
    native.filegroup(name = name + "_all", srcs = [name + "_compile", name + "_link"])
    cc_toolchain(
        name = name + "_cc",
        all_files = name + "_all",
        ar_files = tools,
        as_files = name + "_compile",
        compiler_files = name + "_compile",
        dwp_files = tools,
        linker_files = name + "_link",
        objcopy_files = tools,
        strip_files = tools,
        toolchain_config = name + "_config",
    )
    native.toolchain(
        name = name,
        target_compatible_with = constraints,
        toolchain = name + "_cc",
        toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
        visibility = ["//visibility:public"],
    )
