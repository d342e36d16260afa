"""The built-in kernels for ops on fixed-point tensors, and for float ops on quantized weights."""

from qnnkit_htp.integer import elementwise, gemm, movement, weight_only, windows
from qnnkit_htp.lowering.declaration import kernels_of

KERNELS = kernels_of(elementwise, gemm, movement, weight_only, windows)
