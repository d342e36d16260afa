"""`--scheduler`: a Dask cluster as an executor."""

import contextlib
from argparse import ArgumentParser
from collections.abc import Iterator
from concurrent.futures import Executor

from qnnkit.base.codes import ErrorCode
from qnnkit.base.errors import QnnError

_CONNECTION_SECONDS = 10


def add_scheduler_flag(parser: ArgumentParser) -> None:
    """Give a command `--scheduler`, for `cluster`."""
    group = parser.add_argument_group("large sweeps")
    group.add_argument("--scheduler", metavar="ADDRESS", help="share the samples out over a Dask cluster")


@contextlib.contextmanager
def cluster(address: str | None) -> Iterator[Executor | None]:
    """The executor of the Dask scheduler at an address, if there is an address."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        remedy = "install it with `pip install 'qnnkit[dask]'`."
        raise QnnError(ErrorCode.COMMON_ERROR_NOT_SUPPORTED, "--scheduler needs Dask.", remedy=remedy) from None
    try:
        client = Client(address, timeout=_CONNECTION_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        remedy = "give the address that `dask scheduler` prints, such as tcp://HOST:8786."
        summary = f"there is no Dask scheduler at '{address}'."
        raise QnnError(ErrorCode.COMMON_ERROR_INVALID_ARGUMENT, summary, str(error), remedy) from None
    with client:
        yield client.get_executor(pure=False)
