"""The recipes of models.py: `python -m tools.benchmarks.export NAME FOLDER` writes model.onnx and inputs.npz.

A recipe writes its model to `path` and returns the inputs. Only this file needs PyTorch.
"""

import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from matplotlib.cbook import get_sample_data
from numpy.typing import NDArray
from onnxruntime import quantization
from PIL import Image
from safetensors.torch import load_file

from tools.benchmarks.mobilenet import mobilenet_v3
from tools.benchmarks.models import MODELS, Arrays

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TEXT = (
    "The ferry left the harbour at dawn, carrying mail, two tractors and a dozen sleepy passengers. "
    "By noon the wind had turned, and the captain chose to wait behind the northern island until the sea grew calm. "
    "Nobody complained, because the cook had made soup and the children were counting seals on the rocks. "
)
# The sizes of architectures whose defaults are far too large for a phone.
SMALLER: dict[str, dict[str, float]] = {
    "efficientnet": {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280},
    "llama": {
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_hidden_layers": 6,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
    },
}


def photograph(size: int, mean: Any = IMAGENET_MEAN, std: Any = IMAGENET_STD, margin: int = 0) -> Arrays:
    """A square from the portrait that ships with matplotlib, normalised, as a batch of one."""
    with get_sample_data("grace_hopper.jpg") as file:
        image = Image.open(file).crop((margin, margin, 512 - margin, 512 - margin)).resize((size, size))
    pixels = (np.asarray(image) / 255 - mean) / std
    return {"pixel_values": np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)}


def crops() -> list[Arrays]:
    return [photograph(224, margin=margin) for margin in range(0, 160, 20)]


def tokens(source: str, length: int, text: str | list[str] = TEXT, **options: Any) -> Arrays:
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    padding = "max_length" if tokenizer.pad_token else False
    return dict(tokenizer(text, max_length=length, truncation=True, padding=padding, return_tensors="np", **options))


def vowels(rate: int = 16000, seconds: int = 8) -> NDArray[Any]:
    """A synthetic voice: harmonics of a wandering pitch under two moving formants, in syllables, over faint noise."""
    t = np.arange(rate * seconds) / rate
    pitch = 120 + 25 * np.sin(2 * np.pi * 0.7 * t)
    harmonics = np.arange(1, 30)[:, None]
    formants = (550 + 250 * np.sin(2 * np.pi * 1.3 * t), 1600 + 600 * np.sin(2 * np.pi * 0.9 * t))
    gain = sum(1 / (1 + ((harmonics * pitch - formant) / 100) ** 2) for formant in formants)
    voice = (gain * np.sin(2 * np.pi * harmonics * np.cumsum(pitch) / rate)).sum(0) * np.sin(2 * np.pi * 2 * t) ** 2
    return np.asarray(0.1 * voice + np.random.default_rng(0).normal(0, 1e-3, t.size), np.float32)


def export(
    path: Path,
    model: Any,
    inputs: Arrays,
    outputs: Sequence[str],
    *,
    dynamo: bool,
    call: Callable[..., Mapping[str, Any]] | None = None,
    **options: Any,
) -> Arrays:
    """Writes `model`, with the named inputs and outputs, by the torch.export exporter or else the TorchScript one."""

    class Positional(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *tensors: Any) -> tuple[Any, ...]:
            result = (call or self.model)(**dict(zip(inputs, tensors, strict=True)))
            return tuple(result[name] for name in outputs)

    tensors = tuple(map(torch.from_numpy, inputs.values()))
    names = {"input_names": list(inputs), "output_names": list(outputs)}
    options |= {"external_data": False, "verbose": False} if dynamo else {"opset_version": 17}
    with torch.no_grad():
        torch.onnx.export(Positional().eval(), tensors, path, dynamo=dynamo, **names, **options)
    return inputs


def configuration(architecture: str, **options: Any) -> Any:
    return transformers.AutoConfig.for_model(architecture, **SMALLER.get(architecture, {}), **options)


def published(path: Path, source: str) -> Arrays:
    shutil.copyfile(hf_hub_download(source, "onnx/model.onnx"), path)
    return tokens(source, 128, return_token_type_ids=True)


def classifier(path: Path, source: str, **normalisation: Any) -> Arrays:
    model = transformers.AutoModelForImageClassification.from_pretrained(source)
    return export(path, model, photograph(224, **normalisation), ["logits"], dynamo=True)


def vision_transformer(path: Path, source: str) -> Arrays:
    return classifier(path, source, mean=0.5, std=0.5)


def mobilenet(path: Path, source: str) -> Arrays:
    stored = load_file(hf_hub_download(source, "model.safetensors"))
    weights = {name: torch.nn.Parameter(tensor, requires_grad=False) for name, tensor in stored.items()}

    def call(pixel_values: Any) -> dict[str, Any]:
        return {"logits": mobilenet_v3(weights, pixel_values)}

    parameters = torch.nn.ParameterList(weights.values())  # So that they become initializers.
    return export(path, parameters, photograph(224), ["logits"], dynamo=False, call=call)


def quantized_classifier(path: Path, source: str) -> Arrays:
    class Crops(quantization.CalibrationDataReader):  # type: ignore[misc]
        remaining = iter(crops())

        def get_next(self) -> Arrays | None:
            return next(self.remaining, None)

    with tempfile.TemporaryDirectory() as folder:
        original = Path(folder, "model.onnx")
        inputs = classifier(original, source)
        quantization.quantize_static(
            original,
            path,
            Crops(),
            quant_format=quantization.QuantFormat.QDQ,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )
    return inputs


def untrained_classifier(path: Path, source: str) -> Arrays:
    """Good for timing an architecture. Random weights amplify rounding, so its SQNR says little."""
    torch.manual_seed(0)
    model = transformers.AutoModelForImageClassification.from_config(configuration(source, num_labels=1001))
    # The batch norms learn the picture's statistics, which keeps every layer's values in a usual range.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.reset_parameters()
            layer.momentum = 1.0
    model.train()(torch.from_numpy(np.concatenate([crop["pixel_values"] for crop in crops()])))
    return export(path, model, photograph(224), ["logits"], dynamo=False)


def untrained_decoder(path: Path, source: str) -> Arrays:
    torch.manual_seed(0)
    config = configuration(source, use_cache=False)
    ids = np.random.default_rng(0).integers(config.vocab_size, size=(1, 1024))
    model = transformers.AutoModel.from_config(config)
    return export(path, model, {"input_ids": ids}, ["last_hidden_state"], dynamo=True)


def detector(path: Path, source: str) -> Arrays:
    """DETR, its backbone's weights moved into transformers' own ResNet, which spares timm and torchvision."""
    config = transformers.DetrConfig.from_pretrained(source)
    config.backbone_config = transformers.ResNetConfig(out_features=["stage4"])
    model = transformers.DetrForObjectDetection.from_pretrained(source, config=config)
    renames = {
        r"^conv1": "embedder.embedder.convolution",
        r"^bn1": "embedder.embedder.normalization",
        r"^layer(\d)": lambda match: f"encoder.stages.{int(match[1]) - 1}.layers",
        r"conv(\d)": lambda match: f"layer.{int(match[1]) - 1}.convolution",
        r"bn(\d)": lambda match: f"layer.{int(match[1]) - 1}.normalization",
        r"downsample\.0": "shortcut.convolution",
        r"downsample\.1": "shortcut.normalization",
    }
    weights = {}
    for key, tensor in load_file(hf_hub_download(source, "model.safetensors")).items():
        if name := key.partition("backbone.conv_encoder.model.")[2]:
            for old, new in renames.items():
                name = re.sub(old, new, name)  # type: ignore[call-overload]
            weights[name] = tensor
    next(part for part in model.modules() if isinstance(part, transformers.ResNetBackbone)).load_state_dict(weights)
    return export(path, model, photograph(480), ["logits", "pred_boxes"], dynamo=True)


def text_encoder(path: Path, source: str) -> Arrays:
    model = transformers.AutoModel.from_pretrained(source)
    inputs = tokens(source, 384, TEXT * 5, return_token_type_ids=True)
    return export(path, model, inputs, ["last_hidden_state", "pooler_output"], dynamo=False)


def t5_encoder(path: Path, source: str) -> Arrays:
    model = transformers.T5EncoderModel.from_pretrained(source, attn_implementation="eager")
    return export(path, model, tokens(source, 64, "Summarize: " + TEXT), ["last_hidden_state"], dynamo=True)


def speech_encoder(path: Path, source: str) -> Arrays:
    spectrogram = transformers.AutoFeatureExtractor.from_pretrained(source)
    inputs = dict(spectrogram(vowels(), sampling_rate=16000, return_tensors="np"))
    model = transformers.WhisperModel.from_pretrained(source).encoder
    return export(path, model, inputs, ["last_hidden_state"], dynamo=False)


def decoder(path: Path, source: str) -> Arrays:
    model = transformers.AutoModelForCausalLM.from_pretrained(source, use_cache=False)
    return export(path, model, {"input_ids": tokens(source, 8)["input_ids"]}, ["logits"], dynamo=True)


def decoder_with_cache(path: Path, source: str) -> Arrays:
    """One step of decoding, after 32 tokens. Batch, new tokens and cached tokens are all symbolic."""
    model = transformers.AutoModelForCausalLM.from_pretrained(source).eval()
    layers = range(model.config.n_layer)

    def flatten(cache: Any, prefix: str) -> dict[str, Any]:
        return {
            f"{prefix}.{i}.{part}": getattr(cache.layers[i], part + "s") for i in layers for part in ("key", "value")
        }

    def step(input_ids: Any, attention_mask: Any, position_ids: Any, **past: Any) -> dict[str, Any]:
        cache = transformers.DynamicCache()
        for i in layers:
            cache.update(past[f"past_key_values.{i}.key"], past[f"past_key_values.{i}.value"], i)
        result = model(input_ids, attention_mask=attention_mask, position_ids=position_ids, past_key_values=cache)
        return {"logits": result.logits, **flatten(result.past_key_values, "present")}

    def inputs(batch: int, new: int, cached: int = 32) -> Arrays:
        ids = tokens(source, cached + new)["input_ids"].repeat(batch, 0)
        cache = flatten(model(torch.from_numpy(ids[:, :cached])).past_key_values, "past_key_values")
        return {
            "input_ids": ids[:, cached:].copy(),
            "attention_mask": np.ones_like(ids),
            "position_ids": np.arange(cached, cached + new)[None].repeat(batch, 0),
            **{name: tensor.detach().contiguous().numpy() for name, tensor in cache.items()},
        }

    # torch.export takes a size of 1 for a constant, so the example is larger than the benchmark's input.
    example = inputs(batch=2, new=3)
    past = [name for name in example if name.startswith("past")]
    sizes = [{0: "batch", 1: "sequence"}, {0: "batch", 1: "total"}, {0: "batch", 1: "sequence"}]
    sizes += [{0: "batch", 2: "past"} for _ in past]
    outputs = ["logits", *(name.replace("past_key_values", "present") for name in past)]
    export(path, model, example, outputs, dynamo=True, call=step, dynamic_shapes=(tuple(sizes),))
    return inputs(batch=1, new=1)


if __name__ == "__main__":
    chosen, folder = MODELS[sys.argv[1]], Path(sys.argv[2])
    np.savez(folder / "inputs.npz", **globals()[chosen.recipe](folder / "model.onnx", chosen.source))
