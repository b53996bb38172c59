"""What a turn is given, and what it gives back."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from proxy.conversation import Conversation, Message
from proxy.events import Done
from proxy.prompt.builder import Prompt
from proxy.registry import Target
from proxy.settings import Settings


@dataclass(frozen=True)
class Job:
    target: Target
    conversation: Conversation
    prompt: Prompt
    settings: Settings
    # Makes the prompt for a changed conversation, the way that `prompt` was made.
    render: Callable[[Conversation], Awaitable[Prompt]]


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
