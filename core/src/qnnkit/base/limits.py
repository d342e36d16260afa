"""The largest things that qnnkit accepts. Each is well above what real models need."""

MAX_RANK = 8
MAX_TENSOR_BYTES = 1 << 36
MAX_NODES = 1 << 20
"""As a graph is built. Rules may add more."""
MAX_NODE_OUTPUTS = 1 << 16
MAX_FOLDED_ELEMENTS = 1 << 26
"""A constant that would be larger than this, and than what it is made from, is computed in each run instead."""

# The formula for a dynamic size, which a few nodes can square or double again and again.
MAX_FORMULA_TERMS = 4096
MAX_FORMULA_DEGREE = 64
MAX_FORMULA_BITS = 128
MAX_FORMULA_LENGTH = 1 << 17
