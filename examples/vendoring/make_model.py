"""Stands for an export script. make_model.py ACTIVATION MODEL SAMPLE... writes a small model, and samples for it."""

import sys

import numpy as np
import onnx
from onnx import numpy_helper

TEXT = """
<ir_version: 10, opset_import: ["": 20, "Shop": 1]>
classifier (float[batch, 16] x) => (float[batch, 4] y) {
    hidden = MatMul(x, w1)
    active = ACTIVATION(hidden)
    y = MatMul(active, w2)
}
"""

if __name__ == "__main__":
    activation, model_path, *sample_paths = sys.argv[1:]
    rng = np.random.default_rng(0)
    model = onnx.parser.parse_model(TEXT.replace("ACTIVATION", activation))
    for name, shape in {"w1": (16, 32), "w2": (32, 4)}.items():
        model.graph.initializer.append(numpy_helper.from_array(rng.normal(0, 0.2, shape).astype(np.float32), name))
    onnx.save(model, model_path)
    for path in sample_paths:
        np.savez(path, x=rng.normal(size=(8, 16)).astype(np.float32))
