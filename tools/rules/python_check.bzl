"""Fails the build if the Python that will run is not the one that the pinned wheels were installed for."""

_TOOLCHAIN = Label("@rules_python//python:toolchain_type")

_CHECK = """
import sys
wanted, found = sys.argv[1], "%d.%d" % sys.version_info[:2]
if found != wanted:
    sys.exit(
        "qnnkit's wheels were installed for Python %s, and this build's toolchain is Python %s. " % (wanted, found)
        + "Pass --repo_env=QNNKIT_PYTHON=python%s, or register a toolchain for %s." % (found, wanted)
    )
open(sys.argv[2], "w").close()
"""

def _python_check(ctx):
    runtime = ctx.toolchains[_TOOLCHAIN].py3_runtime
    passed = ctx.actions.declare_file(ctx.label.name + ".passed")
    ctx.actions.run(
        arguments = ["-c", _CHECK, ".".join(ctx.attr.version.split(".")[:2]), passed.path],
        executable = runtime.interpreter or runtime.interpreter_path,
        inputs = runtime.files or [],
        mnemonic = "QnnkitPythonCheck",
        outputs = [passed],
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([passed]))]

python_check = rule(_python_check, attrs = {"version": attr.string()}, toolchains = [_TOOLCHAIN])
