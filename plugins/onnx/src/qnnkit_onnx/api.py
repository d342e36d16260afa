"""For tools that work on ONNX models: the parsed graph, and where its values went in the imported program."""

from qnnkit_onnx.model import OnnxModel, Translation, ValueLocation
from qnnkit_onnx.reader.structure import OnnxGraph, OnnxNode, domain_of
from qnnkit_onnx.reader.tensors import ONNX_TYPES, Stored

__all__ = ["ONNX_TYPES", "OnnxGraph", "OnnxModel", "OnnxNode", "Stored", "Translation", "ValueLocation", "domain_of"]
