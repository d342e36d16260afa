"""ONNX's own node tests, as a porting user meets them: the first input is the data, and the others are constants.

`python -m plugins.onnx.tests.node_cases` rewrites refusals.txt.
"""

import functools
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import qnnkit

REFUSALS = Path(__file__).parent / "refusals.txt"
BACKENDS = ("cpu", "htp")
HTP_TOLERANCE = 5e-3  # Of the largest expected value: a few float16 roundings.

_RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}


@dataclass
class Case:
    model: onnx.ModelProto
    inputs: dict
    expected: list
    rtol: float
    atol: float


@functools.cache
def cases():
    """Those with plain tensors, and no randomness or training. A case's expanded duplicate is not counted again."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        collected = collect_testcases(None)
    return {each.name.removeprefix("test_"): _with_constants(each) for each in collected if _is_selected(each)}


def _is_selected(case):
    graph = case.model.graph
    plain = all(each.type.HasField("tensor_type") for each in (*graph.input, *graph.output))
    trains = "training" in case.name or any("training" in node.domain for node in graph.node)
    random = any(node.op_type in _RANDOM for node in graph.node)
    return plain and not trains and not random and "_expanded" not in case.name


def _with_constants(case):
    ((given, expected),) = case.data_sets
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    names = [each.name for each in model.graph.input]
    for name, value in zip(names[1:], given[1:], strict=True):
        tensor = value if isinstance(value, onnx.TensorProto) else numpy_helper.from_array(np.asarray(value))
        model.graph.initializer.append(tensor)
        model.graph.initializer[-1].name = name
    del model.graph.input[1:]
    return Case(
        model, dict(zip(names, map(_array, given[:1]), strict=False)), [*map(_array, expected)], case.rtol, case.atol
    )


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def outcome(case, backend):
    """`"right"`, `"wrong"` or `"refused"`, and the details. Any other exception is a crash, and passes through."""
    try:
        with qnnkit.load(case.model, backend, threads=1) as model:
            results = list(model.run(case.inputs).values())
    except qnnkit.QnnError as error:
        return "refused", (error.cause or error.summary).splitlines()[0]
    try:
        for result, expected in zip(results, case.expected, strict=True):
            _compare(result, expected, case, backend)
    except AssertionError as error:
        return "wrong", str(error)
    return "right", ""


def _compare(result, expected, case, backend):
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape), f"got {result.dtype}{result.shape}"
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(result, expected)
        return
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    share = HTP_TOLERANCE if backend == "htp" else 4 * float(np.finfo(expected.dtype).eps)
    wide = (each.astype(np.float64) for each in (result, expected))
    np.testing.assert_allclose(*wide, rtol=case.rtol, atol=case.atol + share * largest)


def listed_refusals():
    """The backends that refuse each listed case."""
    rows = (line.split(maxsplit=2) for line in REFUSALS.read_text().splitlines() if not line.startswith("#"))
    return {name: backends.split(",") for name, backends, _ in rows}


def main():
    lines = ["# ONNX's node tests that qnnkit refuses: the case, the backends, the reason. See node_cases.py."]
    for name, case in sorted(cases().items()):
        outcomes = {backend: outcome(case, backend) for backend in BACKENDS}
        if reasons := {backend: why for backend, (verdict, why) in outcomes.items() if verdict == "refused"}:
            lines.append(f"{name} {','.join(reasons)} {next(iter(reasons.values()))}")
    REFUSALS.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
