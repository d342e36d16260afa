"""An open SDK for Qualcomm's QNN programming model. It is independent of Qualcomm."""

import importlib
from typing import TYPE_CHECKING

from qnnkit import ops
from qnnkit.backend import Backend, open_backend
from qnnkit.builder import Builder
from qnnkit.capabilities import Capability
from qnnkit.codes import ErrorCode
from qnnkit.context import Context, Device
from qnnkit.description import Description, NodeInfo, TensorInfo
from qnnkit.dtypes import FLOATS, Array, DType
from qnnkit.errors import QnnError
from qnnkit.graph import Graph
from qnnkit.hookspecs import hookimpl
from qnnkit.ir import Node, Tensor
from qnnkit.memory import Memory
from qnnkit.model import Model, load
from qnnkit.opdef import Input, Inputs, OpDef, OptionalInput, op
from qnnkit.packages import CFunction, Cost, Kernel, KernelFlag, OpPackage
from qnnkit.params import Axis, Positive, UInt
from qnnkit.patterns import Pattern
from qnnkit.plugins import Plugins
from qnnkit.priority import Priority
from qnnkit.profiling import EventType, Profile, ProfileEvent
from qnnkit.publishing import library_path
from qnnkit.references import NOT_PRODUCED, reference
from qnnkit.rewrite import Firing
from qnnkit.rules import Flag, Pass, Rule, float16_rule, rule
from qnnkit.runner import Outputs
from qnnkit.signals import Signal
from qnnkit.sizes import Size
from qnnkit.splitting import Piece, autosplit
from qnnkit.tensor_type import Quantization, TensorType
from qnnkit.tracing import Miss, Selection, Trace

__all__ = [
    "FLOATS",
    "NOT_PRODUCED",
    "Array",
    "Axis",
    "Backend",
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
