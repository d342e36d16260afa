"""Lays out one target's libraries, headers, runner and CMake package."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load("//core:src/qnnkit/native/targets.bzl", "TARGETS")
load("//tools/rules:devices.bzl", "to_target")

def _place(target, name):
    if name.endswith(".so"):
        return "jniLibs/arm64-v8a" if target.startswith("android") else "lib"
    return "include" if name.endswith(".h") else "lib/cmake/qnnkit" if name.endswith(".cmake") else "bin"

def _layout(ctx):
    root = "dist/" + ctx.attr.target
    copies = [ctx.actions.declare_file("/".join([root, _place(ctx.attr.target, file.basename), file.basename])) for file in ctx.files.srcs]
    ctx.actions.run_shell(
        arguments = [file.path for pair in zip(ctx.files.srcs, copies) for file in pair],
        command = 'while [ "$1" ]; do cp "$1" "$2" || exit; shift 2; done',
        inputs = ctx.files.srcs,
        outputs = copies,
        use_default_shell_env = True,
    )
    inputs = ctx.attr.runtime[0][CcInfo].linking_context.linker_inputs.to_list()
    objects = [file for each in inputs for library in each.libraries for file in library.pic_objects or library.objects]
    archive = ctx.actions.declare_file(root + "/lib/libqnnkit_htp.a")
    ctx.actions.run(
        arguments = ["qcsD", archive.path] + [file.path for file in objects],
        executable = ctx.file._ar,
        inputs = objects + ctx.files._tools,
        outputs = [archive],
    )
    return [DefaultInfo(files = depset(copies + [archive]))]

_layout_rule = rule(_layout, attrs = {
    "runtime": attr.label(cfg = to_target, providers = [CcInfo]),
    "srcs": attr.label_list(allow_files = True, cfg = to_target),
    "target": attr.string(),
    "_ar": attr.label(default = "@qnnkit_zig//:bin/ar", allow_single_file = True),
    "_tools": attr.label(default = "@qnnkit_zig//:tools"),
})

_EVERYWHERE = [
    "//backends/htp:libqnnkit_htp.so",
    "//backends/htp:qnnkit-run",
    "//backends/htp:runtime_headers",
    "//core:headers",
    "//oppackages/relu_fp16:librelu_fp16.so",
    "//tools/dist:qnnkitConfig.cmake",
]
_EXECUTE_ONLY = ["//backends/htp:device/engine/include/qnnkit_execute.h", "//backends/htp:libqnnkit_cpu.so"]
_BY_SYSTEM = {
    "android": _EXECUTE_ONLY + ["//backends/htp:libqnnkit_dsp.so"],
    "hexagon": ["//backends/htp:libqnnkit_skel.so"],
    "host": _EXECUTE_ONLY,
}

def dist(name, **kwargs):
    """Declares NAME_TARGET for the host and each device, and NAME for them all. Their files are under dist/TARGET.

    Args:
      name: The name of the whole.
      **kwargs: Such as `visibility`.
    """
    targets = ["host"] + TARGETS.keys()
    for target in targets:
        _layout_rule(
            name = name + "_" + target,
            srcs = _EVERYWHERE + _BY_SYSTEM[target.partition("-")[0]],
            runtime = "//backends/htp:htp_platform",
            target = target,
            **kwargs
        )
    native.filegroup(name = name, srcs = [name + "_" + target for target in targets], **kwargs)
