"""Takes a Hugging Face language model to `htp` and to the NPU: `qnnkit llm`."""

import importlib
from typing import TYPE_CHECKING

from qnnkit import hookimpl
from qnnkit.extend import Command
from qnnkit_llm.command import COMMAND

_HOMES = {
    "BuildReport": "build.building",
    "build_bundle": "build.building",
    "ContextFullError": "generation.model",
    "LanguageModel": "generation.model",
    "load": "generation.model",
    "Evaluation": "generation.evaluation",
    "evaluate": "generation.evaluation",
}

if TYPE_CHECKING:
    from qnnkit_llm.build.building import BuildReport, build_bundle
    from qnnkit_llm.generation.evaluation import Evaluation, evaluate
    from qnnkit_llm.generation.model import ContextFullError, LanguageModel, load
else:

    def __getattr__(name: str) -> object:
        """Every command loads this module, and these need the extra's libraries."""
        if name not in _HOMES:
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        try:
            return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        except ModuleNotFoundError as error:
            from qnnkit.tooling import usage_error

            summary = f"language models need the package '{error.name}'."
            raise usage_error(summary, "run `pip install 'qnnkit[llm]'`.") from None


__all__ = ["BuildReport", "ContextFullError", "Evaluation", "LanguageModel", "build_bundle", "evaluate", "load"]


@hookimpl
def qnnkit_commands() -> list[Command]:
    """Offer `qnnkit llm`."""
    return [COMMAND]
