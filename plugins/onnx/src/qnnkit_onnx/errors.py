"""The two ways in which an import fails: the file is damaged, or it holds things that QNN cannot express."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from qnnkit import ErrorCode, QnnError, TensorType
from qnnkit.errors import listed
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


def _lines(obstacles: Sequence[Obstacle]) -> str:
    """A line for each kind of obstacle."""
    kinds: dict[tuple[str, str], dict[str, None]] = {}
    for obstacle in obstacles:
        kinds.setdefault((obstacle.kind, obstacle.reason), {})[obstacle.name] = None
    lines = [f"{kind} {listed(names, limit=5)}: {reason}" for (kind, reason), names in kinds.items()]
    return "\n          ".join(lines)
