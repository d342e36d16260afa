"""From models to the files that an app ships: a context binary, or an EPContext model around one."""

from qnnkit_qualcomm.compiling.compiler import VerificationError, compile_model
from qnnkit_qualcomm.compiling.report import Compilation, CompiledGraph
from qnnkit_qualcomm.compiling.sources import GraphSource
from qnnkit_qualcomm.compiling.verifying import verify_binary

__all__ = ["Compilation", "CompiledGraph", "GraphSource", "VerificationError", "compile_model", "verify_binary"]
