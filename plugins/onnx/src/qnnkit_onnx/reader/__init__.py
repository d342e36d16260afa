"""Parsing and checking an ONNX file without copying its weights."""
