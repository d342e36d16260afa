"""Chooses a command, runs it, and turns whatever goes wrong into one message and an exit status."""

import argparse
import contextlib
import ctypes
import io
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from importlib import metadata
from typing import Any, NoReturn

from qnnkit import ErrorCode, Plugins, QnnError
from qnnkit.extend import Command, overwrites, suggest
from qnnkit.tooling import Style, printable, styled, usage_error
from qnnkit_cli import overview

log = logging.getLogger("qnnkit.cli")

BAD_INPUT, BACKEND_FAILED = 2, 3
INTERRUPTED, BROKEN_PIPE = 130, 141  # As a shell reports SIGINT and SIGPIPE.

_BACKEND_FAILURES = {
    ErrorCode.COMMON_ERROR_MEM_ALLOC,
    ErrorCode.COMMON_ERROR_SYSTEM,
    ErrorCode.COMMON_ERROR_SYSTEM_COMMUNICATION,
    ErrorCode.COMMON_ERROR_SYSTEM_COMMUNICATION_FATAL,
    ErrorCode.COMMON_ERROR_LOADING_BINARIES,
    ErrorCode.COMMON_ERROR_RESOURCE_UNAVAILABLE,
    ErrorCode.COMMON_ERROR_GENERAL,
    ErrorCode.BACKEND_ERROR_CANNOT_INITIALIZE,
    ErrorCode.BACKEND_ERROR_TERMINATE_FAILED,
    ErrorCode.CONTEXT_ERROR_GET_BINARY_SIZE_FAILED,
    ErrorCode.CONTEXT_ERROR_GET_BINARY_FAILED,
    ErrorCode.GRAPH_ERROR_CREATE_FAILED,
    ErrorCode.GRAPH_ERROR_OPTIMIZATION_FAILED,
    ErrorCode.GRAPH_ERROR_FINALIZE_FAILED,
    ErrorCode.GRAPH_ERROR_ABORTED,
    ErrorCode.GRAPH_ERROR_TIMED_OUT,
}

_LOG_LEVELS = {
    "error": logging.ERROR,
    "warn": logging.WARNING,
    "info": logging.INFO,
    "verbose": logging.DEBUG,
    "debug": logging.DEBUG,
}


def run(words: list[str]) -> int:
    """Run a command line, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Any tensor name can be printed in any locale.
    with _logging_to_stderr() as logger:
        try:
            status = _dispatch(words, logger)
            sys.stdout.flush()
            return status
        except SystemExit as end:  # How argparse returns from --help.
            return end.code if isinstance(end.code, int) else BAD_INPUT
        except KeyboardInterrupt:
            print("interrupted", file=sys.stderr)
            return INTERRUPTED
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or Python complains as it exits.
            return BROKEN_PIPE
        except Exception as fault:
            log.debug("the traceback:", exc_info=True)
            error = _as_qnn_error(fault)
            print(styled("error:", Style.BAD, sys.stderr), _printable_lines(str(error)), file=sys.stderr)
            print(f"  code:   {error.code} {error.name}", file=sys.stderr)
            known = error.code in set(ErrorCode)
            return BAD_INPUT if known and error.code not in _BACKEND_FAILURES else BACKEND_FAILED


class _Parser(argparse.ArgumentParser):
    """Takes `--input-list` for `--input_list` and the reverse, and reports mistakes like any other error."""

    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **options)

    @property
    def subparsers(self) -> list[argparse.ArgumentParser]:
        """Those of a command such as `llm`, which has several actions."""
        groups = (action for action in self._actions if isinstance(action, argparse._SubParsersAction))
        return [parser for group in groups for parser in group.choices.values()]

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        parsers = (self, *self.subparsers)
        flags = {flag.replace("_", "-"): flag for parser in parsers for flag in parser._option_string_actions}
        parts = (word.partition("=") for word in words)
        arguments, unknown = self.parse_known_args(
            [flags.get(name.replace("_", "-"), name) + equals + value for name, equals, value in parts]
        )
        if unknown and unknown[0].startswith("-"):
            flag = unknown[0].partition("=")[0]
            raise usage_error(f"`{self.prog}` has no flag {flag}.", suggest(flag, flags.values(), "flags"))
        if unknown:
            self.error(f"it does not expect '{unknown[0]}'")
        return arguments

    def error(self, message: str) -> NoReturn:
        raise usage_error(f"`{self.prog}` cannot start: {message}.", f"see `{self.prog} --help`.")


def _dispatch(words: list[str], logger: logging.Logger) -> int:
    plugins = Plugins.installed()
    commands = {command.name: command for command in plugins.commands}
    if words and not words[0].startswith("-") and words[0] not in commands:
        remedy = suggest(words[0], sorted(commands), "commands")
        raise usage_error(f"there is no command '{words[0]}'.", remedy, plugins.describe_failures())
    if (name := next((word for word in words if word in commands), None)) is None:
        return _without_command(words, plugins.commands)
    words.remove(name)
    command = commands[name]
    parser = _Parser(prog=f"qnnkit {command.name}", description=command.summary)
    command.add_arguments(parser)
    for owner in (parser, *parser.subparsers):
        messages = owner.add_argument_group("messages", argument_default=argparse.SUPPRESS)
        messages.add_argument("--log_level", choices=_LOG_LEVELS, help="what to log (default: warn)")
        messages.add_argument("-v", dest="log_level", action="store_const", const="info", help="as --log_level info")
    parser.set_defaults(log_level="warn")
    arguments = parser.parse(words)
    logger.setLevel(_LOG_LEVELS[arguments.log_level])
    with _stdout_for_results_only(), overwrites.guarding():
        return command.run(arguments)


def _without_command(words: list[str], commands: list[Command]) -> int:
    parser = _Parser(prog="qnnkit", add_help=False)
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("--version", action="store_true")
    asked = parser.parse(words)
    if asked.version:
        print(f"qnnkit {metadata.version('qnnkit')}")
        return 0
    page = overview.page({command.name: command.summary for command in commands})
    print(page, end="", file=sys.stdout if asked.help else sys.stderr)
    return 0 if asked.help else BAD_INPUT


def _as_qnn_error(fault: Exception) -> QnnError:
    if isinstance(fault, QnnError):
        return fault
    if isinstance(fault, MemoryError):
        remedy = "free some memory, or use smaller inputs."
        return QnnError(ErrorCode.COMMON_ERROR_MEM_ALLOC, "there is not enough memory.", str(fault), remedy)
    if isinstance(fault, OSError):
        return usage_error(f"a file or stream cannot be used: {fault}.", "check its path, permissions and free space.")
    return QnnError(
        ErrorCode.COMMON_ERROR_GENERAL,
        "qnnkit or one of its plugins has a bug.",
        f"it raised {fault!r}.",
        "run again with `--log_level debug` for the traceback, and report it.",
    )


@contextlib.contextmanager
def _stdout_for_results_only() -> Iterator[None]:
    """Send what C libraries and kernels print to stderr, since it would spoil `--json`."""
    if not (stdout := sys.__stdout__) or sys.stdout is not stdout:
        yield
        return
    with os.fdopen(os.dup(1), "w", 1, stdout.encoding, stdout.errors) as results:
        stdout.flush()
        os.dup2(2, 1)
        try:
            with contextlib.redirect_stdout(results):
                yield
        finally:
            ctypes.CDLL(None).fflush(None)
            os.dup2(results.fileno(), 1)


def _printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


class _Handler(logging.Handler):
    """Looks `sys.stderr` up for each message, since a progress bar replaces it to keep its own line."""

    def emit(self, record: logging.LogRecord) -> None:
        style = Style.NOTICE if record.levelno >= logging.WARNING else Style.FAINT
        label = styled(f"{record.levelname.lower()}:", style, sys.stderr)
        print(label, _printable_lines(self.format(record)), file=sys.stderr)


@contextlib.contextmanager
def _logging_to_stderr() -> Iterator[logging.Logger]:
    """On the root logger, since each plugin logs under its own name."""
    root, handler = logging.getLogger(), _Handler()
    level = root.level
    root.addHandler(handler)
    try:
        yield root
    finally:
        root.removeHandler(handler)
        root.setLevel(level)
