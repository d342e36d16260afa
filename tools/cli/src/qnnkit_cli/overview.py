"""What `qnnkit --help` prints. This imports nothing of qnnkit's, so that the answer need not wait for numpy."""

from collections.abc import Mapping

SUMMARIES = {
    "backends": "list the backends, their capabilities and the op packages",
    "bench": "time a model on backends side by side, node by node",
    "check": "find where a model breaks in float16, and repair it",
    "compile": "write a model's context binary",
    "demo": "run, repair, quantize and compile a small model, with no download",
    "doctor": "check the set-up, and say how to fix what is missing",
    "explain": "decode a QNN error code: its name, usual causes and what to try",
    "export": "write an op package's libraries for the NPU, with its XML and test vectors",
    "inspect": "show what is in a model or a context binary",
    "new": "start an op package or a backend",
    "quantize": "write a fixed-point model that a chip compiles",
    "llm": "build, run and score a language model",
    "run": "run a model on files of inputs, as qnn-net-run does",
}
"""The commands that qnnkit's own plugins offer."""

_PAGE = """\
usage: qnnkit COMMAND [flags]
       qnnkit --version

Build, run and debug QNN graphs, with no vendor SDK.

commands:
{commands}

examples:
  qnnkit demo
  qnnkit run model.onnx --inputs sample.npz --output_dir output
  qnnkit check model.onnx --inputs sample.npz
  qnnkit run --help

exit status: 0 fine, 1 the model failed a check, 2 bad usage or input, 3 the backend failed
"""


def page(summaries: Mapping[str, str]) -> str:
    """The help for these commands."""
    return _PAGE.format(commands="\n".join(f"  {name:<9} {summary}" for name, summary in sorted(summaries.items())))


def has_only_own_plugins() -> bool:
    """Whether `SUMMARIES` is complete. Another project's plugin must be loaded to learn its commands."""
    from importlib.metadata import entry_points  # It is slow to import, and every program loads this plugin.

    projects = {entry.dist for entry in entry_points(group="qnnkit")}
    return [project and project.name for project in projects] == ["qnnkit"]
