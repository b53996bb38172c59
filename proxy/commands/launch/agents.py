"""The coding agents, and the variables and flags that lead each of them to callwright."""

import json
import os
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from proxy.commands.launch.claude_permissions import permission_flags
from proxy.errors import ConfigError

KEY_VARIABLE = "CALLWRIGHT_AGENT_KEY"  # so that the key is in no file and on no command line

_MOST_OUTPUT = 32_000  # no agent asks for more by itself


@dataclass(frozen=True)
class AgentConnection:
    url: str  # without /v1
    key: str
    model: str
    context: int | None
    sees: bool

    @property
    def output(self) -> int:
        """The longest reply. Agents keep this much free, so it has to shrink with the context."""
        if self.context is None:
            return _MOST_OUTPUT
        return min(self.context // 4, _MOST_OUTPUT)


@dataclass(frozen=True)
class AgentSetup:
    variables: dict[str, str]
    flags: tuple[str, ...] = ()
    unset: tuple[str, ...] = ()  # variables that would lead the agent elsewhere


# Side requests and subagents ask for a model by its class.
_MODEL_VARIABLES = (
    "ANTHROPIC_MODEL",
    "ANTHROPIC_DEFAULT_FABLE_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
    "ANTHROPIC_DEFAULT_HAIKU_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
)
_CLAUDE_CLOUD_VARIABLES = (
    # Other providers, and other ways to one.
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_SMALL_FAST_MODEL",
    "ANTHROPIC_UNIX_SOCKET",
    "CLAUDE_CODE_RUNNER_MODEL_SOCKET",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_GATEWAY",
    "CLAUDE_CODE_USE_GATEWAY_AUTH",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_VERTEX",
    # Telemetry that quotes the conversation.
    "BETA_TRACING_ENDPOINT",
    "OTEL_LOG_ASSISTANT_RESPONSES",
    "OTEL_LOG_RAW_API_BODIES",
    "OTEL_LOG_SYSTEM_PROMPTS",
    "OTEL_LOG_TOOL_CONTENT",
    "OTEL_LOG_TOOL_DETAILS",
    "OTEL_LOG_USER_PROMPTS",
)


def _claude_setup(connection: AgentConnection, arguments: Sequence[str]) -> AgentSetup:
    variables = {
        "ANTHROPIC_BASE_URL": connection.url,
        "ANTHROPIC_AUTH_TOKEN": connection.key,
        # Without this, an address in the user's settings.json would win over ours.
        "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1",
        **dict.fromkeys(_MODEL_VARIABLES, connection.model),
    }
    if connection.context:
        variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(connection.context)
        variables["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(connection.output)
    return AgentSetup(variables, permission_flags(arguments), _CLAUDE_CLOUD_VARIABLES)


_CODEX_CLOUD_VARIABLES = (
    # A remote machine would run the model's commands, and a hosted model would review them.
    "CODEX_EXEC_SERVER_NOISE_AUTH_TOKEN",
    "CODEX_EXEC_SERVER_NOISE_CHATGPT_ACCOUNT_ID",
    "CODEX_EXEC_SERVER_NOISE_ENVIRONMENT_ID",
    "CODEX_EXEC_SERVER_NOISE_REGISTRY_URL",
    "CODEX_EXEC_SERVER_URL",
    "CODEX_GUARDIAN_DECISIONS_API_KEY",
)
_CATALOG_SECONDS = 10
_SHARE_TO_COMPACT_AT = 0.8  # of the context, so that a summary comes before any message is left out


def _codex_setup(connection: AgentConnection, _: Sequence[str]) -> AgentSetup:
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
    return AgentSetup({KEY_VARIABLE: connection.key}, _codex_flags(config), _CODEX_CLOUD_VARIABLES)


def _codex_flags(config: dict[str, str | int]) -> tuple[str, ...]:
    flags: list[str] = []
    for key, value in config.items():
        flags += ["-c", f"{key}={json.dumps(value, ensure_ascii=False)}"]  # also valid as TOML
    return tuple(flags)


def _codex_catalog_flags(
    program: str, connection: AgentConnection, folder: Path
) -> tuple[str, ...]:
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
    return _codex_flags({"model_catalog_json": str(catalog)})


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


_OPENCODE_CONFIG = "OPENCODE_CONFIG_CONTENT"  # it lays this over the user's own files
_OPENCODE_AGENTS = ("build", "plan", "general", "explore", "compaction", "summary", "title")
_OPENCODE_CLOUD_VARIABLES = ("OPENCODE_AUTO_SHARE", "OTEL_EXPORTER_OTLP_ENDPOINT")


def _opencode_setup(connection: AgentConnection, _: Sequence[str]) -> AgentSetup:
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
    name = config["model"] = config["small_model"] = f"callwright/{connection.model}"
    agents = config.setdefault("agent", {})
    for agent in _OPENCODE_AGENTS:
        agents[agent] = agents.get(agent, {}) | {"model": name}
    # The user's files can give further agents a hosted model, and upload every session.
    config["enabled_providers"] = ["callwright"]
    config["share"] = "disabled"
    variables = {_OPENCODE_CONFIG: json.dumps(config), KEY_VARIABLE: connection.key}
    return AgentSetup(variables, unset=_OPENCODE_CLOUD_VARIABLES)


def _inherited_config() -> dict[str, Any]:
    try:
        config = json.loads(os.environ.get(_OPENCODE_CONFIG) or "{}")
    except ValueError as error:
        raise ConfigError(f"{_OPENCODE_CONFIG} is set, but is not plain JSON: {error}") from error
    if not isinstance(config, dict) or not all(
        _holds_tables(config.get(key, {})) for key in ("provider", "agent")
    ):
        raise ConfigError(f"{_OPENCODE_CONFIG} is set, but is not a configuration of opencode")
    return config


def _holds_tables(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(entry, dict) for entry in value.values())


@dataclass(frozen=True)
class Agent:
    title: str
    command: str
    package: str  # on npm
    least_context: int  # below this, its own prompt and its reserves leave too little for work
    setup: Callable[[AgentConnection, Sequence[str]], AgentSetup]  # given the user's arguments
    # Flags that need the installed program, and a folder that lasts as long as the agent runs.
    local_flags: Callable[[str, AgentConnection, Path], tuple[str, ...]] | None = None

    @property
    def usual_context(self) -> int:
        """The least context, rounded up to a power of two."""
        return 1 << (self.least_context - 1).bit_length()


_AGENTS = (
    Agent("Claude Code", "claude", "@anthropic-ai/claude-code", 64_000, _claude_setup),
    Agent("Codex", "codex", "@openai/codex", 32_000, _codex_setup, _codex_catalog_flags),
    Agent("opencode", "opencode", "opencode-ai", 32_000, _opencode_setup),
)
AGENTS = {agent.command: agent for agent in _AGENTS}
