"""The two ways in which an import fails: the file is damaged, or it holds things that QNN cannot express."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from qnnkit import ErrorCode, QnnError, TensorType
from qnnkit.extend import UnknownValueError, format_shape, listed


class InvalidModelError(Exception):
    """The file breaks ONNX's own rules."""

    def __init__(self, cause: str, remedy: str = "export or download the model again.") -> None:
        super().__init__(cause)
        self.cause, self.remedy = cause, remedy

    def about(self, subject: str) -> QnnError:
        """The error that the user sees."""
        summary = f"{subject} is not a valid ONNX model."
        return QnnError(ErrorCode.COMMON_ERROR_INVALID_ARGUMENT, summary, self.cause, self.remedy)


class UnsupportedError(Exception):
    """Why the node at hand cannot be imported."""


class BlockedError(Exception):
    """The node at hand lacks something because of a diagnostic that is already on the list."""


class ValueNeededError(Exception):
    """The node at hand needs the values of some small inputs."""

    def __init__(self, reason: str, inputs: Sequence[str]) -> None:
        super().__init__(reason)
        self.inputs = inputs


def require(condition: object, reason: str) -> None:
    """Refuse the node at hand unless a condition holds."""
    if not condition:
        raise UnsupportedError(reason)


class Diagnostic(NamedTuple):
    """One reason to refuse a model."""

    name: str
    """Of a node, or of a graph input or output."""
    kind: str
    """The node's op, `"input"` or `"output"`."""
    reason: str


def refusal(subject: str, diagnostics: Sequence[Diagnostic]) -> QnnError:
    """One error for all the diagnostics."""
    remedy = "export the model without these, or supply a missing op in an op package."
    error = QnnError(
        ErrorCode.GRAPH_ERROR_INVALID_OP_CONFIG, f"{subject} cannot be imported.", _lines(diagnostics), remedy
    )
    error.refused_nodes = {diagnostic.name: diagnostic.reason for diagnostic in diagnostics}
    return error


def misfit(subject: str, inputs: Mapping[str, TensorType], diagnostics: Sequence[Diagnostic]) -> QnnError:
    """The error for diagnostics that only these sizes of the inputs bring."""
    shapes = listed(f"{name}: {format_shape(each.shape)}" for name, each in inputs.items())
    summary, remedy = f"{subject} cannot take the inputs {shapes}.", "pass inputs of sizes that the model allows."
    return QnnError(ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE, summary, _lines(diagnostics), remedy)


def undecided(subject: str, needs: Sequence[tuple[Diagnostic, Sequence[str]]]) -> UnknownValueError:
    """The error that asks for the values of the inputs that these nodes need."""
    inputs = list(dict.fromkeys(name for _, names in needs for name in names))
    error = UnknownValueError(
        ErrorCode.GRAPH_ERROR_INVALID_OP_CONFIG,
        f"{subject} has no one graph: the value of input {listed(inputs)} decides it.",
        _lines([diagnostic for diagnostic, _ in needs]),
        "fix it with `constants=` (on the command line, --constant NAME=VALUE). `qnnkit.load` takes it as it is.",
    )
    error.inputs = inputs
    return error


def _lines(diagnostics: Sequence[Diagnostic]) -> str:
    """A line for each kind of diagnostic."""
    kinds: dict[tuple[str, str], dict[str, None]] = {}
    for diagnostic in diagnostics:
        kinds.setdefault((diagnostic.kind, diagnostic.reason), {})[diagnostic.name] = None
    lines = [f"{kind} {listed(names, limit=5)}: {reason}" for (kind, reason), names in kinds.items()]
    return "\n          ".join(lines)
