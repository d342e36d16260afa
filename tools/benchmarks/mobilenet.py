"""MobileNetV3 over the weights that timm publishes. timm itself needs a torchvision that matches torch's build."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from torch.nn import functional

_STAGES_THAT_HALVE = (1, 2, 3, 5)
_FIRST_HARD_SWISH_STAGE = 3


def mobilenet_v3(weights: Mapping[str, Any], image: Any) -> Any:
    """The logits. Each layer's sizes are those of its weights."""

    def biased(x: Any, name: str) -> Any:
        return functional.conv2d(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def normalized(x: Any, name: str, norm: str, stride: int = 1) -> Any:
        filters = weights[f"{name}.weight"]
        groups = filters.shape[0] if name.endswith("_dw") else 1
        x = functional.conv2d(x, filters, None, stride, int(filters.shape[-1]) // 2, groups=int(groups))
        statistics = (weights[f"{norm}.{key}"] for key in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(x, *statistics)

    def inverted_residual(x: Any, name: str, stride: int, activation: Callable[[Any], Any]) -> Any:
        x = activation(normalized(x, f"{name}.conv_pw", f"{name}.bn1"))
        x = activation(normalized(x, f"{name}.conv_dw", f"{name}.bn2", stride))
        if f"{name}.se.conv_reduce.weight" in weights:
            squeezed = biased(x.mean((2, 3), keepdim=True), f"{name}.se.conv_reduce").relu()
            x = x * functional.hardsigmoid(biased(squeezed, f"{name}.se.conv_expand"))
        return normalized(x, f"{name}.conv_pwl", f"{name}.bn3")

    x = functional.hardswish(normalized(image, "conv_stem", "bn1", 2))
    filtered = normalized(x, "blocks.0.0.conv_dw", "blocks.0.0.bn1").relu()
    x = x + normalized(filtered, "blocks.0.0.conv_pw", "blocks.0.0.bn2")
    blocks = re.findall(r"blocks\.(\d)\.(\d)\.conv_pwl", " ".join(sorted(weights)))
    for stage, index in (map(int, block) for block in blocks):
        stride = 2 if index == 0 and stage in _STAGES_THAT_HALVE else 1
        activation = functional.hardswish if stage >= _FIRST_HARD_SWISH_STAGE else functional.relu
        y = inverted_residual(x, f"blocks.{stage}.{index}", stride, activation)
        x = y + x if index else y
    x = functional.hardswish(normalized(x, "blocks.6.0.conv", "blocks.6.0.bn1"))
    x = functional.hardswish(biased(functional.adaptive_avg_pool2d(x, 1), "conv_head"))
    return functional.linear(x.flatten(1), weights["classifier.weight"], weights["classifier.bias"])
