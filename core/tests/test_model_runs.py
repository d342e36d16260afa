"""A loaded model takes what a graph's run takes, whether one graph serves all its sizes or each has its own."""

import numpy as np
import pytest

import qnnkit
from qnnkit import Builder, DType, ErrorCode, Priority, TensorType, sizes
from qnnkit.ir.program import Program
from qnnkit.plugin.importers import SourceModel

from .gates import BACKENDS, fails


class Rectifier(SourceModel):
    def __init__(self, needs_sizes):
        self.inputs = {"x": TensorType((sizes.symbol("n"),), DType.FLOAT32)}
        self._needs_sizes = needs_sizes

    def build(self, catalog, inputs):
        if self._needs_sizes:
            int(inputs["x"].size)
        g = Builder(Program(), catalog)
        g.program.set_output("y", g.Relu(g.input("x", inputs["x"]), name="act"))
        return g.program


@pytest.mark.parametrize("needs_sizes", [False, True])
@pytest.mark.parametrize("backend", BACKENDS)
def test_outputs_profile_signal_and_priority(backend, needs_sizes):
    with qnnkit.load(Rectifier(needs_sizes), backend) as model:
        model.priority = Priority.HIGH
        profile, y = model.backend.create_profile(), np.zeros(2, np.float32)
        model.run({"x": [-1, 2]}, {"y": y}, profile=profile)
        assert (y.tolist(), model.graph.priority) == ([0, 2], Priority.HIGH)
        assert "act" in profile.nodes
        assert model.outputs["y"].dtype is DType.FLOAT32
        with fails(ErrorCode.GRAPH_ERROR_TIMED_OUT):
            model.run({"x": [1]}, signal=model.backend.create_signal(1e-9))
    assert model.backend.closed
    with fails(ErrorCode.GRAPH_ERROR_INVALID_HANDLE):
        model.run({"x": [1]})
