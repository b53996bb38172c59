"""`callwright chat`: a terminal chat through the same pipeline as the routes."""

import asyncio
import json
import logging
import os.path
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from parsers import Fragment, Reasoning, Text
from proxy.api.chat import read_tool
from proxy.api.observe import configure_logging
from proxy.commands.local import Exchange, find_target
from proxy.commands.terminal import show
from proxy.conversation import Conversation, Message, Tool
from proxy.errors import CallwrightError, ConfigError, RequestError
from proxy.events import TurnEvent
from proxy.pipeline import Pipeline
from proxy.registry import Registry
from proxy.settings import Settings, read_text

with suppress(ImportError):  # line editing and history, where the platform has them
    import readline  # noqa: F401


def load_tools(path: Path) -> tuple[Tool, ...]:
    try:
        entries = json.loads(read_text(path))
        entries = entries.get("tools", [entries]) if isinstance(entries, dict) else entries
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise ValueError("it should be a list of objects")
        return tuple(
            read_tool(entry if "function" in entry else {"function": entry}, f"tool {at + 1}")
            for at, entry in enumerate(entries)
        )
    except (ValueError, RequestError) as error:
        raise ConfigError(f"{path} is no list of tools: {error}") from error


class Chat:
    def __init__(self, settings: Settings, tools: tuple[Tool, ...], show_prompt: bool) -> None:
        self.registry = Registry(settings)
        self.messages: list[Message] = []
        self._pipeline = Pipeline(self.registry)
        self._tools = tools
        self._show_prompt = show_prompt
        self._seen = ""  # the previous prompt, and the reply to it

    async def reply(self) -> None:
        """Cancelled by Ctrl-C. What the model had said by then stays in the conversation."""
        target = await find_target(self.registry)
        conversation = Conversation(tuple(self.messages), target.model, self._tools)
        exchange = Exchange(self._pipeline, conversation)
        if self._show_prompt:
            prompt = (await self._pipeline.prompt(conversation)).text
            show(prompt[len(os.path.commonprefix([self._seen, prompt])) :], style="dim")
        try:
            await self._stream(exchange)
        finally:
            trace, message = exchange.trace, exchange.message
            last = trace.steps[-1:]
            self._seen = trace.prompt + "".join(step.added + str(step.output) for step in last)
            if exchange.done or message.text:
                self.messages.append(message if exchange.done else replace(message, calls=()))
        if exchange.done and exchange.done.reason == "length":
            show("[cut short: the context is full, or the model was looping]", style="dim")

    @staticmethod
    async def _stream(exchange: Exchange) -> None:
        last: type | None = None

        def watch(event: TurnEvent) -> None:
            nonlocal last
            if last and last is not type(event):
                show()
            last = type(event) if isinstance(event, Text | Reasoning) else None
            if isinstance(event, Text | Reasoning):
                show(event.text, style="dim" if last is Reasoning else "", end="")
            elif isinstance(event, Fragment):
                show(f"call: {exchange.message.calls[-1].name} {event.text}", style="bold")

        await exchange.run(watch)


def run(settings: Settings, *, system: str | None, tools: str | None, show_prompt: bool) -> int:
    configure_logging(as_json=False, level=logging.WARNING)
    chat = Chat(settings, load_tools(Path(tools).expanduser()) if tools else (), show_prompt)
    chat.messages += [Message("system", (system,))] if system else []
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


def _round(chat: Chat, runner: asyncio.Runner) -> None:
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
