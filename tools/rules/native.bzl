"""Turns the rows of tools/native/table.bzl into targets."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//tools/native:table.bzl", "COPTS", "ROWS")
load(":devices.bzl", "for_emulated_devices")

_HEXAGON = Label("//tools/platforms:hexagon")
_HOST_TOOLCHAIN = Label("//tools/toolchains:linux_x86_64")
_EXTRA_TOOLCHAINS = "//command_line_option:extra_toolchains"

# On the DSP, a library takes its C functions from the process that loads it.
NO_UNDEFINED_SYMBOLS = select({_HEXAGON: [], "//conditions:default": ["-Wl,-z,defs"]})

def _prefer_pinned_compiler(settings, _attr):
    if not _HOST_TOOLCHAIN.repo_name:
        return {}  # The root module has registered it.
    return {_EXTRA_TOOLCHAINS: [str(_HOST_TOOLCHAIN)]} if str(_HOST_TOOLCHAIN) not in settings[_EXTRA_TOOLCHAINS] else {}

# The Python packages' libraries come from the pinned compiler even in a module that has its own.
_pinned_compiler = transition(
    implementation = _prefer_pinned_compiler,
    inputs = [_EXTRA_TOOLCHAINS],
    outputs = [_EXTRA_TOOLCHAINS],
)

def _package_data(ctx):
    links = []
    for file in ctx.files.srcs:
        links.append(ctx.actions.declare_file(ctx.attr.folder + "/" + file.basename))
        ctx.actions.symlink(output = links[-1], target_file = file)
    return [DefaultInfo(files = depset(links), runfiles = ctx.runfiles(links))]

package_data = rule(
    _package_data,
    doc = "Makes files appear in a folder of this package, such as beside a Python module.",
    attrs = {
        "folder": attr.string(mandatory = True),
        "srcs": attr.label_list(allow_files = True, cfg = _pinned_compiler),
    },
)

def _bindings(ctx):
    file = ctx.actions.declare_file(ctx.attr.place)
    headers = {header.basename: header for header in ctx.files.srcs}
    declared = [headers[path.rpartition("/")[2]] for path in ctx.attr.declared]
    ctx.actions.run(
        arguments = [each.path for each in [file] + declared],
        executable = ctx.executable._tool,
        inputs = declared,
        mnemonic = "CffiBindings",
        outputs = [file],
    )
    return [DefaultInfo(files = depset([file]), runfiles = ctx.runfiles([file]))]

_cffi_bindings = rule(_bindings, attrs = {
    "declared": attr.string_list(),
    "place": attr.string(),
    "srcs": attr.label_list(allow_files = True),
    "_tool": attr.label(cfg = "target", default = Label("//tools/native:bindings"), executable = True),
})

def _linked(file, row, visibility):
    shared = file.endswith(".so")
    scripts = [ROWS[row]["exports"]] if "exports" in ROWS[row] else []
    cc_binary(
        name = file,
        additional_linker_inputs = scripts,
        linkopts = NO_UNDEFINED_SYMBOLS + ["-Wl,-soname," + file] + ["-Wl,--version-script=$(location %s)" % each for each in scripts] if shared else [],
        linkshared = shared,
        visibility = visibility,
        deps = [row],
    )

# buildifier: disable=unnamed-macro
def native_rows(visibility):
    """Declares a cc_library for each of this package's rows, and the library or program that it makes.

    Args:
      visibility: Who may use them.

    Returns:
      The targets that put the shared libraries, their bindings and the published headers into the Python package.
    """
    data = []
    for name, row in ROWS.items():
        if row["package"] != native.package_name():
            continue
        cc_library(
            name = name,
            srcs = select({
                _HEXAGON: native.glob(row.get("hexagon_srcs", row["srcs"])),
                "//conditions:default": native.glob(row["srcs"]),
            }) if "srcs" in row else [],
            hdrs = native.glob(row.get("hdrs", []), allow_empty = True),
            copts = COPTS,
            includes = row.get("includes", []),
            visibility = visibility,
            deps = [Label("//%s:%s" % (ROWS[dep]["package"], dep)) for dep in row.get("deps", [])],
            alwayslink = True,
        )
        file = row.get("file", row.get("library", "")).rpartition("/")[2]
        if file:
            _linked(file, name, visibility)
        if "library" in row:
            data.append(name + "_library")
            package_data(name = data[-1], srcs = [file], folder = row["library"].rpartition("/")[0])
        if "bindings" in row:
            data.append(name + "_bindings")
            own = [path.removeprefix(row["package"] + "/") for path in row["declared"] if path.startswith(row["package"])]
            _cffi_bindings(name = data[-1], srcs = own + [Label("//core:headers")], declared = row["declared"], place = row["bindings"])
        if "emulated" in row:
            for_emulated_devices(name = name + "_emulated", srcs = [file], folder = row["emulated"], visibility = visibility)
        for headers, folder in row.get("publish", {}).items():
            data.append(name + "_" + headers.replace("/", "_"))
            package_data(name = data[-1], srcs = native.glob([headers + "/*.h"]), folder = folder)
    return data
