"""What a server can do with one model. Behaviour depends on this, and never on a server's name."""

from dataclasses import dataclass

from proxy.conversation import MediaKind


@dataclass(frozen=True)
class Abilities:
    constraints: bool = False  # it takes a JSON schema for the whole output
    logprobs: bool = False
    counts_cached: bool = False  # its usage always says how many tokens came from the cache
    max_stops: int | None = None  # the most stop strings that it takes
    media: frozenset[MediaKind] = frozenset()
    # What stands in the prompt for each piece of media, with `{index}` counted from 0.
    # Empty where the server wants the template's own placeholder.
    media_marker: str = ""
    reserved: tuple[str, ...] = ()  # spellings that the server acts on, so a client's are broken
    own_chat: bool = False  # it serves every dialect itself, so a request can be relayed whole
    own_tools: bool = False  # and reads the model's calls there
    personal: bool = False  # it usually serves one user, so its idle time costs nobody anything
    keeps_prompts: bool = False  # another conversation's request leaves this one's prompt cached
    # Options under which the model cannot end its turn before it has written something.
    no_empty_reply: tuple[tuple[str, str | int], ...] = ()
