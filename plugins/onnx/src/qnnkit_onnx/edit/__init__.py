"""Edits ONNX models as onnx-ir graphs, and saves them. Import it where it is used: onnx-ir is slow to load."""

from qnnkit_onnx.edit.conversions import with_functions_inlined, with_opset
from qnnkit_onnx.edit.editor import Editor
from qnnkit_onnx.edit.saving import save
from qnnkit_onnx.edit.specializing import specialized, with_channels_last

__all__ = ["Editor", "save", "specialized", "with_channels_last", "with_functions_inlined", "with_opset"]
