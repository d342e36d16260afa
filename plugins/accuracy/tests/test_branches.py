"""Both branches of an If that the data decide are computed, and only the one that is taken can be at fault."""

import numpy as np
import onnx

import qnnkit_accuracy

MODEL = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["": 21]>
net (float[4, 8] x) => (float[4, 8] y) <float zero = {0}, float gain = {1000}> {
    top = ReduceMax<keepdims=0>(x)
    positive = Greater(top, zero)
    [choice] y = If(positive) <
        then_branch = yes () => (float[4, 8] a) { [amplify] a = Mul(x, gain) },
        else_branch = no () => (float[4, 8] b) { b = Neg(x) }>
}""")
LARGE = np.linspace(100, 200, 32, dtype=np.float32).reshape(4, 8)


def test_an_overflow_in_the_branch_not_taken_is_no_finding():
    assert not qnnkit_accuracy.check(MODEL, [{"x": -LARGE}, {"x": LARGE / 100}]).findings


def test_an_overflow_in_the_branch_that_is_taken_is_a_fault():
    findings = qnnkit_accuracy.check(MODEL, [{"x": LARGE}]).findings
    assert [(finding.kind, finding.node) for finding in findings if finding.severity == "fault"] == [
        ("overflow", "choice")
    ]
