"""Builds C targets for Android and Hexagon, beside the host's."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load("//core:src/qnnkit/native/targets.bzl", "EMULATED")

_PLATFORMS = "//command_line_option:platforms"

def _choose_platform(settings, attr):
    if attr.target == "host":
        return settings
    return {_PLATFORMS: [str(Label("//tools/platforms:" + attr.target))]}

# For a rule whose attribute `target` is "host" or a key of TARGETS.
to_target = transition(implementation = _choose_platform, inputs = [_PLATFORMS], outputs = [_PLATFORMS])

def objects_of(library):
    """The object files of a cc_library and of all that it depends on."""
    inputs = library[CcInfo].linking_context.linker_inputs.to_list()
    return [file for linked in inputs for part in linked.libraries for file in part.pic_objects or part.objects]

def _cross_compiled(ctx):
    links = []
    for file in ctx.files.srcs:
        links.append(ctx.actions.declare_file("/".join([part for part in (ctx.attr.folder, ctx.attr.target, file.basename) if part])))
        ctx.actions.symlink(output = links[-1], target_file = file)
    return [DefaultInfo(files = depset(links), runfiles = ctx.runfiles(links))]

cross_compiled = rule(
    _cross_compiled,
    doc = "Builds libraries or programs for a target, as FOLDER/TARGET/FILE in this package.",
    attrs = {
        "folder": attr.string(),
        "srcs": attr.label_list(cfg = to_target),
        "target": attr.string(mandatory = True),
    },
)

def for_emulated_devices(name, srcs, folder, **kwargs):
    """Builds shared libraries for the emulated devices, where Python looks for the counterparts of one in `folder`.

    Args:
      name: The name of the files, for a py_library's `data`.
      srcs: cc_binary targets.
      folder: A folder of this package.
      **kwargs: Such as `visibility`.
    """
    for target in EMULATED:
        cross_compiled(name = name + "_" + target, srcs = srcs, folder = folder, target = target)
    native.filegroup(name = name, srcs = [name + "_" + target for target in EMULATED], **kwargs)
