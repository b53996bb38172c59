"""What a turn is given, and what it gives back."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from proxy.conversation import Conversation, Message
from proxy.events import Done, Emit
from proxy.models.registry import Target
from proxy.observe.trace import Trace
from proxy.prompt.builder import Prompt
from proxy.settings import Settings


@dataclass(frozen=True)
class Job:
    target: Target
    conversation: Conversation
    prompt: Prompt
    settings: Settings
    # Makes the prompt for a changed conversation, the way that `prompt` was made.
    render: Callable[[Conversation], Awaitable[Prompt]]


# The two halves of a turn, for whoever may have to run it again on a changed conversation.
J = TypeVar("J", bound=Job)
Prepare = Callable[[Conversation, Trace], Awaitable[J]]
Run = Callable[[J, Trace, Emit], Awaitable[None]]


@dataclass(frozen=True)
class Reply:
    """One choice, once it is complete."""

    message: Message  # what the client got
    # What follows the job's prompt in the model's own words, with mended calls in their final form
    # and without the token that ends the turn. None if no undamaged text says what `message` says.
    raw: str | None


@dataclass(frozen=True)
class Result:
    done: Done  # the caller emits it
    replies: tuple[Reply, ...]
