"""The rule that joins a matrix product, a softmax and a second product, so that the scores are never stored."""

from collections.abc import Sequence
from typing import Any

from qnnkit import Builder, Pass, Pattern, Rule, Size, Tensor, rule, sizes
from qnnkit.passes import is_constant
from qnnkit_htp.ir.formulas import Formula
from qnnkit_htp.ir.primitives import Primitive, primitive
from qnnkit_htp.ir.strides import Access
from qnnkit_htp.native import lib


@rule(Pass.LATE)
class Attention(Rule):
    """It runs after the epilogues are fused, since it takes all three steps with theirs."""

    def match(self, g: Pattern, *inputs: Tensor) -> Any:
        return g.op(Primitive, *inputs)

    def constraint(self, node: Primitive) -> bool:
        weighing = _feeding(node, "normalize") if node.kernel == "matmul" else None
        scoring = weighing and _feeding(weighing, "matmul")
        if not (weighing and weighing.epilogue and scoring and scoring.epilogue and node.epilogue):
            return False
        *outer, length = scores = scoring.epilogue.shape
        left = node.words[-len(scores) - 1 :]
        return (
            weighing.words == (lib.QK_NORM_SOFTMAX,)
            and scoring.operands[1].producer is not None
            and not is_constant(scoring.operands[1].producer)  # Threads share a large weight better by its columns.
            and node.epilogue.shape[:-1] == scores[:-1]
            and weighing.epilogue.shape == (sizes.product(outer), length)
            and Access(scores, left[1:], left[0]).is_dense
            and node.words[0] == length
            and all(_in_scratch(step)[0].fits for step in (scoring, weighing))
        )

    def replace(self, g: Builder, node: Primitive) -> Any:
        weighing = _feeding(node, "normalize")
        scoring = weighing and _feeding(weighing, "matmul")
        assert weighing and scoring and node.epilogue
        inputs = [*scoring.inputs[:3], *node.inputs[1:3]]
        words: list[Size] = []
        stages: list[tuple[Formula, Sequence[Tensor | None], Sequence[Size]]] = [
            (*_in_scratch(scoring), scoring.words),
            (*_in_scratch(weighing), weighing.words),
            (
                node.epilogue,
                node.inputs[node.arity :],
                node.words[: -len(node.epilogue.shape) - 1],
            ),  # It has no left factor.
        ]
        for epilogue, tensors, own_words in stages:
            words += [*epilogue.words(len(inputs).__add__, free_shape=False), *own_words]
            inputs += tensors
        return primitive(g, "attention", inputs, node.out.type, words=words, floats=weighing.floats)


def _feeding(step: Primitive, kernel: str) -> Primitive | None:
    """The step of this kernel that computes a step's first input, if nothing else reads that."""
    x = step.operands[0]
    private = x.uses == 1 and step.inputs.count(x) == 1
    return x.producer if private and isinstance(x.producer, Primitive) and x.producer.kernel == kernel else None


def _in_scratch(step: Primitive) -> tuple[Formula, list[Tensor]]:
    """A step's epilogue with its rounding made explicit, since its result now stays float32."""
    assert step.epilogue
    return Formula.of(step.term.rounded(step.out.dtype), step.epilogue.shape)
