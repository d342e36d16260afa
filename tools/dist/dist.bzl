"""Lays out one target's libraries, headers, runner and CMake package."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load("//core:src/qnnkit/native/targets.bzl", "TARGETS")
load("//tools/rules:devices.bzl", "objects_of", "to_target")
load("//tools/rules:qualcomm.bzl", "qualcomm_libraries")

def _place(target, name):
    if name.endswith(".so"):
        return "jniLibs/arm64-v8a" if target.startswith("android") else "lib"
    return "include" if name.endswith(".h") else "lib/cmake/qnnkit" if name.endswith(".cmake") else "bin"

def _layout(ctx):
    root, files = "dist/" + ctx.attr.target, ctx.files.srcs + ctx.files.cross_compiled
    copies = [ctx.actions.declare_file("/".join([root, _place(ctx.attr.target, file.basename), file.basename])) for file in files]
    ctx.actions.run_shell(
        arguments = [file.path for pair in zip(files, copies) for file in pair],
        command = 'while [ "$1" ]; do cp "$1" "$2" || exit; shift 2; done',
        inputs = files,
        outputs = copies,
        use_default_shell_env = True,
    )
    objects = objects_of(ctx.attr.runtime[0])
    archive = ctx.actions.declare_file(root + "/lib/libqnnkit_htp.a")
    ctx.actions.run(
        arguments = ["qcsD", archive.path] + [file.path for file in objects],
        executable = ctx.file._ar,
        inputs = objects + ctx.files._tools,
        outputs = [archive],
    )
    return [DefaultInfo(files = depset(copies + [archive]))]

_layout_rule = rule(_layout, attrs = {
    "cross_compiled": attr.label_list(doc = "Files that are for the target already."),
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
    qualcomm_libraries(
        name = name + "_qualcomm",
        kernels = "//oppackages/relu_fp16:relu_fp16_kernels",
        op_package = "ReluFp16",
        plugin = "//oppackages/relu_fp16",
    )
    for target in targets:
        _layout_rule(
            name = name + "_" + target,
            srcs = _EVERYWHERE + _BY_SYSTEM[target.partition("-")[0]],
            cross_compiled = [name + "_qualcomm_" + target],
            runtime = "//backends/htp:htp_platform",
            target = target,
            **kwargs
        )
    native.filegroup(name = name, srcs = [name + "_" + target for target in targets], **kwargs)
