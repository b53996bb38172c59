"""`callwright chat`: a terminal chat through the same pipeline as the routes."""

import asyncio
import json
import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from parsers import Fragment, Reasoning, Text
from proxy.commands.discovery import resolve_backend
from proxy.commands.in_process import InProcessTurn, find_target
from proxy.commands.terminal import show
from proxy.conversation import Conversation, Message, Tool
from proxy.dialects.chat.request import read_tool
from proxy.errors import CallwrightError, ConfigError, RequestError
from proxy.events import TurnEvent
from proxy.models.registry import Registry
from proxy.observe.logs import configure_logging
from proxy.pipeline import Pipeline
from proxy.prompt.builder import shared_size
from proxy.settings import Settings, read_text

with suppress(ImportError):  # line editing and history, where the platform has them
    import readline  # noqa: F401


def load_tools(path: Path) -> tuple[Tool, ...]:
    try:
        entries = json.loads(read_text(path))
        if isinstance(entries, dict):  # a whole request, or a single tool
            entries = entries.get("tools", [entries])
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise ValueError("it should be a list of objects")
        return tuple(_tool(entry, number) for number, entry in enumerate(entries, 1))
    except (ValueError, RequestError) as error:
        raise ConfigError(f"{path} is no list of tools: {error}") from error


def _tool(entry: dict[str, Any], number: int) -> Tool:
    if "function" not in entry:
        entry = {"function": entry}
    return read_tool(entry, f"tool {number}")


class _Printer:
    """Shows a reply as it comes, with a new line where its kind of text changes."""

    def __init__(self, turn: InProcessTurn) -> None:
        self._turn = turn
        self._open: type | None = None  # the kind of text on the current line

    def __call__(self, event: TurnEvent) -> None:
        if self._open not in (None, type(event)):
            show()
            self._open = None
        if isinstance(event, Reasoning):
            show(event.text, style="dim", end="")
            self._open = Reasoning
        elif isinstance(event, Text):
            show(event.text, end="")
            self._open = Text
        elif isinstance(event, Fragment):
            show(f"call: {self._turn.message.calls[-1].name} {event.text}", style="bold")


class TerminalChat:
    def __init__(self, settings: Settings, tools: tuple[Tool, ...], show_prompt: bool) -> None:
        self.registry = Registry(settings)
        self.messages: list[Message] = []
        self._pipeline = Pipeline(self.registry)
        self._tools = tools
        self._show_prompt = show_prompt
        self._seen = ""  # the previous prompt, and the reply to it

    async def reply(self) -> None:
        """Cancelled by Ctrl-C. What the model had said by then stays in the conversation."""
        await find_target(self.registry)
        conversation = Conversation(tuple(self.messages), "", self._tools)
        turn = InProcessTurn(self._pipeline, conversation)
        if self._show_prompt:
            prompt = (await self._pipeline.prompt(conversation)).text
            show(prompt[shared_size(self._seen, prompt) :], style="dim")
        try:
            await turn.run(_Printer(turn))
        finally:
            self._remember(turn)
        if turn.done and turn.done.reason == "length":
            show("[cut short: the context is full, or the model was looping]", style="dim")

    def _remember(self, turn: InProcessTurn) -> None:
        trace, message = turn.trace, turn.message
        self._seen = trace.prompt
        if trace.steps:
            self._seen = trace.steps[-1].prompt + str(trace.steps[-1].output)
        if turn.done:
            self.messages.append(message)
        elif message.text:
            self.messages.append(replace(message, calls=()))


def run(settings: Settings, *, system: str | None, tools: str | None, show_prompt: bool) -> int:
    configure_logging(as_json=False, level=logging.WARNING)
    offered = load_tools(Path(tools).expanduser()) if tools else ()
    chat = TerminalChat(resolve_backend(settings, needs_model=True), offered, show_prompt)
    if system:
        chat.messages.append(Message("system", (system,)))
    with asyncio.Runner() as runner:
        try:
            target = runner.run(find_target(chat.registry))
            about = f"{target.model} on {target.backend.kind}, format {target.profile.format.name}"
            show(f"{about}. Ctrl-C ends a reply, Ctrl-D the chat.", style="dim")
            while True:
                _round(chat, runner)
        except EOFError:
            show()
        finally:
            runner.run(chat.registry.close())
    return 0


def _round(chat: TerminalChat, runner: asyncio.Runner) -> None:
    """The user's turn, and the model's until it has no more calls."""
    before = len(chat.messages)
    try:
        if not (line := input("you> ")).strip():
            return
        chat.messages.append(Message("user", (line,)))
        runner.run(chat.reply())
        while calls := chat.messages[-1].calls:
            for call in calls:
                show(f"result of {call.name}", end="")
                chat.messages.append(Message("tool", (input("> "),), call_id=call.id))
            runner.run(chat.reply())
    except KeyboardInterrupt:
        show("\n[interrupted]", style="dim")
    except CallwrightError as error:
        del chat.messages[before:]
        show(f"\nerror: {error.message}")
