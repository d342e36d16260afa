"""The example op package: Relu, Relu1 and ReluX in float16."""

from qnnkit import OpPackage, hookimpl
from qnnkit_relu_fp16.kernels import KERNELS
from qnnkit_relu_fp16.ops import Relu, Relu1, ReluX
from qnnkit_relu_fp16.rules import RULES

PACKAGE = OpPackage("ReluFp16", ops=[Relu, Relu1, ReluX], kernels=KERNELS, rules=RULES)


@hookimpl
def qnnkit_op_packages() -> list[OpPackage]:
    """Offer the package."""
    return [PACKAGE]
