"""Reads the settings from flags, variables and the TOML file, and words what is wrong with them."""

import logging
import os
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from proxy.errors import ConfigError
from proxy.settings.definitions import NamedModel, Settings

log = logging.getLogger("callwright")

ENV_PREFIX = "CALLWRIGHT_"

_MOST_COMPLAINTS = 5
_NAMES = (*Settings.model_fields, "config")
_LIKENESS_OF_A_TYPO = 0.8
_UNQUOTED_SIZE = re.compile(r"^[^#\n]*= *\d[\d.]* ?[kmg]", re.IGNORECASE | re.MULTILINE)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"cannot read {path}: it is not UTF-8 text") from error


def likely_meant(typed: str, known: Iterable[str]) -> str | None:
    """The name among `known` of which `typed` could be a mistyping."""
    matches = get_close_matches(typed.lower(), list(known), n=1, cutoff=_LIKENESS_OF_A_TYPO)
    return matches[0] if matches else None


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
        problems = error.errors()
        raise ConfigError(f"bad setting{where}: {explain(problems)}{_hint(problems)}") from error


def _hint(problems: Sequence[Mapping[str, Any]]) -> str:
    for problem in problems:
        if problem["type"] != "extra_forbidden":
            continue
        is_top_level = len(problem["loc"]) == 1
        keys = Settings.model_fields if is_top_level else NamedModel.model_fields
        if meant := likely_meant(problem["loc"][-1], keys):
            return f". Did you mean {meant}?"
    return ""


def _read_variables(environ: Mapping[str, str]) -> dict[str, Any]:
    given = {}
    for name in _NAMES:
        if value := environ.get(ENV_PREFIX + name.upper()):
            given[name] = value
    if "://" in given.get("port", ""):  # Kubernetes sets this for a Service named callwright
        del given["port"]
    _warn_of_mistyped_variables(environ)
    return given


def _warn_of_mistyped_variables(environ: Mapping[str, str]) -> None:
    """Only of those close to a setting, since other programs make names with our prefix too."""
    for variable in environ:
        name = variable.removeprefix(ENV_PREFIX)
        if name == variable or name.lower() in _NAMES:
            continue
        if meant := likely_meant(name, _NAMES):
            log.warning("%s is no setting. Did you mean %s?", variable, ENV_PREFIX + meant.upper())


def _read_config(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        top = _normalized(tomllib.loads(text), path.parent)
    except tomllib.TOMLDecodeError as error:
        hint = '. A size needs quotes, as in "32k"' if _UNQUOTED_SIZE.search(text) else ""
        raise ConfigError(f"{path} is not valid TOML: {error}{hint}") from error
    if isinstance(models := top.get("models"), dict):
        for name, entry in models.items():
            if isinstance(entry, dict):
                models[name] = _normalized(entry, path.parent)
    return top


def _normalized(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Keys may be spelled as the flags are, and paths start at the file's own folder."""
    table = {key.lower().replace("-", "_"): value for key, value in table.items()}
    for key in ("template", "format"):
        name = table.get(key)
        if name and isinstance(name, str) and (folder / name).exists():
            table[key] = str(folder / name)
    return table
