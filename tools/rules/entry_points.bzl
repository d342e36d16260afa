"""Gives a Python package the entry points that pyproject.toml declares for it, or a plugin's, as an installer would."""

load("@qnnkit_project//:project.bzl", "PYPROJECT")

_PROJECT = PYPROJECT["project"]
_GROUPS = _PROJECT["entry-points"] | {"console_scripts": _PROJECT["scripts"]}

def _package_of(reference):
    return reference.partition(":")[0].partition(".")[0]

def _dist_info(ctx):
    package = ctx.attr.package
    lines = []
    groups = {"qnnkit": {package: package}} if ctx.attr.is_outside else _GROUPS
    for group, entries in groups.items():
        lines.append("[%s]" % group)
        lines += ["%s = %s" % entry for entry in entries.items() if _package_of(entry[1]) == package]
    contents = {
        "METADATA": ["Metadata-Version: 2.1", "Name: " + package, "Version: " + _PROJECT["version"]],
        "entry_points.txt": lines,
    }
    files = []
    for name, text in contents.items():
        files.append(ctx.actions.declare_file("/".join([ctx.attr.folder, "%s-%s.dist-info" % (package, _PROJECT["version"]), name]).removeprefix("./")))
        ctx.actions.write(files[-1], "\n".join(text) + "\n")
    return [DefaultInfo(files = depset(files), runfiles = ctx.runfiles(files))]

# Each component is a distribution of its own, so a program finds just the plugins that it depends on.
dist_info = rule(_dist_info, attrs = {
    "folder": attr.string(default = "src"),
    "is_outside": attr.bool(doc = "It is a third party's plugin, whose one entry point is the package itself."),
    "package": attr.string(mandatory = True),
})
