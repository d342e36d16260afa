"""For tools that reason about ONNX models: the graph as it was read. `qnnkit_onnx.edit` changes one."""

from qnnkit_onnx.model import OnnxModel, Survey
from qnnkit_onnx.reader.structure import OnnxGraph, OnnxNode
from qnnkit_onnx.reader.tensors import Stored

__all__ = ["OnnxGraph", "OnnxModel", "OnnxNode", "Stored", "Survey"]
