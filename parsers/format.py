"""The frozen description of a tool-call format, which drives both the parser and the writer.

Strings are literal text. `{name}`, `{id}`, `{index}`, `{key}` and `{type}` are holes.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import lru_cache
from typing import Any
from typing import Literal as OneOf


@dataclass(frozen=True)
class Span:
    """The text on either side of something."""

    open: str = ""
    close: str = ""


@dataclass(frozen=True)
class Json:
    """A JSON object, after a header that names the tool."""

    syntax: OneOf["json"] = "json"


@dataclass(frozen=True)
class Envelope:
    """One JSON object that holds the tool's name as well as its arguments."""

    name_key: str = "name"
    arguments_key: str = "arguments"
    id_key: str = ""
    syntax: OneOf["envelope"] = "envelope"


@dataclass(frozen=True)
class Tags:
    """Each argument between markers. Whitespace on the value's side of a marker is padding."""

    open: str
    close: str
    separator: str = ""
    strings: OneOf["raw", "json", "xml", "cdata"] = "raw"
    string_type: str = "string"  # what `{type}` says for a string
    other_type: str = ""  # and for any other value; empty for JSON's own type names
    item: str = ""  # where tags nest, the key of a list's items
    syntax: OneOf["tags"] = "tags"


@dataclass(frozen=True)
class Literal:
    """Unquoted keys with literal values, as in a Python call."""

    open: str = "("
    close: str = ")"
    assign: str = "="
    separator: str = ", "
    quote: str = '"'  # anything but ' and " encloses raw text that has no escapes
    syntax: OneOf["literal"] = "literal"


@dataclass(frozen=True)
class Code:
    """Raw source code, which becomes the one argument of an offered code interpreter."""

    tools: tuple[str, ...] = ("python", "ipython", "code_interpreter")
    syntax: OneOf["code"] = "code"


Syntax = Json | Envelope | Tags | Literal | Code


@dataclass(frozen=True)
class Channels:
    """A reply made of messages whose headers give a channel and a recipient in any order."""

    start: str
    channel: str
    body: str
    ends: tuple[str, ...]
    recipient: str = "to="
    author: str = "assistant"
    reasoning: str = "analysis"


@dataclass(frozen=True)
class Format:
    """How one model writes its reasoning, its text and its tool calls."""

    name: str = "custom"
    call: Span = Span()
    arguments: Syntax = Envelope()
    section: Span | None = None  # around all calls, an array's brackets included
    separator: str = ""
    reasoning: Span | None = None
    content: Span | None = None
    channels: Channels | None = None
    parallel: bool = True
    first_index: int = 0
    after_text: bool = False  # a call with no opening marker may follow prose
    noise: tuple[str, ...] = ()  # markup that carries nothing and is dropped from text
    stops: tuple[str, ...] = ()  # each ends the model's turn
    variants: tuple["Format", ...] = ()  # other call shapes that the model writes; only read
    turn_headers: tuple[str, ...] = ()  # each is all that the template writes before a turn
    result_openers: tuple[str, ...] = ()  # markers between a call and its result
    more_reasoning: tuple[Span, ...] = ()  # what a prompt opens at other efforts; only read
    preamble: str = ""  # the header of a message with text before a call, if it has its own

    def __post_init__(self) -> None:
        named = "{name}" in self.call.open
        if not named and not isinstance(self.arguments, Envelope | Code):
            raise ValueError("call.open needs a {name} hole, unless the arguments are an envelope")
        if self.reasoning and _any_blank(self.reasoning.open, self.reasoning.close):
            raise ValueError("reasoning needs both an open and a close")
        match self.arguments:
            case Tags(opener, close) if "{key}" not in opener or _any_blank(close):
                raise ValueError("tags need a {key} hole in arguments.open, and an arguments.close")
            case Literal(_, close, assign, _, quote) if _any_blank(close, assign, quote):
                raise ValueError("a literal needs arguments.close, assign and quote")


def _any_blank(*texts: str) -> bool:
    return not all(map(str.strip, texts))


def respell(value: Any, change: Callable[[str], str]) -> Any:
    """A format, or a part of one, with `change` applied to all its literal text."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, tuple):
        return tuple(respell(item, change) for item in value)
    if is_dataclass(value) and not isinstance(value, type):
        names = [part.name for part in fields(value) if part.name not in ("name", "syntax")]
        return replace(value, **{name: respell(getattr(value, name), change) for name in names})
    return value


@lru_cache(maxsize=64)
def literal_text(fmt: Format, *, stops: bool = True) -> str:
    """All the format's strings, one to a line."""
    found: list[str] = []

    def collect(text: str) -> str:
        found.append(text)
        return text

    respell(fmt if stops else replace(fmt, stops=(), turn_headers=(), result_openers=()), collect)
    return "\n".join(found)
