"""What a turn is given, and what it gives back."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from parsers import Format
from proxy.conversation import Conversation, Message, Tool
from proxy.events import Done
from proxy.models.profile import Profile
from proxy.models.registry import Target
from proxy.prompt.builder import Prompt
from proxy.prompt.guard import Guard, Restorer
from proxy.schema.unfinished import for_a_beginning
from proxy.settings import Settings

_USUAL_RESERVE = 256  # tokens that reasoning leaves for what follows it, where the limit allows
SMALLEST_SHARED_LIMIT = 64  # a part of less would hold no answer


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
    # What is kept from the client, for the plan to send if it takes this reply.
    holds_back: Literal["calls", "everything"] | None = None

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

    @cached_property
    def unfinished_schema(self) -> dict[str, Any]:
        """What the beginning of a formatted answer has to fit."""
        return for_a_beginning(self.conversation.response_schema)

    def permits(self, name: str) -> bool:
        """An undeclared tool goes to the client, whose error lets the model try again."""
        if name in self.tools:
            return True
        return self.conversation.tool_choice == "auto" and self.conversation.only_tools is None

    @property
    def reasoning_budget(self) -> int | None:
        """The client's own, or what its limit on tokens leaves beside a reserve for the answer."""
        return self.budget_within(self.conversation.max_tokens, self.conversation.reasoning_budget)

    def budget_within(self, limit: int | None, budget: int | None = None) -> int | None:
        """`budget`, lowered if need be so that a reserve of `limit` is left."""
        if limit is None or not (reserve := self._reserve(limit)):
            return budget
        spare = int(limit - reserve)
        return spare if budget is None else min(budget, spare)

    def _reserve(self, limit: int) -> float:
        if self.forced or self.conversation.response_schema is not None:  # it has to fit whole
            return min(max(limit / 4, _USUAL_RESERVE), limit * 2 / 3)
        if limit < SMALLEST_SHARED_LIMIT:
            return 0
        return min(max(limit / 10, _USUAL_RESERVE), limit / 2)

    def restored(self, json_text: str) -> str:
        """The model's JSON with the client's own spelling of any markers that it copied."""
        return Restorer(self.prompt.guarded, in_json=True)(json_text)

    def guarded(self, value: Any) -> Any:
        """A client's value as it may stand in a prompt."""
        return Guard(self.profile.builder.markers).value(value)
