"""The two ways in which an import fails: the file is damaged, or it holds things that QNN cannot express."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from qnnkit import ErrorCode, QnnError, TensorType
from qnnkit.errors import listed
from qnnkit.importers import UnknownValueError
from qnnkit.tensor_type import format_shape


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
    """The node at hand lacks something because of an obstacle that is already on the list."""


class SettingNeededError(Exception):
    """The node at hand needs the values of some small inputs."""

    def __init__(self, reason: str, inputs: Sequence[str]) -> None:
        super().__init__(reason)
        self.inputs = inputs


def require(condition: object, reason: str) -> None:
    """Refuse the node at hand unless a condition holds."""
    if not condition:
        raise UnsupportedError(reason)


@dataclass(frozen=True)
class Obstacle:
    """One reason to refuse a model."""

    name: str
    """Of a node, or of a graph input or output."""
    kind: str
    """The node's op, `"input"` or `"output"`."""
    reason: str


def refusal(subject: str, obstacles: Sequence[Obstacle]) -> QnnError:
    """One error for all the obstacles."""
    remedy = "export the model without these, or supply a missing op in an op package."
    return QnnError(
        ErrorCode.GRAPH_ERROR_INVALID_OP_CONFIG, f"{subject} cannot be imported.", _lines(obstacles), remedy
    )


def misfit(subject: str, inputs: Mapping[str, TensorType], obstacles: Sequence[Obstacle]) -> QnnError:
    """The error for obstacles that only these sizes of the inputs bring."""
    shapes = listed(f"{name}: {format_shape(each.shape)}" for name, each in inputs.items())
    summary, remedy = f"{subject} cannot take the inputs {shapes}.", "pass inputs of sizes that the model allows."
    return QnnError(ErrorCode.GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE, summary, _lines(obstacles), remedy)


def undecided(subject: str, needs: Sequence[tuple[Obstacle, Sequence[str]]]) -> UnknownValueError:
    """The error that asks for the values of the inputs that these nodes need."""
    inputs = list(dict.fromkeys(name for _, names in needs for name in names))
    error = UnknownValueError(
        ErrorCode.GRAPH_ERROR_INVALID_OP_CONFIG,
        f"{subject} has no one graph: the value of input {listed(inputs)} decides it.",
        _lines([obstacle for obstacle, _ in needs]),
        "export the model with a constant in that input's place. `qnnkit.load` takes it as it is.",
    )
    error.inputs = inputs
    return error


def _lines(obstacles: Sequence[Obstacle]) -> str:
    """A line for each kind of obstacle."""
    kinds: dict[tuple[str, str], dict[str, None]] = {}
    for obstacle in obstacles:
        kinds.setdefault((obstacle.kind, obstacle.reason), {})[obstacle.name] = None
    lines = [f"{kind} {listed(names, limit=5)}: {reason}" for (kind, reason), names in kinds.items()]
    return "\n          ".join(lines)
