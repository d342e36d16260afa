import importlib.util
import json


def checks(outcome):
    return {each["name"]: each for each in json.loads(outcome.out)["checks"]}


def test_optional_lack_gets_a_remedy_and_is_no_failure(cli, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "ziglang" else find_spec(name))
    monkeypatch.setenv("QNN_SDK_ROOT", "nowhere")
    outcome = cli("doctor", "--json")
    found = checks(outcome)
    assert outcome.status == 0
    assert found["htp on host"]["status"] == "ok"
    assert found["Qualcomm's library"]["status"] == found["C compiler"]["status"] == "missing"
    assert "qnnkit[compiler]" in found["C compiler"]["remedy"]


def test_backend_that_cannot_run_is_a_failure(cli, monkeypatch):
    monkeypatch.setenv("QNN_SDK_ROOT", "nowhere")
    monkeypatch.setenv("QNNKIT_ISA", "abacus")
    outcome = cli("doctor")
    assert outcome.status == 3
    assert "to fix it, unset it" in outcome.out
