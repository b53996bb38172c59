"""Formats by name, and format files: a `Format`'s fields as JSON or TOML, with a version."""

import json
import tomllib
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from parsers import PRESETS, Format
from proxy.errors import ConfigError
from proxy.settings import explain, read_text

VERSION = 1


def load_format(name_or_path: str) -> Format:
    if preset := PRESETS.get(name_or_path.lower()):
        return preset
    path = Path(name_or_path).expanduser()
    if not path.is_file():
        raise ConfigError(f"{name_or_path} is no format file, and no preset: {', '.join(PRESETS)}")
    try:
        text = read_text(path)
        if not text.strip():  # which is valid TOML
            raise ValueError("it is empty")
        fields = tomllib.loads(text) if path.suffix.lower() == ".toml" else json.loads(text)
        if not isinstance(fields, dict) or fields.pop("version", VERSION) != VERSION:
            raise ValueError(f"it should be an object with version {VERSION}")
        adapter = TypeAdapter(list[Format], config=ConfigDict(extra="forbid"))
        return adapter.validate_python([fields])[0]
    except ValidationError as error:
        raise ConfigError(f"format file {path}: {_explained(error)}") from error
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"format file {path}: {error}") from error


def _explained(error: ValidationError) -> str:
    """pydantic tries each syntax. Only its complaints about the one that was named are of use."""
    problems = error.errors()
    others = [problem["loc"][:-1] for problem in problems if problem["loc"][-1] == "syntax"]
    relevant = [
        {**problem, "loc": problem["loc"][1:]}
        for problem in problems
        if not any(problem["loc"][: len(other)] == other for other in others)
    ]
    return explain(relevant) or "arguments.syntax should be envelope, json, tags, literal or code"


def dump_format(fmt: Format) -> dict[str, Any]:
    return {"version": VERSION, **_changed(fmt)}


def _changed(fmt: Format) -> dict[str, Any]:
    """The fields that differ from their defaults."""
    defaults = asdict(Format())
    fields = asdict(fmt) | {"variants": tuple(map(_changed, fmt.variants))}
    return {
        key: value for key, value in fields.items() if key == "arguments" or value != defaults[key]
    }
