"""The cycle collector is paused while a graph is prepared, and is left as it was found."""

import gc
import os
import threading

import pytest

import qnnkit
from qnnkit.base.collector import collector_paused


def test_it_resumes_after_the_outermost_block():
    with collector_paused():
        with collector_paused():
            assert not gc.isenabled()
        assert not gc.isenabled()
    assert gc.isenabled()


def test_it_resumes_after_a_load_that_fails(tmp_path):
    with pytest.raises(qnnkit.QnnError):
        qnnkit.load(tmp_path / "missing.onnx")
    assert gc.isenabled()


def test_a_program_that_turned_it_off_keeps_it_off():
    gc.disable()
    try:
        with collector_paused():
            pass
        assert not gc.isenabled()
    finally:
        gc.enable()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_it_runs_in_a_child_that_was_forked_while_another_thread_had_paused_it():
    paused, forked = threading.Event(), threading.Event()

    def prepare():
        with collector_paused():
            paused.set()
            forked.wait()

    thread = threading.Thread(target=prepare)
    thread.start()
    paused.wait()
    if not (child := os.fork()):
        os._exit(0 if gc.isenabled() else 1)
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
