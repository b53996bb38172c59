"""Codex takes its settings from `-c` flags, and what a model can do from a catalog."""

import json
import subprocess
from pathlib import Path
from typing import Any

from proxy.commands.launch.connection import KEY_VARIABLE, Connection, Setup

_CATALOG_SECONDS = 10
_SHARE_TO_COMPACT_AT = 0.8  # of the context, so that a summary comes before any message is left out


def setup(connection: Connection) -> Setup:
    config: dict[str, str | int] = {
        "model": connection.model,
        "model_provider": "callwright",
        "model_providers.callwright.name": "callwright",
        "model_providers.callwright.base_url": f"{connection.url}/v1",
        "model_providers.callwright.wire_api": "responses",
        "model_providers.callwright.env_key": KEY_VARIABLE,
        "web_search": "disabled",  # only OpenAI's servers can run it
    }
    if connection.context:
        config["model_context_window"] = connection.context
        config["model_auto_compact_token_limit"] = int(connection.context * _SHARE_TO_COMPACT_AT)
        # After an overflow, Codex takes a long conversation for an empty one, and never compacts
        # it again. So the step is answered without its oldest messages, and Codex compacts next.
        config["model_providers.callwright.query_params.truncation"] = "auto"
    return Setup({KEY_VARIABLE: connection.key}, _flags(config))


def _flags(config: dict[str, str | int]) -> tuple[str, ...]:
    flags: list[str] = []
    for key, value in config.items():
        flags += ["-c", f"{key}={json.dumps(value, ensure_ascii=False)}"]  # also valid as TOML
    return tuple(flags)


def catalog_flags(program: str, connection: Connection, folder: Path) -> tuple[str, ...]:
    """Describe the model to Codex, which gives an unknown one no patch tool and no tool search.

    An entry has to hold Codex's instructions, so ours is a changed copy of one of its own.
    Where this version has none to copy, Codex runs as it does for any unknown model.
    """
    pattern = next(filter(_takes_plain_calls, _bundled_models(program)), None)
    if pattern is None or connection.context is None:
        return ()
    entry = pattern | {
        "slug": connection.model,
        "display_name": connection.model,
        "description": "Served by callwright",
        "context_window": connection.context,
        "max_context_window": connection.context,
        "input_modalities": ["text", "image"] if connection.sees else ["text"],
        "default_reasoning_level": None,  # so that the model's own setting applies
        "support_verbosity": False,
        "additional_speed_tiers": [],
        "service_tiers": [],
        "upgrade": None,
    }
    catalog = folder / "codex-models.json"
    catalog.write_text(json.dumps({"models": [entry]}))
    return _flags({"model_catalog_json": str(catalog)})


def _bundled_models(program: str) -> list[dict[str, Any]]:
    try:
        printed = subprocess.check_output(
            [program, "debug", "models", "--bundled"],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_CATALOG_SECONDS,
        )
        return [dict(entry) for entry in json.loads(printed)["models"]]
    except (OSError, subprocess.SubprocessError, ValueError, KeyError, TypeError):
        return []


def _takes_plain_calls(entry: dict[str, Any]) -> bool:
    """Models with a `tool_mode` write a program in place of each call."""
    return bool(entry.get("supports_search_tool")) and not entry.get("tool_mode")
