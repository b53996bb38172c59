"""Claude Code takes all of its settings from variables."""

from proxy.commands.launch.connection import Connection, Setup

# Side requests and subagents ask for a model by its class.
_MODEL_VARIABLES = (
    "ANTHROPIC_MODEL",
    "ANTHROPIC_DEFAULT_FABLE_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
    "ANTHROPIC_DEFAULT_HAIKU_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
)
_OTHER_PROVIDERS = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_SMALL_FAST_MODEL",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_VERTEX",
)


def setup(connection: Connection) -> Setup:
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
    return Setup(variables, unset=_OTHER_PROVIDERS)
