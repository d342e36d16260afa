"""A model's folder, found or downloaded, and its tensors, which are read one at a time."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open

from qnnkit import Array
from qnnkit.extend import FLOAT16_MAX, files
from qnnkit.tooling import usage_error
from qnnkit_llm.source.architecture import read_architecture
from qnnkit_llm.source.settings import Settings

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_SMALL_FILES = ["config.json", "generation_config.json", "tokenizer*.json", "special_tokens_map.json", "*.jinja"]
# safetensors asks numpy for bfloat16 by name, which it knows once ml_dtypes is imported.
_FLOATS = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}


class Checkpoint:
    """A folder as transformers saves it, or a model on the Hub."""

    def __init__(self, model: files.PathLike) -> None:
        self.name = str(model)
        self.folder = Path(model).expanduser()
        if on_hub := not self.folder.exists() and isinstance(model, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", model):
            self.folder = _download(self.name, _SMALL_FILES)
        if not self.folder.is_dir():
            remedy = "name the folder that holds config.json, or a model on the Hub as OWNER/NAME."
            raise usage_error(f"'{model}' is not a folder.", remedy)
        self.config = Settings.read(self.folder / "config.json")
        self.architecture = read_architecture(self.config)
        if on_hub:  # Only now, so that a model is refused before its weights are fetched.
            self.folder = _download(self.name, [*_SMALL_FILES, _INDEX, "model*.safetensors"])
        self._shards = None
        if not (self.folder / _WEIGHTS).exists():
            if not (self.folder / _INDEX).exists():
                remedy = "save the model with transformers' save_pretrained; pickled weights are not read."
                raise usage_error(f"'{model}' has no {_WEIGHTS}.", remedy)
            self._shards = Settings.read(self.folder / _INDEX).section("weight_map")

    def tensor(self, name: str, *shape: int) -> Array:
        """A tensor in the type in which it is stored. Its file is closed again, so that its pages are let go."""
        file = files.existing_file(self.folder / (self._shards.get(name, str) if self._shards else _WEIGHTS))
        try:
            with safe_open(file, "numpy") as tensors:
                stored = tensors.get_slice(name)
                if stored.get_dtype() not in _FLOATS or tuple(stored.get_shape()) != shape:
                    cause = f"it is {stored.get_dtype()}{stored.get_shape()}, and should be floats {[*shape]}."
                    raise usage_error(f"tensor '{name}' does not fit the model.", "restore the model's files.", cause)
                array: Array = tensors.get_tensor(name)
        except SafetensorError as error:
            raise usage_error(
                f"cannot read '{name}' from '{file}'.", "download the model again.", f"{error}."
            ) from None
        for rows in np.array_split(array, array.size // (1 << 22) + 1):
            if not np.abs(rows.astype(np.float32)).max(initial=0) <= FLOAT16_MAX:
                raise usage_error(f"tensor '{name}' has values that float16 cannot hold.", "check the checkpoint.")
        return array


def _download(name: str, patterns: list[str]) -> Path:
    """Files of one commit, which is that of config.json: a mirror may list a newer one than it serves."""
    from huggingface_hub import hf_hub_download, snapshot_download

    try:
        commit = Path(hf_hub_download(name, "config.json")).parent.name
        return Path(snapshot_download(name, revision=commit, allow_patterns=patterns))
    except Exception as error:  # Its own errors share no base with those of its HTTP client.
        remedy = "check the name and the network; for a gated model, run `hf auth login`."
        cause = str(error).strip().partition("\n")[0]
        raise usage_error(f"'{name}' is not a folder, and could not be downloaded.", remedy, cause) from None
