"""opencode takes a configuration from a variable, and lays it over the user's own files."""

import json
import os
from typing import Any

from proxy.commands.launch.connection import KEY_VARIABLE, Connection, Setup
from proxy.errors import ConfigError

_VARIABLE = "OPENCODE_CONFIG_CONTENT"


def setup(connection: Connection) -> Setup:
    # It sends images only to a model that declares them.
    inputs = ["text", "image"] if connection.sees else ["text"]
    model: dict[str, Any] = {"modalities": {"input": inputs, "output": ["text"]}}
    if connection.context:
        model["limit"] = {"context": connection.context, "output": connection.output}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{connection.url}/v1", "apiKey": f"{{env:{KEY_VARIABLE}}}"},
        "models": {connection.model: model},
    }
    config = _inherited_config()
    config["provider"] = config.get("provider", {}) | {"callwright": provider}
    config["model"] = config["small_model"] = f"callwright/{connection.model}"
    return Setup({_VARIABLE: json.dumps(config), KEY_VARIABLE: connection.key})


def _inherited_config() -> dict[str, Any]:
    try:
        config = json.loads(os.environ.get(_VARIABLE) or "{}")
    except ValueError as error:
        raise ConfigError(f"{_VARIABLE} is set, but is not plain JSON: {error}") from error
    if not isinstance(config, dict) or not isinstance(config.get("provider", {}), dict):
        raise ConfigError(f"{_VARIABLE} is set, but is not a configuration of opencode")
    return config
