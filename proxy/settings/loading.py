"""Reads the settings from flags, variables and the TOML file, and words what is wrong with them."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from proxy.errors import ConfigError
from proxy.settings.definitions import Settings

ENV_PREFIX = "CALLWRIGHT_"

_MOST_COMPLAINTS = 5


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"cannot read {path}: it is not UTF-8 text") from error


def explain(problems: Sequence[Mapping[str, Any]]) -> str:
    """Each of pydantic's complaints after the key that it is about, with no value repeated."""
    return "; ".join(_complaint(problem) for problem in problems[:_MOST_COMPLAINTS])


def _complaint(problem: Mapping[str, Any]) -> str:
    message: str = problem["msg"].removeprefix("Value error, ")
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        message = "unknown key"
    key = ".".join(str(step) for step in problem["loc"])
    return f"{key}: {message}" if key else message


def load_settings(flags: Mapping[str, Any], environ: Mapping[str, str] = os.environ) -> Settings:
    """Flags win over variables, and variables over the file."""
    given = _read_variables(environ) | dict(flags)
    where = ""
    if config := given.pop("config", None):
        given = _read_config(Path(config).expanduser()) | given
        where = f" (with {config})"
    try:
        return Settings.model_validate(given)
    except ValidationError as error:
        raise ConfigError(f"bad setting{where}: {explain(error.errors())}") from error


def _read_variables(environ: Mapping[str, str]) -> dict[str, Any]:
    given = {}
    for name in (*Settings.model_fields, "config"):
        if value := environ.get(ENV_PREFIX + name.upper()):
            given[name] = value
    if "://" in given.get("port", ""):  # Kubernetes sets this for a Service named callwright
        del given["port"]
    return given


def _read_config(path: Path) -> dict[str, Any]:
    try:
        top = _normalized(tomllib.loads(read_text(path)), path.parent)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from error
    if isinstance(models := top.get("models"), dict):
        for name, entry in models.items():
            if isinstance(entry, dict):
                models[name] = _normalized(entry, path.parent)
    return top


def _normalized(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Keys may be spelled as the flags are, and paths start at the file's own folder."""
    table = {key.lower().replace("-", "_"): value for key, value in table.items()}
    for key in ("template", "format"):
        if isinstance(table.get(key), str) and (folder / table[key]).exists():
            table[key] = str(folder / table[key])
    return table
