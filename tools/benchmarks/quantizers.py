"""The peers of `qnnkit quantize`: `python -m tools.benchmarks.quantizers PEER SCHEME MODEL SAMPLES OUT.onnx`.

Each gets weights per channel where it allows them, and a mask that was made modest for it beforehand.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx

MODEST_MASK = -50.0


def with_modest_mask(path: Path) -> onnx.ModelProto:
    model = onnx.load(path)
    stated = (attribute.t for node in model.graph.node for attribute in node.attribute if attribute.HasField("t"))
    for tensor in (*model.graph.initializer, *stated):
        if tensor.data_type == tensor.FLOAT and (array := onnx.numpy_helper.to_array(tensor)).min(initial=0) < -1e30:
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(np.maximum(array, MODEST_MASK)), tensor.name))
    return model


def onnxruntime(model: onnx.ModelProto, samples: list[Any], bits: int, output: Path) -> None:
    """Its recipe for the QNN provider."""
    from onnxruntime import quantization
    from onnxruntime.quantization.execution_providers import qnn

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        remaining = iter(samples)

        def get_next(self) -> Any:
            return next(self.remaining, None)

    with tempfile.TemporaryDirectory() as folder:
        onnx.save(onnx.version_converter.convert_version(model, 21), source := Path(folder, "model.onnx"))
        prepared = Path(folder, "prepared.onnx")
        source = prepared if qnn.qnn_preprocess_model(source, prepared, fuse_layernorm=True) else source
        types = {"activation_type": quantization.QuantType[f"QUInt{bits}"], "weight_type": quantization.QuantType.QInt8}
        quantization.quantize(source, output, qnn.get_qnn_qdq_config(source, Reader(), per_channel=True, **types))


def aimet(model: onnx.ModelProto, samples: list[Any], bits: int, output: Path) -> None:
    """Its default ranges, by the extremes, with its rules for the HTP."""
    from aimet_onnx import QuantizationSimModel

    simulation = QuantizationSimModel(model, param_type="int8", activation_type=f"int{bits}", config_file="htp_v75")
    simulation.compute_encodings(samples)
    onnx.save(simulation.to_onnx_qdq(), output)


if __name__ == "__main__":
    peer, scheme, model_path, sample_folder, output_path = sys.argv[1:]
    inputs = [dict(np.load(path)) for path in sorted(Path(sample_folder).iterdir())]
    globals()[peer](with_modest_mask(Path(model_path)), inputs, int(scheme.partition("a")[2]), Path(output_path))
