"""Each of ONNX's node tests is right, or is refused and on the list. None is silently wrong."""

import pytest

from .node_cases import BACKENDS, cases, listed_refusals, outcome

BEYOND_FLOAT16 = {
    "expm1_small_inputs_float32": "its inputs are below float16's smallest number",
    "log1p_small_inputs_float32": "its inputs are below float16's smallest number",
    "log1p_near_negative_one_float32": "an input rounds to -1",
    "logsoftmax_large_number": "10001 to 10003 round to 10000",
    "softmax_large_number": "10001 to 10003 round to 10000",
    "reduce_prod_default_axes_keepdims_example": "its result is 479,001,600",
    "sce_small_loss_float32_none": "its result is at float16's smallest number",
    "sce_small_loss_float32_sum": "its result is at float16's smallest number",
    "sce_small_loss_float32_mean": "its result is at float16's smallest number",
    "tan": "rounding an input near a pole moves the result by more than the tolerance",
}


@pytest.mark.parametrize("backend", BACKENDS)
def test_node_cases_are_right_or_listed(backend):
    expected = {name: "refused" for name, backends in listed_refusals().items() if backend in backends}
    expected |= dict.fromkeys(BEYOND_FLOAT16 if backend == "htp" else (), "wrong")
    outcomes = {name: outcome(case, backend) for name, case in cases().items()}
    surprises = {name: found for name, found in outcomes.items() if found[0] != expected.get(name, "right")}
    assert not surprises, "if a refusal is meant to come or go, run `python -m plugins.onnx.tests.node_cases`"
    assert sum(verdict == "right" for verdict, _ in outcomes.values()) >= 1200
