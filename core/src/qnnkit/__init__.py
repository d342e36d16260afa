"""An open SDK for Qualcomm's QNN programming model. It is independent of Qualcomm."""

import importlib
from typing import TYPE_CHECKING

from qnnkit import ops
from qnnkit.base.capabilities import Capability
from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError
from qnnkit.base.priority import Priority
from qnnkit.ir.builder import Builder
from qnnkit.ir.dtypes import FLOATS, REALS, Array, DType
from qnnkit.ir.opdef import Input, Inputs, OpDef, OptionalInput, op
from qnnkit.ir.params import Axis, Positive, UInt
from qnnkit.ir.program import Node, Tensor
from qnnkit.ir.references import NOT_PRODUCED, reference
from qnnkit.ir.tensor_type import BlockQuantization, Quantization, TensorType
from qnnkit.ir.tiling import Tiling
from qnnkit.native.libffi import load_cffi as _load_cffi
from qnnkit.packages.package import CFunction, Cost, Kernel, KernelFlag, OpPackage
from qnnkit.passes.description import Description, NodeInfo, TensorInfo
from qnnkit.passes.tracing import Miss, Selection, Trace
from qnnkit.plugin.hookspecs import hookimpl
from qnnkit.plugin.manager import Plugins
from qnnkit.provider.publishing import library_path
from qnnkit.rewrite.engine import Firing
from qnnkit.rewrite.patterns import Pattern
from qnnkit.rewrite.rules import Flag, Pass, Rule, float16_rule, rule
from qnnkit.rewrite.splitting import Piece, autosplit
from qnnkit.runtime.backend import Backend, open_backend
from qnnkit.runtime.context import Context, Device
from qnnkit.runtime.graph import Graph
from qnnkit.runtime.memory import Memory
from qnnkit.runtime.model import Model, load
from qnnkit.runtime.profiling import EventType, Profile, ProfileEvent
from qnnkit.runtime.runner import Outputs
from qnnkit.runtime.signals import Signal
from qnnkit.sizes import Size

_load_cffi()

__all__ = [
    "FLOATS",
    "NOT_PRODUCED",
    "REALS",
    "Array",
    "Axis",
    "Backend",
    "BlockQuantization",
    "Builder",
    "CFunction",
    "Capability",
    "Context",
    "Cost",
    "DType",
    "Description",
    "Device",
    "ErrorCode",
    "EventType",
    "Firing",
    "Flag",
    "Graph",
    "Input",
    "Inputs",
    "Kernel",
    "KernelFlag",
    "Memory",
    "Miss",
    "Model",
    "Node",
    "NodeInfo",
    "OpDef",
    "OpPackage",
    "OptionalInput",
    "Outputs",
    "Pass",
    "Pattern",
    "Piece",
    "Plugins",
    "Positive",
    "Priority",
    "Profile",
    "ProfileEvent",
    "QnnError",
    "Quantization",
    "Rule",
    "Selection",
    "Signal",
    "Size",
    "Tensor",
    "TensorInfo",
    "TensorType",
    "Tiling",
    "Trace",
    "UInt",
    "autosplit",
    "float16_rule",
    "hookimpl",
    "library_path",
    "load",
    "op",
    "open_backend",
    "ops",
    "reference",
    "rule",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "abi":  # It brings a C parser, which most programs never need.
            return importlib.import_module("qnnkit.abi")
        raise AttributeError(f"module 'qnnkit' has no attribute '{name}'")
