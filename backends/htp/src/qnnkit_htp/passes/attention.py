"""The rule that joins a matrix product, a softmax and a second product, so that the scores are never stored."""

from collections.abc import Sequence
from typing import Any

from qnnkit import Builder, Pass, Pattern, Rule, Tensor, rule, sizes
from qnnkit.passes import is_constant
from qnnkit_htp.ir.formulas import Formula
from qnnkit_htp.ir.parameters import Epilogue, MatMulParameters, Mode
from qnnkit_htp.ir.primitives import Primitive, primitive


@rule(Pass.LATE)
class Attention(Rule):
    """It runs after the epilogues are fused, since it takes all three steps with theirs."""

    def match(self, g: Pattern, *inputs: Tensor) -> Any:
        return g.op(Primitive, *inputs)

    def constraint(self, node: Primitive) -> bool:
        if not (stages := _earlier_stages(node)):
            return False
        scoring, softmax = stages
        assert scoring.epilogue and softmax.epilogue and node.epilogue
        *outer, length = scores = scoring.epilogue.shape
        mixing = MatMulParameters(*node.parameters)
        keys = scoring.operands[1].producer
        return (
            softmax.parameters == (Mode("NORM", "SOFTMAX"),)
            and keys is not None
            and not is_constant(keys)  # Threads share a large weight better by its columns.
            and softmax.epilogue.shape == (sizes.product(outer), length)
            and mixing.a.shape == scores
            and mixing.a.is_dense
            and all(_in_scratch(step)[0].fits for step in stages)
        )

    def replace(self, g: Builder, node: Primitive) -> Any:
        stages = _earlier_stages(node)
        assert stages and node.epilogue
        scoring, softmax = stages
        inputs = [*scoring.inputs[:3], *node.inputs[1:3]]

        def epilogue(formula: Formula, tensors: Sequence[Tensor | None]) -> Epilogue:
            first_input = len(inputs)
            inputs.extend(tensors)
            return Epilogue(formula, first_input)

        mixing = MatMulParameters(*node.parameters)  # Its A is the scores, which stay in scratch memory.
        parameters = (
            (epilogue(*_in_scratch(scoring)), scoring.parameters),
            (epilogue(*_in_scratch(softmax)), softmax.parameters),
            (epilogue(node.epilogue, node.inputs[node.arity :]), mixing.k, mixing.b_matrices),
        )
        return primitive(g, "attention", inputs, node.out.type, parameters=parameters, floats=softmax.floats)


def _earlier_stages(mixing: Primitive) -> tuple[Primitive, Primitive] | None:
    """The GEMM and the row norm that feed a GEMM, and nothing else."""
    norm = _feeding(mixing, "normalize") if mixing.kernel == "matmul" else None
    scoring = norm and _feeding(norm, "matmul")
    return (scoring, norm) if scoring and norm else None


def _feeding(step: Primitive, kernel: str) -> Primitive | None:
    """The step of this kernel that computes a step's first input, if nothing else reads that."""
    x = step.operands[0]
    private = x.uses == 1 and step.inputs.count(x) == 1
    return x.producer if private and isinstance(x.producer, Primitive) and x.producer.kernel == kernel else None


def _in_scratch(step: Primitive) -> tuple[Formula, list[Tensor]]:
    """A step's epilogue with its rounding made explicit, since its result now stays float32."""
    assert step.epilogue
    return Formula.of(step.term.rounded(step.out.dtype), step.epilogue.shape)
