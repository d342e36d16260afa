"""The host's Python: the one tool that is not pinned."""

_FIND_INTERPRETER = """
import os, sys
assert sys.version_info >= (3, 11)
print(os.path.realpath(sys._base_executable), sys.version.split()[0], sep="\\n")
"""

_BUILD = """
load("@rules_python//python:defs.bzl", "py_runtime", "py_runtime_pair")

py_runtime(name = "runtime", interpreter_path = {interpreter}, python_version = "PY3")
py_runtime_pair(name = "pair", py3_runtime = ":runtime")
toolchain(name = "toolchain", toolchain = ":pair", toolchain_type = "@rules_python//python:toolchain_type")
"""

def run(ctx, arguments, **kwargs):
    """Runs a command for a repository rule or module extension, and gives its output.

    Args:
      ctx: The rule's or extension's context.
      arguments: The command.
      **kwargs: For ctx.execute.

    Returns:
      What the command printed.
    """
    result = ctx.execute(arguments, timeout = 1800, **kwargs)
    if result.return_code:
        fail("%s failed:\n%s%s" % (arguments[:3], result.stdout, result.stderr))
    return result.stdout

def find_python(ctx):
    """Looks for Python 3.11 or later: QNNKIT_PYTHON, or else on PATH.

    Args:
      ctx: A repository rule's or module extension's context.

    Returns:
      The path and version of the interpreter itself, behind any shim or virtual environment.
    """
    ctx.getenv("PATH")
    chosen = ctx.getenv("QNNKIT_PYTHON")
    for name in [chosen] if chosen else ["python3", "python3.13", "python3.12", "python3.11"]:
        result = ctx.execute([name, "-c", _FIND_INTERPRETER])
        if result.return_code == 0:
            path, version = result.stdout.splitlines()
            return struct(path = path, version = version)
    fail("qnnkit needs Python 3.11 or later. Put it on PATH as python3, or set QNNKIT_PYTHON to it.")

# With these, a repository is fetched again when the interpreter changes, but not whenever PATH does.
PYTHON_ATTRS = {"python": attr.string(), "python_version": attr.string()}

def _python_toolchain(rctx):
    # An empty environment hides the host's packages, also from the subprocesses that tests start.
    run(rctx, [rctx.attr.python, "-m", "venv", "--without-pip", "venv"])
    rctx.file("BUILD.bazel", _BUILD.format(interpreter = repr(str(rctx.path("venv/bin/python")))))

python_toolchain = repository_rule(_python_toolchain, attrs = PYTHON_ATTRS)
