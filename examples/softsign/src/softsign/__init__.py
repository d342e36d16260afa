"""A whole op package: x / (1 + |x|) as one op, with its reference, its C kernel and the rule that finds it."""

from pathlib import Path
from typing import Any

import qnnkit
from qnnkit import Array, Builder, CFunction, Cost, DType, Kernel, OpPackage, Pass, Pattern, Tensor


@qnnkit.op("Fused::Softsign")
class Softsign(qnnkit.OpDef):
    x = qnnkit.Input(qnnkit.FLOATS)
    tiling = qnnkit.Tiling("x")


@qnnkit.reference(Softsign)
def softsign(x: Array) -> Any:
    return x / (1 + abs(x))


@qnnkit.rule(Pass.GRAPH_CLEANUP, qnnkit.Flag.RELAXED_PRECISION)
class FuseSoftsign(qnnkit.Rule):
    def match(self, g: Pattern, x: Tensor) -> Any:
        return g.ElementWiseDivide(x, g.ElementWiseAdd(g.ElementWiseAbs(x), 1))

    def constraint(self, x: Tensor, out: Tensor) -> bool:
        return x.dtype.is_float and x.shape == out.shape

    def replace(self, g: Builder, x: Tensor) -> Any:
        return g.op(Softsign, x)


FUNCTION = CFunction("softsign_f16", Path(__file__).with_name("libkernel.so"), source=Path(__file__).with_name("f16.c"))
KERNEL = Kernel(Softsign, FUNCTION, DType.FLOAT16, Cost.FAST)
PACKAGE = OpPackage("Fused", [Softsign], [softsign], [KERNEL], [FuseSoftsign, qnnkit.float16_rule(Softsign)])


@qnnkit.hookimpl
def qnnkit_op_packages() -> list[OpPackage]:
    return [PACKAGE]
