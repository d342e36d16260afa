"""What every test run shares: repeatable property tests, and C libraries that match their sources."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Before any test imports ONNX Runtime. Subprocesses inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
# `--hypothesis-profile=explore` looks further, at new examples each time.
settings.register_profile("explore", settings.get_profile("seeded"), derandomize=False, max_examples=2000)
settings.load_profile("seeded")


def build_errors():
    if "TEST_SRCDIR" in os.environ:  # Bazel has built the libraries already.
        return None
    script = Path(__file__).parent / "tools/native/make.py"
    make = subprocess.run([sys.executable, script], capture_output=True, text=True)
    return make.stderr if make.returncode else None


# On import, since other conftest files load the libraries before any hook is called.
BUILD_ERRORS = build_errors()


def pytest_sessionfinish(session):
    # Tests of Python alone still have something to say, so a broken C build fails the run only at its end.
    if BUILD_ERRORS is not None:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter):
    if BUILD_ERRORS is not None:
        terminalreporter.section("THE C BUILD FAILED: tests that load it ran an older library, or none", red=True)
        terminalreporter.write(BUILD_ERRORS)
