"""What a turn is given, and what it gives back."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from parsers import Format
from proxy.conversation import Conversation, Message, Tool
from proxy.events import Done
from proxy.models.profile import Profile
from proxy.models.registry import Target
from proxy.prompt.builder import Prompt
from proxy.prompt.guard import Guard, Restorer
from proxy.settings import Settings

# The room that reasoning leaves for a call or an answer that the request demands.
_ROOM_SHARE = 1 / 4
_LEAST_ROOM = 256  # tokens, unless that is most of the limit
_LARGEST_ROOM_SHARE = 2 / 3


@dataclass(frozen=True)
class Job:
    target: Target
    conversation: Conversation
    prompt: Prompt
    settings: Settings
    # Makes the prompt for a changed conversation, the way that `prompt` was made.
    render: Callable[[Conversation], Awaitable[Prompt]]


@dataclass(frozen=True)
class FinishedReply:
    """One choice, once it is complete."""

    message: Message  # what the client got
    # What follows the job's prompt in the model's own words, with mended calls in their final form
    # and without the token that ends the turn. None if no undamaged text says what `message` says.
    raw: str | None


@dataclass(frozen=True)
class Result:
    done: Done  # the caller emits it
    replies: tuple[FinishedReply, ...]


@dataclass(frozen=True)
class Turn:
    """All that a plan has to know about its turn."""

    conversation: Conversation
    prompt: Prompt
    profile: Profile
    settings: Settings
    led: bool = False

    @property
    def format(self) -> Format:
        return self.profile.format

    @property
    def constrains(self) -> bool:
        return self.profile.abilities.constraints

    @property
    def forced(self) -> bool:
        return self.conversation.tool_choice == "required"

    @property
    def attempts(self) -> int:
        """How many continuations one fault may cost."""
        return self.settings.mend_attempts if self.settings.mend else 0

    @cached_property
    def tools(self) -> dict[str, Tool]:
        """Those that may be called."""
        return {tool.name: tool for tool in self.conversation.callable_tools}

    @cached_property
    def schemas(self) -> dict[str, Any]:
        """What the parser looks out for, which includes the tools that may not be called."""
        conversation = self.conversation
        offered = {tool.name: tool.parameters for tool in conversation.tools}
        if conversation.tool_choice != "none":
            return offered
        used = (call.name for message in conversation.messages for call in message.calls)
        return {name: {} for name in used} | offered

    def permits(self, name: str) -> bool:
        """An undeclared tool goes to the client, whose error lets the model try again."""
        if name in self.tools:
            return True
        return self.conversation.tool_choice == "auto" and self.conversation.only_tools is None

    @property
    def reasoning_budget(self) -> int | None:
        conversation = self.conversation
        budget, limit = conversation.reasoning_budget, conversation.max_tokens
        is_demanded = self.forced or conversation.response_schema is not None
        if limit is None or not is_demanded:
            return budget
        room = min(max(limit * _ROOM_SHARE, _LEAST_ROOM), limit * _LARGEST_ROOM_SHARE)
        spare = int(limit - room)
        return spare if budget is None else min(budget, spare)

    def restored(self, json_text: str) -> str:
        """The model's JSON with the client's own spelling of any markers that it copied."""
        return Restorer(self.prompt.guarded, in_json=True)(json_text)

    def guarded(self, value: Any) -> Any:
        """A client's value as it may stand in a prompt."""
        return Guard(self.profile.builder.markers).value(value)
