"""The largest things that qnnkit accepts. Each is well above what real models need."""

MAX_RANK = 8
MAX_TENSOR_BYTES = 1 << 36
