"""Looks inside a model: at inner tensors as further outputs or over many samples, and for where a backend errs."""

from qnnkit.probing.made_up import make_up_sample
from qnnkit.probing.outputs import with_outputs
from qnnkit.probing.probe import Probe, clamped, probes, widen_float16
from qnnkit.probing.replay import Replay
from qnnkit.probing.segments import RunConfig, Segment, Subgraph, Values
from qnnkit.probing.sweeps import sweep
from qnnkit.probing.verification.bisection import Divergence
from qnnkit.probing.verification.tolerance import Verdict
from qnnkit.probing.verification.verifying import Verification, verify_backend

__all__ = [
    "Divergence",
    "Probe",
    "Replay",
    "RunConfig",
    "Segment",
    "Subgraph",
    "Values",
    "Verdict",
    "Verification",
    "clamped",
    "make_up_sample",
    "probes",
    "sweep",
    "verify_backend",
    "widen_float16",
    "with_outputs",
]
