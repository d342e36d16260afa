"""Random numbers."""

from typing import Any

from qnnkit import Builder, ops
from qnnkit_htp.ir.primitives import elementwise, primitive, value
from qnnkit_htp.ir.terms import REAL
from qnnkit_htp.lowering.declaration import lowers


@lowers(ops.RandomUniformLike)
def random_uniform(g: Builder, node: ops.RandomUniformLike) -> Any:
    unit = primitive(g, "random", [], node.out.type.with_dtype(REAL), parameters=(node.key,), stateful=True)
    spread = elementwise(g, value(unit) * (node.high - node.low) + node.low)
    return g.Convert(spread, dtype=node.dtype, quantization=node.quantization)
