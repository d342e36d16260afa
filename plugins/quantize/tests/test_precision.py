"""Mixed precision: the search, and pins."""

import json

import pytest

from qnnkit import QnnError

from .networks import WIDTH, dense, small, transformer


def with_one_fragile_tensor():
    """Of four products, the second gives a large offset that the third takes away again."""

    def build(net, x):
        offset = net.Add(dense(net, net.Tanh(dense(net, x, WIDTH, WIDTH, "first")), WIDTH, WIDTH, "second"), 60.0)
        weights = net.normal(WIDTH, WIDTH, scale=0.2)
        restored = net.Gemm(net.Abs(offset, name="abs"), weights, -60 * weights.sum(0), name="third")
        return dense(net, net.Tanh(restored), WIDTH, WIDTH, "fourth")

    return small(build, 32, WIDTH)


def test_only_the_layers_around_a_fragile_tensor_are_widened(quantized):
    case = with_one_fragile_tensor()
    assert case.sqnr(quantized(case, scheme="w8a8").path) < 22
    report = quantized(case, scheme="w8a8", min_sqnr=27, soc="QCS6490")
    assert case.sqnr(report.path) > 27 and (report.calibration_samples, report.held_out_samples) == (12, 4)
    assert [report.layers[name] for name in ("first", "second", "third", "fourth")] == [
        "w8a8",
        "w8a16",
        "w8a16",
        "w8a8",
    ]
    assert report.multiply_adds == {"w8a8": 0.5, "w8a16": 0.5}


def test_a_target_that_is_met_widens_nothing(quantized):
    assert quantized(with_one_fragile_tensor(), scheme="w8a8", min_sqnr=10).multiply_adds == {"w8a8": 1.0}


@pytest.mark.parametrize(("soc", "widest"), [("SM8650", "w16a16"), ("SM8450", "float16")])
def test_weights_widen_as_far_as_the_chip_allows(soc, widest, quantized):
    case = transformer(dynamic=False)
    report = quantized(case, scheme="w4a16", min_sqnr=52, soc=soc)
    assert case.sqnr(report.path) > 51 and widest in report.multiply_adds
    assert ("float16" in report.layers.values()) == (widest == "float16")


def test_a_target_out_of_reach_writes_nothing_and_says_what_is(command, tmp_path):
    (tmp_path / "out.onnx").write_text("an earlier result")
    result = command(transformer(dynamic=False), "--min_sqnr", 70, "--soc", "QCS6490", "-o", "out.onnx", "--json")
    report = json.loads(result.out)
    (best,) = report["sqnr"].values()
    assert result.status == 1 and f"{best:.1f} dB" in report["verdict"] and 38 < best < 70
    assert (tmp_path / "out.onnx").read_text() == "an earlier result"


@pytest.mark.parametrize(
    ("name", "widened"),
    [
        ("third", {"third"}),
        ("second_bias", {"second"}),
        ("abs:0", {"abs", "third"}),
        ("x", {"first"}),
        ("w0", {"first"}),
    ],
)
def test_a_node_or_tensor_can_be_pinned(name, widened, quantized):
    report = quantized(with_one_fragile_tensor(), 4, scheme="w8a8", pins={name: "W8A16"})
    assert {layer for layer, precision in report.layers.items() if "a16" in precision} == widened


def test_a_pin_inside_a_fused_op_holds_the_op_and_the_search_respects_it(quantized):
    case = transformer(dynamic=False)
    erf = next(node.name for node in case.model.graph.node if node.op_type == "Erf")
    report = quantized(case, pins={"down": "w4a16"}, min_sqnr=90)
    assert report.layers["down"] == "w4a16" and not report.ok
    report = quantized(case, pins={erf: "w8a8", "down": "float16"})
    assert ["Gelu" in name for name, precision in report.layers.items() if precision == "a8"] == [True]
    assert report.layers["down"] == "float16" and case.sqnr(report.path) > 30


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"pins": {"thirdd": "w8a16"}}, "third"),
        ({"pins": {"third": "w9"}}, "not a precision"),
        ({"pins": {"third": "float16"}, "soc": "QCS6490"}, "float16"),
        ({"pins": {"third": "w16a16"}, "soc": "SM8450"}, "w16a16"),
        ({"scheme": "w4a16", "block_size": 32, "soc": "QCS6490"}, "no weights in blocks"),
        ({"block_size": 32}, "4-bit"),
        ({"scheme": "int8"}, "w8a8"),
        ({"min_sqnr": float("nan")}, "not an SQNR"),
        ({"min_sqnr": 20, "samples": 1}, "hold out"),
    ],
)
def test_what_cannot_be_done_is_refused(options, words, quantized):
    with pytest.raises(QnnError, match=words):
        quantized(with_one_fragile_tensor(), **options)
