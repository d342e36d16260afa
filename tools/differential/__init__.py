"""A seeded differential tester: random ONNX graphs on a backend, against ONNX Runtime."""
