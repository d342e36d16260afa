"""A model's tokenizer, special tokens and chat template."""

from pathlib import Path

from tokenizers import Tokenizer

from qnnkit.tooling import read_text, usage_error
from qnnkit_llm.source.settings import Settings

TOKENIZER, TEMPLATE = "tokenizer.json", "chat_template.jinja"


def read_tokenizer(folder: Path) -> Tokenizer:
    """The folder's tokenizer, which neither pads nor cuts a text, whatever its file says."""
    if not (file := folder / TOKENIZER).exists():
        remedy = "save the tokenizer into the model's folder with transformers' save_pretrained, and build."
        raise usage_error(f"'{folder}' has no {TOKENIZER}, so it cannot take text.", remedy)
    text = read_text(file)
    try:
        tokenizer = Tokenizer.from_str(text)
    except Exception as error:  # It raises nothing more specific.
        raise usage_error(f"'{file}' is not a tokenizer.", "restore the file.", f"{error}.") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def read_template(folder: Path) -> str | None:
    """The chat template, which a model that only continues text does not have."""
    if (folder / TEMPLATE).exists():
        return read_text(folder / TEMPLATE)
    template = Settings.read(folder / "tokenizer_config.json", optional=True).values.get("chat_template")
    if isinstance(template, list):
        named = (entry for entry in template if isinstance(entry, dict) and entry.get("name") == "default")
        template = next(named, {}).get("template")
    return template if isinstance(template, str) else None


def read_special_tokens(folder: Path) -> dict[str, str]:
    """What a template may call bos_token, eos_token and so on."""
    tokens = {}
    for name in ("special_tokens_map.json", "tokenizer_config.json"):
        for key, value in Settings.read(folder / name, optional=True).values.items():
            text = value.get("content") if isinstance(value, dict) else value
            if key.endswith("_token") and isinstance(text, str):
                tokens[key] = text
    return tokens


def token_ids(settings: Settings, key: str) -> list[int]:
    """A key such as eos_token_id, which holds one id, several or none."""
    value = settings.values.get(key)
    return [token for token in (value if isinstance(value, list) else [value]) if type(token) is int]
