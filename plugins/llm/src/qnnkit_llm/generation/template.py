"""Chat templates. They come with a downloaded model, so they run in Jinja's sandbox."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from qnnkit.tooling import usage_error

Message = Mapping[str, str]


def render(template: str, messages: Sequence[Message], special_tokens: Mapping[str, str]) -> str:
    """A conversation as the text after which the model replies, with the helpers that transformers gives a template."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    environment.globals |= {"raise_exception": _refuse, "strftime_now": time.strftime}
    try:
        return environment.from_string(template).render(
            special_tokens, messages=messages, tools=None, documents=None, add_generation_prompt=True
        )
    except Exception as error:  # A template is a program, and can fail in any way.
        remedy = "check the messages, and the bundle's chat_template.jinja."
        raise usage_error("the chat template failed.", remedy, f"{error}") from None


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
