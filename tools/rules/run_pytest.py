"""The main program of every pytest target: tells pytest what Bazel asks for."""

import os
import sys
from pathlib import Path

# pytest would otherwise rewrite this plugin's asserts, for seconds in each target, with nowhere to cache the result.
import hypothesis.strategies  # noqa: F401
import pytest


class Shard:
    """Keeps every nth test, for a target that Bazel runs in several parts."""

    def __init__(self, index: int, count: int) -> None:
        self._share = slice(index, None, count)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = items[self._share]


if __name__ == "__main__":
    scratch = os.environ["TEST_TMPDIR"]
    os.environ["HOME"] = scratch  # The user's own is read-only in the sandbox, and no test should depend on it.
    options = ["-p", "no:cacheprovider", "--basetemp", f"{scratch}/pytest"]
    options += ["-W", "ignore:Module already imported so cannot be rewritten"]
    if report := os.environ.get("XML_OUTPUT_FILE"):
        options += ["--junitxml", report]
    if test_filter := os.environ.get("TESTBRIDGE_TEST_ONLY"):
        options += ["-k", test_filter]
    plugins = []
    if shards := os.environ.get("TEST_TOTAL_SHARDS"):
        Path(os.environ["TEST_SHARD_STATUS_FILE"]).touch()  # Tells Bazel that sharding is understood.
        plugins.append(Shard(int(os.environ["TEST_SHARD_INDEX"]), int(shards)))
    status = pytest.main([*options, *sys.argv[1:]], plugins)
    # A filter is meant to leave some files with nothing to run.
    sys.exit(0 if test_filter and status == pytest.ExitCode.NO_TESTS_COLLECTED else status)
