"""Questions about an ONNX graph's structure."""
