"""What the flags and configuration files of Qualcomm's tools mean here. None is ignored in silence."""

import json
import logging
import os
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from qnnkit import ErrorCode, Priority, open_backend
from qnnkit.base.priority import as_priority
from qnnkit.extend import files, listed
from qnnkit.tooling import usage_error

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class _Flag:
    reason: str
    takes_value: bool = False
    remedy: str = ""
    """Given one, the flag is refused, since going on without it would give other results."""


_RUN_FLAGS = {
    "--synchronous": _Flag("runs are synchronous already"),
    "--shared_buffer": _Flag("inputs and outputs stay in this process"),
    "--perf_profile": _Flag("qnnkit sets no clock speeds", takes_value=True),
    "--batch_multiplier": _Flag(
        "a graph runs with the sizes that it was prepared for",
        takes_value=True,
        remedy="give the model an open batch size, and fix it with `--shape NAME=N,...`.",
    ),
}
_STAND_INS = {"libQnnHtp.so": "htp", "libQnnCpu.so": "cpu"}
_OPTIONS = {"vtcm_mb": "vtcm_mb", "O": "optimization_level", "hvx_threads": "hvx_threads"}
_MAX_CONFIG_BYTES = 1 << 24


def add_run_flags(parser: ArgumentParser) -> None:
    """Accept those of qnn-net-run's flags that have nothing to do here."""
    for name, flag in _RUN_FLAGS.items():
        parser.add_argument(name, action="store" if flag.takes_value else "store_true", default=None, help=SUPPRESS)


def report_run_flags(arguments: Namespace) -> None:
    """Note or refuse each that was given."""
    for name, flag in _RUN_FLAGS.items():
        if (value := getattr(arguments, name.removeprefix("--"))) is None:
            continue
        if flag.remedy and value != "1":
            raise usage_error(f"{name} is not supported.", flag.remedy, f"{flag.reason}.")
        log.warning("%s has no effect: %s", name, flag.reason)


def refuse_model_library(path: str) -> None:
    """Refuse what qnn-model-lib-generator and the vendor's converters make."""
    if Path(path).suffix.lower() in (".so", ".dll", ".dlc"):
        raise usage_error(
            f"'{path}' is a compiled model library or container of Qualcomm's.",
            "pass the ONNX file that it was converted from.",
            "qnnkit reads ONNX files and context binaries.",
        )


def backend_for(name: str | None, *, for_npu: bool) -> str:
    """A script may name a library of an SDK that is not installed. A path always means that very file."""
    if name is None or (for_npu and name == "libQnnHtp.so" and not os.path.lexists(name)):
        return "qualcomm" if for_npu else "htp"
    if (ours := _STAND_INS.get(name)) and not os.path.lexists(name):
        log.warning("there is no file '%s': using qnnkit's own '%s' backend, which is not Qualcomm's", name, ours)
        return ours
    return name


@dataclass
class Config:
    """The settings of a `--config_file` that mean something here."""

    soc: str | None = None
    context_priority: Priority = Priority.NORMAL
    graph_priorities: dict[str, Priority] = field(default_factory=dict)
    relaxed: dict[str, bool] = field(default_factory=dict)
    graph_options: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By the vendor's key, and then by graph."""

    def options(self, backend: str, graph: str, graph_count: int) -> dict[str, object]:
        """A graph's options, as far as the backend has them."""
        if not self.graph_options:
            return {}
        with open_backend(backend) as opened:
            declared = opened.driver.option_values.keys()
        if unused := [f"graphs.{key}" for key in self.graph_options if _OPTIONS[key] not in declared]:
            log.warning("these settings have no effect on backend '%s': %s", backend, listed(unused))
        return {
            _OPTIONS[key]: _for_graph(values, graph, graph_count, None)
            for key, values in self.graph_options.items()
            if _OPTIONS[key] in declared
        }

    def priority(self, graph: str, graph_count: int) -> Priority:
        """A graph's priority."""
        return _for_graph(self.graph_priorities, graph, graph_count, self.context_priority)

    def relaxed_precision(self, graph: str, graph_count: int) -> bool:
        """Whether a graph may compute in float16."""
        return _for_graph(self.relaxed, graph, graph_count, True)


def read_config(path: str | None) -> Config:
    """Read the vendor's outer file and the HTP's inner one, which it names. Either may be given."""
    config = Config()
    if path is None:
        return config
    settings = _read_json(path)
    try:
        extensions = settings.get("backend_extensions", {})
        extensions.pop("shared_library_path", None)  # It only tells the vendor's tool how to read the inner file.
        if inner := extensions.pop("config_file_path", None):
            settings |= _read_json(inner if os.path.lexists(inner) else Path(path).parent / inner)
        _take_settings(settings, config)
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        cause = f"a setting is missing or has the wrong type ({error})."
        raise usage_error(
            f"'{path}' is not a valid configuration.", "compare it with docs/command-line.md.", cause
        ) from None
    if unused := dict.fromkeys(_keys(settings)):
        log.warning("these settings of '%s' have no effect: %s", path, listed(unused, limit=50))
    return config


def _take_settings(settings: Any, config: Config) -> None:
    """Move what is understood from `settings` into `config`."""
    code = ErrorCode.CONTEXT_ERROR_INVALID_CONFIG
    config.context_priority = as_priority(settings.get("context_configs", {}).pop("context_priority", "normal"), code)
    for graph in settings.get("graph_configs", []):
        if "graph_priority" in graph:
            config.graph_priorities[graph.pop("graph_name")] = as_priority(graph.pop("graph_priority"), code)
    for graph in settings.get("graphs", []):
        names = graph.pop("graph_names", [])
        names = [names] if isinstance(names, str) else names
        for key in [key for key in _OPTIONS if names and key in graph]:
            if (number := float(graph.pop(key))) != int(number):
                raise ValueError(f"{key} is {number}, and not a whole number")
            config.graph_options.setdefault(key, {}).update(dict.fromkeys(names, int(number)))
        if names and "fp16_relaxed_precision" in graph:
            if (relaxed := graph.pop("fp16_relaxed_precision")) not in (0, 1, "0", "1"):
                raise ValueError(f"fp16_relaxed_precision is {relaxed!r}, and not 0 or 1")
            config.relaxed |= dict.fromkeys(names, bool(int(relaxed)))
    for device in settings.get("devices", []):
        if number := device.pop("soc_model", None):
            config.soc = str(number)


def _for_graph(settings: dict[str, T], graph: str, graph_count: int, default: T) -> T:
    """The vendor's converter names a graph; so one setting applies to one graph, whatever it calls it."""
    if graph_count == 1 and len(set(settings.values())) == 1:
        return next(iter(settings.values()))
    if settings and graph not in settings:
        if graph_count == 1:
            summary = f"the configuration has different settings for {listed(settings)}, and the graph is '{graph}'."
            raise usage_error(summary, "keep only this graph's entry, or give it this name.")
        log.warning("the configuration names the graphs %s, and not '%s'", listed(settings), graph)
    return settings.get(graph, default)


def _keys(value: object, prefix: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _keys(inner, f"{prefix}.{key}" if prefix else key)
    elif isinstance(value, list):
        for inner in value:
            yield from _keys(inner, prefix)
    else:
        yield prefix


def _read_json(path: files.PathLike) -> Any:
    with files.existing_file(path).open("rb") as file:
        try:
            return json.loads(file.read(_MAX_CONFIG_BYTES))
        except (ValueError, RecursionError) as error:
            raise usage_error(f"'{path}' is not JSON.", "fix it there.", f"{error}.") from None
