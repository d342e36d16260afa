"""The largest models that the importer accepts. Each limit is well above what real models need."""

NEWEST_OPSET = 29
"""An op that ONNX has changed since may mean something else, so it is refused."""
MAX_NODES = 500_000
"""Counted with functions inlined and loops unrolled."""
MAX_NESTING = 24
"""Of subgraphs and function calls."""
MAX_UNROLLED_STEPS = 4096
MAX_COMPUTED_BYTES = 2 << 30
"""Of all the constants that a model computes, beyond `COMPUTED_PER_STORED_BYTE` times those that it stores."""
COMPUTED_PER_STORED_BYTE = 16
MAX_VALUE_DEPENDENT_ELEMENTS = 16
"""Of an input whose values decide a shape or a branch. A larger one is data."""
MAX_COUNTED = 4096
"""Of a Range whose length the model computes from its data. Memory is set aside for this many."""
