"""The agents that can be launched."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from proxy.commands.launch import claude, codex, opencode
from proxy.commands.launch.connection import Connection, Setup


@dataclass(frozen=True)
class Agent:
    title: str
    command: str
    package: str  # on npm
    least_context: int  # below this, its own prompt and its reserves leave too little for work
    setup: Callable[[Connection], Setup]
    # Flags that need the installed program, and a folder that lasts as long as the agent runs.
    local_flags: Callable[[str, Connection, Path], tuple[str, ...]] | None = None


_AGENTS = (
    Agent("Claude Code", "claude", "@anthropic-ai/claude-code", 64_000, claude.setup),
    Agent("Codex", "codex", "@openai/codex", 32_000, codex.setup, codex.catalog_flags),
    Agent("opencode", "opencode", "opencode-ai", 32_000, opencode.setup),
)
AGENTS = {agent.command: agent for agent in _AGENTS}
