"""Turns the rows of tools/native/table.bzl into targets."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//tools/native:table.bzl", "COPTS", "ROWS")

_HOST_TOOLCHAIN = Label("//tools/toolchains:linux_x86_64")
_EXTRA_TOOLCHAINS = "//command_line_option:extra_toolchains"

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

# buildifier: disable=unnamed-macro
def native_rows(visibility):
    """Declares a cc_library for each of this package's rows, and a shared library where the row asks for one.

    Args:
      visibility: Who may use them.

    Returns:
      The targets that put the shared libraries and published headers into the Python package.
    """
    data = []
    for name, row in ROWS.items():
        if row["package"] != native.package_name():
            continue
        cc_library(
            name = name,
            srcs = native.glob(row["srcs"]) if "srcs" in row else [],
            hdrs = native.glob(row.get("hdrs", []), allow_empty = True),
            copts = COPTS,
            includes = row.get("includes", []),
            visibility = visibility,
            deps = [Label("//%s:%s" % (ROWS[dep]["package"], dep)) for dep in row.get("deps", [])],
            alwayslink = True,
        )
        if "library" in row:
            folder, _, file = row["library"].rpartition("/")
            cc_binary(
                name = file,
                linkopts = ["-Wl,-z,defs", "-Wl,-soname," + file],
                linkshared = True,
                visibility = visibility,
                deps = [name],
            )
            data.append(name + "_library")
            package_data(name = data[-1], srcs = [file], folder = folder)
        for headers, folder in row.get("publish", {}).items():
            data.append(name + "_" + headers.replace("/", "_"))
            package_data(name = data[-1], srcs = native.glob([headers + "/*.h"]), folder = folder)
    return data
