"""Rules that bring a translated program into the forms that the real HTP takes."""

from typing import Any

from qnnkit import Builder, Pass, Pattern, Rule, Tensor, rule
from qnnkit_onnx.importer.layout import keeps_order
from qnnkit_onnx.importer.placeholders import Placeholder
from qnnkit_onnx.passes.ranks import RANK_RULES


@rule(Pass.MIDDLE)
class DecomposePlaceholder(Rule):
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


LEGALIZATIONS: list[type[Rule]] = [DecomposePlaceholder, TransposeOfOnes, MergeReshapes, *RANK_RULES]
