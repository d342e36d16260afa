"""qnnkit_math.h, held to numpy's float64 and the same on every processor."""

import math

import numpy as np
import pytest

import qnnkit
from backends.htp.tests.graphs import run
from qnnkit import CFunction, Kernel, OpDef, OpPackage

from .conftest import open_on

FUNCTIONS = {
    **{
        name: getattr(np, name)
        for name in ["exp", "expm1", "log", "log1p", "sqrt", "tanh", "sin", "cos", "rint", "floor", "ceil"]
    },
    "atan": np.arctan,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf),
}
SOURCE = """
    #include "qnnkit_kernel.h"
    #include "qnnkit_math.h"
    QK_EXPORT qk_status all(const qk_call *call) {
      const float *x = call->inputs->data;
      float *y = call->outputs->data;
      for (size_t i = 0; i < call->inputs->count; i++) { BODY }
      return QK_OK;
    }""".replace("BODY", " ".join(f"*y++ = qk_{name}(x[i]);" for name in FUNCTIONS))
MAGNITUDES = [0, 0.5, 1, 1.5, 2.5, np.inf, np.nan, *np.geomspace(1e-44, 3e38, 400), *np.linspace(0, 12, 600), 88.7, 103]
X = np.float32([*MAGNITUDES, *(-value for value in MAGNITUDES)])


@qnnkit.op("Math::All")
class All(OpDef):
    x = qnnkit.Input()

    def infer(self):
        return self.x.type.with_shape((self.x.size, len(FUNCTIONS)))


PACKAGE = OpPackage("Math", [All], kernels=[Kernel(All, CFunction("all", source=SOURCE))])


def computed(device):
    with open_on(device, op_packages=[PACKAGE]) as backend:
        return np.squeeze(run(backend, lambda g, x: g.op("Math::All", x), X, relaxed_precision=False))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_is_within_two_steps(name):
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name](X.astype(np.float64)).astype(np.float32)
    results = computed("host")[:, list(FUNCTIONS).index(name)]
    np.testing.assert_allclose(results, expected, rtol=2 * np.finfo(np.float32).eps, atol=3e-45)


def test_devices_give_the_hosts_results(device):
    np.testing.assert_array_equal(computed(device), computed("host"))
