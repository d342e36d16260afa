import json

from qnnkit import ErrorCode, EventType

from .gates import LIMIT, X, fails


def test_detailed_events_are_named_after_the_users_nodes(stage):
    profile = stage.backend.create_profile()
    stage.graph("first second").execute(X, profile=profile)
    (execute,) = profile.events
    assert (execute.type, execute.name) == (EventType.EXECUTE, "first second")
    assert [name for name in profile.nodes if name in ("first", "second")] == ["first", "second"]
    (device,) = [event for event in execute.children if event.type is EventType.DEVICE]
    assert 0 < sum(profile.nodes.values()) <= device.value <= execute.value


def test_basic_profile_has_no_nodes_and_each_call_replaces_the_last(stage):
    profile, graph = stage.backend.create_profile(detailed=False), stage.context.create_graph("g")
    graph.output("y", graph.op("Relu", graph.input("x", (2,))))
    graph.finalize(profile=profile)
    assert [event.type for event in profile.events] == [EventType.FINALIZE]
    graph.execute(X, profile=profile)
    assert [event.type for event in profile.events] == [EventType.EXECUTE]
    assert profile.nodes == {}


def test_queue_wait_spans_the_run_ahead(stage):
    ahead, behind = stage.backend.create_profile(), stage.backend.create_profile()
    graph, gate, _ = stage.hold("a b", profile=ahead)
    with fails(ErrorCode.GRAPH_ERROR_PROFILE_IN_USE):
        graph.execute_async(X, profile=ahead)
    future = graph.execute_async(X, profile=behind)
    gate.open()
    future.result(LIMIT)
    (wait,) = [event for event in behind.events[0].children if event.type is EventType.QUEUE_WAIT]
    assert wait.value >= ahead.nodes["b"]


def test_chrome_trace_nests_nodes_in_the_run(stage, tmp_path):
    profile = stage.backend.create_profile()
    stage.graph('é"1 b').execute(X, profile=profile)
    profile.save_chrome_trace(tmp_path / "trace.json")
    whole, *parts = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {'é"1', "b"} <= {bar["name"] for bar in parts if bar["cat"] == "node"}
    assert all(bar["ph"] == "X" and 0 <= bar["ts"] <= bar["ts"] + bar["dur"] <= whole["dur"] + 0.01 for bar in parts)
