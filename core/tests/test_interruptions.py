"""A Ctrl-C may land anywhere in a call. Each place where Python could raise it is tried in turn."""

import itertools
import os
import sys
import threading
import time

import pytest

import qnnkit

from .gates import LIMIT, X, relu_graph

CALLS = {
    "execute": lambda graph, _: graph.execute(X),
    "execute with a timeout": lambda graph, signal: graph.execute(X, signal=signal),
    "execute_async": lambda graph, _: graph.execute_async(X).result(),
    "execute_async with a timeout": lambda graph, signal: graph.execute_async(X, signal=signal).result(),
}


def interrupted(call, place):
    """Whether a call got as far as that place. Python looks for signals as a function starts and as a C one ends."""
    places, reached = itertools.count(), []

    def watch(frame, event, argument):
        if event in ("call", "c_return") and next(places) == place:
            reached.append(place)
            raise KeyboardInterrupt

    try:
        sys.setprofile(watch)
        call()
        sys.setprofile(None)
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return bool(reached)


def threads_have_ended(earlier):
    deadline = time.monotonic() + LIMIT
    while set(threading.enumerate()) - earlier:
        if time.monotonic() > deadline:
            return False
        os.sched_yield()
    return True


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # One that lands in a finalizer is lost.
@pytest.mark.parametrize("name", CALLS)
def test_wherever_ctrl_c_lands_the_graph_stays_usable_and_no_thread_stays_behind(name):
    earlier = set(threading.enumerate())
    with qnnkit.open_backend("htp", threads=1) as backend:
        graph, signal = relu_graph(backend.create_context(), (2,)), backend.create_signal(timeout=10 * LIMIT)
        for place in itertools.count():
            if not interrupted(lambda: CALLS[name](graph, signal), place):
                break
            assert graph.execute_async(X).result(LIMIT)["y"].tolist() == [0, 0]
            assert threads_have_ended(earlier), f"after place {place}"
        assert place > 10
