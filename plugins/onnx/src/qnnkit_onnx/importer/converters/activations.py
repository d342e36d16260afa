"""The activation functions that recurrent layers and fused ops name in an attribute."""

from collections.abc import Callable

from qnnkit import Tensor
from qnnkit_onnx.importer.converters import functions
from qnnkit_onnx.importer.emitter import Emitter


def _affine(g: Emitter, x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return g.add(g.scale(x, alpha), beta)


def _scaled_tanh(g: Emitter, x: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return g.scale(functions.tanh(g, g.scale(x, beta)), alpha)


ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "Affine": (_affine, ("alpha", "beta")),
    "Elu": (functions.elu, ("alpha",)),
    "HardSigmoid": (functions.hard_sigmoid, ("alpha", "beta")),
    "LeakyRelu": (functions.leaky_relu, ("alpha",)),
    "Relu": (functions.relu, ()),
    "ScaledTanh": (_scaled_tanh, ("alpha", "beta")),
    "Selu": (functions.selu, ("alpha", "gamma")),
    "Sigmoid": (functions.sigmoid, ()),
    "Softplus": (functions.softplus, ()),
    "Softsign": (functions.softsign, ()),
    "Tanh": (functions.tanh, ()),
    "ThresholdedRelu": (functions.thresholded_relu, ("alpha",)),
}
"""Each function, and the names of its parameters."""
