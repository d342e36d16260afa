"""Which C function computes which op."""

from pathlib import Path

import qnnkit
from qnnkit import CFunction, Cost, DType, Kernel
from qnnkit_relu_fp16 import ops

_LIBRARY = Path(__file__).parent / "librelu_fp16.so"
_SOURCES = Path(__file__).parent / "c"

KERNELS = [
    Kernel(op, CFunction(symbol, _LIBRARY, source=_SOURCES / "float16.c"), dtype=DType.FLOAT16, cost=Cost.FAST)
    for op, symbol in [
        (qnnkit.ops.Relu, "relu_f16"),
        (qnnkit.ops.Relu1, "relu1_f16"),
        (ops.Relu, "relu_f16"),
        (ops.Relu1, "relu1_f16"),
        (ops.ReluX, "relux_f16"),
    ]
] + [
    Kernel(op, CFunction(symbol, _LIBRARY, source=_SOURCES / "fixed_point.c"), dtype=dtype, cost=Cost.FAST)
    for op, symbol in [(ops.Relu, "relu_fixed"), (ops.Relu1, "relu1_fixed"), (ops.ReluX, "relux_fixed")]
    for dtype in (DType.UFIXED8, DType.UFIXED16)
]
