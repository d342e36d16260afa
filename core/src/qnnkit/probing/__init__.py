"""Looks at a model's inner tensors: as further outputs, or a few at a time over many samples."""

from qnnkit.probing.outputs import with_outputs
from qnnkit.probing.probe import Probe, probes, widen_float16
from qnnkit.probing.segments import RunConfig, Segment, Subgraph, Values
from qnnkit.probing.sweeps import sweep

__all__ = ["Probe", "RunConfig", "Segment", "Subgraph", "Values", "probes", "sweep", "widen_float16", "with_outputs"]
