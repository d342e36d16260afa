from importlib.util import find_spec

import numpy as np
import onnx.parser
import pytest
import softsign

import qnnkit
from qnnkit_pytest import PackageConformance


class TestConformance(PackageConformance):
    package = softsign.PACKAGE


@pytest.mark.skipif(not find_spec("onnxruntime_qnn"), reason="needs qnnkit[qualcomm]")
class TestInQualcommsLibrary(TestConformance):
    backend = "qualcomm"


@pytest.mark.parametrize(
    "body", ["one = Constant<value = float {1}>() a = Abs(x) b = Add(one, a) y = Div(x, b)", "y = Fused.Softsign(x)"]
)
def test_it_runs_in_an_onnx_model_by_its_rule_or_by_its_domain(body):
    header = '<ir_version: 9, opset_import: ["" : 17, "Fused" : 1]>'
    source = onnx.parser.parse_model(f"{header} model (float[n] x) => (float[n] y) {{ {body} }}")
    with qnnkit.load(source, op_packages=[softsign.PACKAGE]) as model:
        assert model.run({"x": np.float32([-3, 0, 1])})["y"].tolist() == [-0.75, 0, 0.5]
        assert [node.kernel for node in model.graph.describe().nodes][1:-1] == ["Fused::softsign_f16"]
