import logging
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import qnnkit_cli.commands
import qnnkit_cpu
from qnnkit import ErrorCode, Plugins, QnnError, hookimpl
from qnnkit.plugin.hookspecs import Command


@pytest.fixture
def install(monkeypatch):
    """Adds the command `mine`, as a third party's plugin would."""

    def add(run, *more):
        command = Command("mine", "a plugin's command", lambda parser: parser.add_argument("--some_flag"), run)
        plugin = SimpleNamespace(__name__="mine", qnnkit_commands=hookimpl(lambda: [command]))
        modules = [type("Plugin", (), vars(plugin)), qnnkit_cpu, qnnkit_cli.commands, *more]
        monkeypatch.setattr(Plugins, "installed", lambda: Plugins(modules))

    return add


def raising(error):
    def run(arguments):
        raise error

    return run


def test_a_commands_help_loads_nothing_heavy():
    script = "import sys, qnnkit_cli; qnnkit_cli.main(['run', '-h']); print({'onnx', 'onnxruntime'} & set(sys.modules))"
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "--input_list" in out
    assert "examples:" in out
    assert out.endswith("set()\n")


@pytest.fixture
def third_party(tmp_path):
    """Runs the real command, with another project's plugin installed."""
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[qnnkit]\nmine = mine\n")
    (tmp_path / "mine.py").write_text("""
import ctypes, qnnkit.plugin.hookspecs as hooks
run = lambda arguments: ctypes.CDLL(None).puts(b"from C") and print("the result") or 0
qnnkit_commands = hooks.hookimpl(lambda: [hooks.Command("mine", "a third party's", id, run)])
""")

    def run(*words):
        command = [sys.executable, "-c", "import qnnkit_cli; qnnkit_cli.main()", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)

    return run


def test_help_needs_only_the_standard_library_and_lists_what_the_plugins_offer(cli, tmp_path):
    (info := tmp_path / "qnnkit-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: qnnkit\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[qnnkit]\ncli = qnnkit_cli.commands\n")
    (tmp_path / "qnnkit_cli").symlink_to(Path(qnnkit_cli.__file__).parent)
    alone = subprocess.check_output([sys.executable, "-ESB", "-m", "qnnkit_cli", "--help"], cwd=tmp_path, text=True)
    assert alone == cli().err


def test_help_lists_another_projects_command(third_party):
    assert "mine      a third party's" in third_party("--help").stdout


def test_what_c_prints_stays_out_of_the_results(third_party):
    done = third_party("mine")
    assert (done.stdout, done.stderr) == ("the result\n", "from C\n")


def test_module_runs_and_passes_on_the_status():
    done = subprocess.run([sys.executable, "-m", "qnnkit_cli", "rnu"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "did you mean 'run'?" in done.stderr


@pytest.mark.parametrize("words", [["--some_flag", "a-b"], ["--some-flag", "a-b"], ["--some-flag=a-b"]])
def test_plugin_command_gets_its_flags_in_either_spelling(cli, install, words):
    install(lambda arguments: print(arguments.some_flag) or 1)
    outcome = cli("mine", *words)
    assert (outcome.status, outcome.out) == (1, "a-b\n")


@pytest.mark.parametrize(
    ("error", "status", "text"),
    [
        (QnnError(ErrorCode.GRAPH_ERROR_INVALID_TENSOR, "bad.", "why.", "how."), 2, "remedy: how."),
        (QnnError(ErrorCode.GRAPH_ERROR_FINALIZE_FAILED, "bad."), 3, "6022 QNN_GRAPH_ERROR_FINALIZE_FAILED"),
        (QnnError(54321, "a foreign code."), 3, "54321"),
        (MemoryError(), 3, "not enough memory"),
        (ZeroDivisionError(), 3, "has a bug"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_failure_is_one_message_and_a_status(cli, install, error, status, text):
    install(raising(error))
    outcome = cli("mine")
    assert (outcome.status, outcome.out) == (status, "")
    assert text in outcome.err
    assert "Traceback" not in outcome.err


def test_debug_level_shows_the_traceback(cli, install):
    install(raising(ZeroDivisionError()))
    assert "Traceback" in cli("mine", "--log_level", "debug").err


def test_logging_goes_to_stderr_at_the_level_chosen(cli, install):
    install(lambda arguments: logging.getLogger("some_plugin").info("hello") or 0)
    assert cli("mine").err == ""
    assert cli("mine", "-v").err == cli("-v", "mine").err == "info: hello\n"


def test_mistakes_in_usage(cli):
    assert cli().status == 2
    outcome = cli("backends", "--jsno")
    assert outcome.status == 2
    assert "did you mean '--json'?" in outcome.err


def test_backends_reports_a_failed_plugin_beside_the_working_ones(cli, install):
    broken = type("broken", (), {"qnnkit_op_packages": hookimpl(lambda: 1 / 0)})
    install(print, broken)
    report = cli("backends", "--json").json
    (cpu,) = report["backends"]
    assert "TENSOR_SUPPORT_DYNAMIC_DIMENSIONS" in cpu["capabilities"]
    assert [each["name"] for each in report["failed_plugins"]] == ["broken"]
    assert "broken: ZeroDivisionError" in cli("backends").out
