"""What is known about a model, and about what its server can do with it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from proxy.conversation import MediaKind


@dataclass(frozen=True)
class ServerDefaults:
    """What the flags of a server make its own chat route do. They hold through callwright."""

    variables: Mapping[str, Any] = field(default_factory=dict)  # of the template
    dates: Mapping[str, str] = field(default_factory=dict)  # variables for today, with layouts
    renders_alike: bool = True  # under them, our prompts are the server's
    continues_final_message: bool = False  # a last assistant message is a prefill
    limits_reasoning: bool = False  # it has a budget, whose size it does not tell
    budget_message: str = ""  # what it writes into the reasoning when that budget is spent
    reasoning_format: str = ""  # by llama-server's names, such as "none"; empty if not known


@dataclass(frozen=True)
class ReasoningTags:
    """What a server needs to know to hold reasoning to a budget of its own."""

    start: str
    ends: tuple[str, ...]  # it writes the first when the budget is spent
    opened: bool = False  # the prompt ends in `start`
    message: str = ""  # it writes this ahead of that end


@dataclass(frozen=True)
class ModelInfo:
    source: str = ""  # where the templates came from, for people to read
    templates: Mapping[str, str] = field(default_factory=dict)  # "default", "tool_use"...
    bos: str = ""
    eos: str = ""
    bos_id: int | None = None
    eos_id: int | None = None
    adds_bos: bool | None = None  # whether the tokenizer puts BOS before a prompt by itself
    special_tokens: Mapping[str, str] = field(default_factory=dict)  # `pad_token` and its like
    control_tokens: frozenset[str] = frozenset()
    added_tokens: frozenset[str] = frozenset()  # whole tokens that are no control tokens
    vocabulary_size: int | None = None
    architecture: str = ""
    name: str = ""
    family: str = ""  # the built-in family whose template this is
    parameters: int | None = None  # the model's size
    context: int | None = None
    server_build: str = ""  # by which clients tell that a seed may now give another reply
    max_context: int | None = None  # a server that takes a size with each request serves no more
    location: str = ""  # a folder or hub id where the server says its tokenizer is
    hub_id: str = ""  # where the model's file says that it came from; only ever suggested
    # What Ollama uses in place of a Jinja template: a Go template, or built-in code by its name.
    go_template: str = ""
    renderer: str = ""
    parser: str = ""
    drops_control_tokens: bool = False
    ignores_generation_config: bool = False  # the server skips the model's own sampling defaults
    # Defaults for this server. None: the user set the option on the server, so we send none.
    sampling: Mapping[str, float | None] = field(default_factory=dict)

    def over(self, other: "ModelInfo") -> "ModelInfo":
        """This, with its gaps filled from `other`."""
        mine = {item.name: getattr(self, item.name) for item in fields(self)}
        known = {name: value for name, value in mine.items() if value not in (None, "", {})}
        known["control_tokens"] = self.control_tokens | other.control_tokens
        known["added_tokens"] = self.added_tokens | other.added_tokens
        known["drops_control_tokens"] = self.drops_control_tokens or other.drops_control_tokens
        known["source"] = self.source if self.templates else other.source
        return replace(other, **known)


@dataclass(frozen=True)
class Abilities:
    """Behaviour depends on these, and never on a server's name."""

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
    grammars: bool = False  # it takes one in llama.cpp's notation
    # Options under which the model cannot end its turn before it has written something.
    no_empty_reply: tuple[tuple[str, str | int], ...] = ()
