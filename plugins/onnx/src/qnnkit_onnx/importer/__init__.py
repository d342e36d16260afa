"""Translating ONNX nodes into QNN's standard ops."""
