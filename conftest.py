"""What every test run shares: repeatable property tests, and C libraries that match their sources."""

import os
import subprocess
import sys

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

BUILD_ERRORS = pytest.StashKey[str]()


def pytest_configure(config):
    if "TEST_SRCDIR" not in os.environ:  # Bazel has built them already.
        make = subprocess.run(
            [sys.executable, config.rootpath / "tools/native/make.py"], capture_output=True, text=True
        )
        if make.returncode:
            config.stash[BUILD_ERRORS] = make.stderr


def pytest_sessionfinish(session):
    # Tests of Python alone still have something to say, so a broken C build fails the run only at its end.
    if BUILD_ERRORS in session.config.stash:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    if BUILD_ERRORS in config.stash:
        terminalreporter.section("THE C BUILD FAILED: tests that load it ran an older library, or none", red=True)
        terminalreporter.write(config.stash[BUILD_ERRORS])
