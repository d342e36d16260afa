"""Has AIMET quantize a small model, and keeps what it writes and computes. It was run with aimet-onnx 2.42.

python plugins/quantize/tests/aimet/generate.py
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from aimet_onnx import QuantizationSimModel
from aimet_onnx.common.onnx._utils import _convert_200_to_210
from aimet_onnx.quantsim import set_blockwise_quantization_for_weights, set_grouped_blockwise_quantization_for_weights

FOLDER = Path(__file__).parent
TEXT = """
<ir_version: 10, opset_import: ["": 21]>
net (float[1, 2, 4, 4] x) => (float[1, 3] y) {
    [conv] convolved = Conv <pads = [1, 1, 1, 1]> (x, filters, conv_bias)
    [relu] rectified = Relu(convolved)
    [reshape] rows = Reshape(rectified, row_shape)
    [matmul] product = MatMul(rows, matrix)
    [add] biased = Add(product, matmul_bias)
    [tanh] bent = Tanh(biased)
    [flatten] flat = Flatten(bent)
    [gemm] y = Gemm <transB = 1> (flat, head, head_bias)
}
"""
SHAPES = {"filters": (4, 2, 3, 3), "conv_bias": 4, "matrix": (32, 4), "matmul_bias": 4, "head": (3, 8), "head_bias": 3}
VERSIONS = {"w8a8": ("0.6.1", "1.0.0", "2.0.0"), "lpbq": ("1.0.0", "2.0.0"), "blocks": ("1.0.0", "2.0.0")}


def main():
    random, model = np.random.default_rng(0), onnx.parser.parse_model(TEXT)
    constants = {name: random.normal(0, 0.3, shape).astype(np.float32) for name, shape in SHAPES.items()}
    constants["row_shape"] = np.array([1, 2, 32])
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in constants.items())
    onnx.save(model, FOLDER / "model.onnx")
    inputs = random.standard_normal((8, 1, 2, 4, 4), np.float32)
    results = {"x": inputs}
    for kind, versions in VERSIONS.items():
        activations = "int8" if kind == "w8a8" else "int16"
        options = {"param_type": "int8", "activation_type": activations, "config_file": "htp_v75"}
        simulation = QuantizationSimModel(onnx.load(FOLDER / "model.onnx"), **options)
        if kind == "lpbq":
            set_grouped_blockwise_quantization_for_weights(simulation, ("Gemm", "MatMul"), 4, 8, 16)
        elif kind == "blocks":
            set_blockwise_quantization_for_weights(simulation, ("Gemm", "MatMul"), 4, True, 16)
        simulation.compute_encodings([{"x": x} for x in inputs])
        results[kind] = np.stack([simulation.session.run(None, {"x": x})[0] for x in inputs])
        for version in versions:
            with tempfile.TemporaryDirectory() as folder:
                simulation.export(folder, "model", export_model=False, encoding_version=version)
                content = json.loads(Path(folder, "model.encodings").read_bytes())
            (FOLDER / f"{kind}-{version}.encodings").write_text(json.dumps(content) + "\n")
    content = json.loads((FOLDER / "lpbq-2.0.0.encodings").read_bytes())  # Only AIMET's converter gives version 2.1.
    converted = [_convert_200_to_210(entry, SHAPES.get(entry["name"])) for entry in content["encodings"]]
    (FOLDER / "lpbq-2.1.0.encodings").write_text(json.dumps({"version": "2.1.0", "encodings": converted}) + "\n")
    np.savez(FOLDER / "results.npz", **results)


if __name__ == "__main__":
    main()
