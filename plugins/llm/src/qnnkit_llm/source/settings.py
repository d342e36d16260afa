"""JSON objects whose values are checked as they are read."""

import json
import math
from pathlib import Path
from typing import Any, NoReturn

from qnnkit import ErrorCode, QnnError
from qnnkit.tooling import read_text, usage_error


class Settings:
    """An object from a JSON file. A key that is absent or null has its default, and without one is an error."""

    def __init__(self, values: dict[str, Any], file: Path) -> None:
        self.values, self.file = values, file

    @classmethod
    def read(cls, file: Path, *, optional: bool = False) -> "Settings":
        if optional and not file.exists():
            return cls({}, file)
        try:
            values = json.loads(read_text(file))
        except (ValueError, RecursionError) as error:
            raise usage_error(f"'{file}' is not JSON.", "restore the file.", f"{error}.") from None
        if not isinstance(values, dict):
            raise usage_error(f"'{file}' does not hold a JSON object.", "restore the file.")
        return cls(values, file)

    def get(self, key: str, kind: type, default: Any = None) -> Any:
        value = default if self.values.get(key) is None else self.values[key]
        if type(value) is not kind and not (kind is float and type(value) is int):
            self._invalid(key, f"of type {kind.__name__}")
        return value

    def positive(self, key: str, kind: type, default: float | None = None) -> Any:
        if not 0 < (value := self.get(key, kind, default)) < math.inf:
            self._invalid(key, "positive")
        return value

    def section(self, key: str) -> "Settings":
        return Settings(self.get(key, dict, {}), self.file)

    def choice(self, key: str, *supported: object) -> Any:
        """A value that must be one of these. The first is the default."""
        value = supported[0] if self.values.get(key) is None else self.values[key]
        if value not in supported:
            self.refuse(key, f"only {', '.join(map(json.dumps, supported))} can be built.")
        return value

    def refuse(self, key: str, cause: str, remedy: str = "choose another model.") -> NoReturn:
        summary = f"'{self.file}' has {key} = {self._shown(key)}, which is not supported."
        raise QnnError(ErrorCode.COMMON_ERROR_NOT_SUPPORTED, summary, cause, remedy)

    def _invalid(self, key: str, demand: str) -> NoReturn:
        raise usage_error(f"in '{self.file}', {key} is {self._shown(key)}.", f"restore the file: it must be {demand}.")

    def _shown(self, key: str) -> str:
        return json.dumps(self.values[key])[:200] if key in self.values else "missing"
