"""The part of rules_python that this repository uses."""

PyInfo = provider("What a Python target adds to the import path.", fields = ["imports"])

_LAUNCHER = """#!/bin/sh
RUNFILES_DIR="$(cd "$0.runfiles" 2>/dev/null && pwd || echo "$RUNFILES_DIR")"
export RUNFILES_DIR PYTHONPATH="{path}" PYTHONDONTWRITEBYTECODE=1
exec '{python}' -P "$RUNFILES_DIR/{main}" "$@"
"""

def _collect(ctx):
    package = [part for part in (ctx.label.repo_name or ctx.workspace_name, ctx.label.package) if part]
    own = ["/".join(package + [folder]) for folder in ctx.attr.imports]
    imports = depset(own, transitive = [dep[PyInfo].imports for dep in ctx.attr.deps])
    runfiles = ctx.runfiles(ctx.files.srcs + ctx.files.data).merge_all(
        [dep[DefaultInfo].default_runfiles for dep in ctx.attr.deps + ctx.attr.data],
    )
    return imports, runfiles

def _library(ctx):
    imports, runfiles = _collect(ctx)
    return [PyInfo(imports = imports), DefaultInfo(files = depset(ctx.files.srcs), runfiles = runfiles)]

def _binary(ctx):
    imports, runfiles = _collect(ctx)
    launcher = ctx.actions.declare_file(ctx.label.name)
    script = _LAUNCHER.format(
        main = ctx.workspace_name + "/" + (ctx.file.main or ctx.files.srcs[0]).short_path,
        path = ":".join(["$RUNFILES_DIR/" + folder for folder in imports.to_list() + [ctx.workspace_name]]),
        python = ctx.toolchains["//python:toolchain_type"].py3_runtime.interpreter_path,
    )
    ctx.actions.write(launcher, script, is_executable = True)
    environment = RunEnvironmentInfo(environment = ctx.attr.env)
    return [DefaultInfo(executable = launcher, runfiles = runfiles), environment]

_LIBRARY_ATTRS = {
    "data": attr.label_list(allow_files = True),
    "deps": attr.label_list(providers = [PyInfo]),
    "imports": attr.string_list(),
    "srcs": attr.label_list(allow_files = [".py"]),
}
_BINARY_ATTRS = _LIBRARY_ATTRS | {"env": attr.string_dict(), "main": attr.label(allow_single_file = True)}

py_library = rule(_library, attrs = _LIBRARY_ATTRS)
py_binary = rule(_binary, executable = True, attrs = _BINARY_ATTRS, toolchains = ["//python:toolchain_type"])
py_test = rule(_binary, test = True, attrs = _BINARY_ATTRS, toolchains = ["//python:toolchain_type"])

py_runtime = rule(
    lambda ctx: [platform_common.ToolchainInfo(py3_runtime = struct(files = None, interpreter = None, interpreter_path = ctx.attr.interpreter_path))],
    attrs = {"interpreter_path": attr.string(), "python_version": attr.string()},
)
py_runtime_pair = rule(
    lambda ctx: [ctx.attr.py3_runtime[platform_common.ToolchainInfo]],
    attrs = {"py3_runtime": attr.label()},
)
