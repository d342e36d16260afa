"""Which C function computes which op."""

from pathlib import Path

import qnnkit
from qnnkit import CFunction, Cost, DType, Kernel
from qnnkit_relu_fp16 import ops

_LIBRARY = Path(__file__).parent / "librelu_fp16.so"

KERNELS = [
    Kernel(op, CFunction(symbol, _LIBRARY), dtype=DType.FLOAT16, cost=Cost.FAST)
    for op, symbol in [
        (qnnkit.ops.Relu, "relu_f16"),
        (qnnkit.ops.Relu1, "relu1_f16"),
        (ops.Relu, "relu_f16"),
        (ops.Relu1, "relu1_f16"),
        (ops.ReluX, "relux_f16"),
    ]
]
