"""Rules that bring a translated program into the forms that the real HTP takes."""

from typing import Any

from qnnkit import Builder, Pass, Pattern, Rule, Tensor, ops, rule
from qnnkit.ir import Program
from qnnkit_onnx.layout import keeps_order
from qnnkit_onnx.placeholders import Placeholder
from qnnkit_onnx.ranks import RANK_RULES

_RESCALING = (
    ops.Cast,
    ops.ElementWiseMultiply,
    ops.ElementWiseDivide,
    ops.ElementWiseFloor,
    ops.Reshape,
    ops.Transpose,
)


@rule(Pass.MIDDLE)
class SpellOutPlaceholder(Rule):
    """What no fusion has taken up becomes standard ops."""

    def match(self, g: Pattern, x: Tensor) -> Any:
        return g.op(Placeholder, x)

    def replace(self, g: Builder, node: Placeholder) -> Any:
        return node.decompose(g)


@rule(Pass.LATE)
class TransposeOfOnes(Rule):
    """A transposition that moves only axes of size 1 is a reshape."""

    def match(self, g: Pattern, x: Tensor) -> Any:
        return g.Transpose(x)

    def constraint(self, x: Tensor, node: Any) -> bool:
        return keeps_order(x.shape, node.perm) and not x.quantization

    def replace(self, g: Builder, x: Tensor, out: Tensor) -> Any:
        return g.Reshape(x, shape=out.shape)


@rule(Pass.LATE)
class MergeReshapes(Rule):
    """Only the last of several reshapes matters, and none if it restores the shape."""

    def match(self, g: Pattern, x: Tensor) -> Any:
        return g.Reshape(g.Reshape(x))

    def replace(self, g: Builder, x: Tensor, out: Tensor) -> Any:
        return x if x.shape == out.shape else g.Reshape(x, shape=out.shape)


LEGALIZATIONS: list[type[Rule]] = [SpellOutPlaceholder, TransposeOfOnes, MergeReshapes, *RANK_RULES]


def keep_rescaling_precise(program: Program) -> None:
    """Leave in float32 what turns integer sums and their scales back into real numbers: float16 holds neither."""
    for node in program:
        if isinstance(node, _RESCALING) or (isinstance(node, ops.ElementWiseAdd) and node.out.dtype.is_integer):
            node.keeps_precision |= any(each.producer and each.producer.keeps_precision for each in node.operands)
