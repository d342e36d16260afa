"""The chips' table and the backend's options, against what the library records in a binary."""

import pytest

import qnnkit
from qnnkit import DType, QnnError, Quantization
from qnnkit.targets import CHIPS
from qnnkit_qualcomm.binaries import describe

pytest.importorskip("onnxruntime_qnn")


def recorded_options(soc, **options):
    with qnnkit.open_backend("qualcomm", options=options) as backend:
        context = backend.create_context(backend.create_device(soc=soc))
        graph = context.create_graph("g")
        graph.output("y", graph.op("Relu", graph.input("x", (1, 8), DType.UFIXED8, quantization=Quantization(0.1, 0))))
        graph.finalize()
        return describe(memoryview(context.to_bytes()))["graphs"]["g"]["options"]


@pytest.mark.parametrize("chip", CHIPS, ids=lambda chip: chip.name)
def test_the_table_has_each_chips_own_vtcm(chip, monkeypatch):
    monkeypatch.setattr("qnnkit_qualcomm.driver.find_chip", lambda _: chip._replace(vtcm_mb=0))  # Asks for all of it.
    assert recorded_options(chip.name)["vtcm_mb"] == chip.vtcm_mb


def test_options_reach_the_binary():
    assert recorded_options("QCS6490") == {"vtcm_mb": 2, "optimization_level": None, "hvx_threads": None}
    given = {"vtcm_mb": 4, "optimization_level": 3, "hvx_threads": 2}
    assert recorded_options("SM8650", **given) == given


def test_more_vtcm_than_the_chip_has_is_refused():
    with pytest.raises(QnnError, match="QCS6490 has 2 MB"):
        recorded_options("QCS6490", vtcm_mb=4)
