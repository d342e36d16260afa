"""The external repositories. Each is fetched when a target first needs it.

@qnnkit_project//:project.bzl  pyproject.toml, as the dictionary PYPROJECT; and the wheels' PYTHON_VERSION.
@qnnkit_pypi//:NAME            A package of tools/locks/python.txt. Each is a flag, so that an app can use its own:
                               --@qnnkit_pypi//:numpy=@pip//numpy
@qnnkit_python                 The toolchain of the host's interpreter.
@qnnkit_zig                    The C compiler.
@qnnkit_sysroot                What Android's and Hexagon's files are linked with.
@qnnkit_emulators//:root.txt   The folder that holds the emulators.
"""

load("//tools/toolchains:device_repositories.bzl", "emulators_repository", "sysroot_repository")
load("//tools/toolchains:zig_repository.bzl", "zig_repository")
load(":host.bzl", "PYTHON_ATTRS", "find_python", "python_toolchain", "run")

_PINNED = Label("//tools:pinned.py")
_TOML_AS_JSON = "import json, sys, tomllib; print(json.dumps(tomllib.load(open(sys.argv[1], 'rb'))))"

# The folder is one runfile, which spares each test thousands of links and keeps pip's bytecode valid.
# Bazel does not look inside it, so requirement.txt stands for its contents.
_PACKAGE = """
load("@rules_python//python:defs.bzl", "py_library")

py_library(
    name = "package",
    data = ["requirement.txt", "site-packages", "{check}"],
    imports = ["site-packages"],
    visibility = ["//visibility:public"],
    deps = {deps},
)
"""

_FLAG = """
label_flag(name = "{name}", build_setting_default = "@{repository}//:package", visibility = ["//visibility:public"])
"""

def _pypi_package(rctx):
    rctx.file("requirement.txt", "# Python %s\n%s" % (rctx.attr.python_version, rctx.attr.requirement))
    rctx.file("site-packages/.keep")  # A marker may leave pip nothing to install.
    run(rctx, [rctx.attr.python, rctx.path(_PINNED), "install", rctx.attr.requirement, "site-packages"])
    rctx.delete("site-packages/bin")
    rctx.file("BUILD.bazel", _PACKAGE.format(check = Label(":python_check"), deps = ["@qnnkit_pypi//:" + dep for dep in rctx.attr.deps]))

pypi_package = repository_rule(
    _pypi_package,
    attrs = PYTHON_ATTRS | {"deps": attr.string_list(), "requirement": attr.string()},
)

def _text_files(rctx):
    for name, text in rctx.attr.files.items():
        rctx.file(name, text, executable = False)

text_files = repository_rule(_text_files, attrs = {"files": attr.string_dict()})

def _repository(package):
    return "qnnkit_pypi_" + package

def _pinned(mctx):
    python = find_python(mctx)
    interpreter = {"python": python.path, "python_version": python.version}
    python_toolchain(name = "qnnkit_python", **interpreter)

    pyproject = mctx.path(Label("//:pyproject.toml"))
    for path in (pyproject, mctx.path(_PINNED), mctx.path(Label("//tools:locks/python.txt"))):
        mctx.watch(path)
    project = json.decode(run(mctx, [python.path, "-c", _TOML_AS_JSON, pyproject]))
    text_files(name = "qnnkit_project", files = {"BUILD.bazel": "", "project.bzl": "PYPROJECT = %r\nPYTHON_VERSION = %r\n" % (project, python.version)})

    packages = json.decode(run(mctx, [python.path, mctx.path(_PINNED), "list"]))
    for name, package in packages.items():
        pypi_package(name = _repository(name), **(package | interpreter))
    flags = [_FLAG.format(name = name, repository = _repository(name)) for name in packages]
    text_files(name = "qnnkit_pypi", files = {"BUILD.bazel": "".join(flags)})

    ziglang = "@%s//:requirement.txt" % _repository("ziglang")
    zig_repository(name = "qnnkit_zig", wheel = ziglang)
    sysroot_repository(name = "qnnkit_sysroot", wheel = ziglang, **interpreter)
    emulators_repository(name = "qnnkit_emulators", **interpreter)
    return mctx.extension_metadata(reproducible = True)

pinned = module_extension(_pinned)
