"""The shapes in which a format's calls are accepted. The rules are the same for every format."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import lru_cache
from typing import Any

from parsers.format import Code, Envelope, Format, Json, Literal, Span, Syntax
from parsers.pattern import HOLE, MARKER, trigger

# Templates that strip past reasoning hide its markers, so these are read for every model.
KNOWN_REASONING = (
    Span("<think>", "</think>"),
    Span("[THINK]", "[/THINK]"),
    Span("<seed:think>", "</seed:think>"),
    Span("<mm:think>", "</mm:think>"),
    Span("<|START_THINKING|>", "<|END_THINKING|>"),
    Span("<|inner_prefix|>", "<|inner_suffix|>"),
    Span("<|channel>thought", "<channel|>"),
    Span("◁think▷", "◁/think▷"),
)

_ID_AFTER_NAME = re.compile(r"(?<=\{name\})[^{]*\{(id|index)\}")
_COULD_BE_PROSE = re.compile(r"\s*(```(json)?\s*)?(\[\s*)?(\{|<?$|<\{|functions\.)")
_FENCES = (Span(), Span("```json\n", "\n```"), Span("```\n", "\n```"))


@dataclass(frozen=True)
class Shape:
    """One way to write a run of calls."""

    section: Span
    heads: tuple[str, ...]  # spellings of a call's opener
    close: str
    separator: str
    arguments: Syntax
    trusted: bool = True  # properly marked, so it may name any tool
    bare: bool = False  # has no marker, so it counts only if nothing follows it

    @property
    def trigger(self) -> str:
        brace = "{" if isinstance(self.arguments, Envelope) else ""
        return trigger(self.section.open) or trigger(self.heads[0] + brace)


@lru_cache(maxsize=256)
def shapes(fmt: Format) -> tuple[Shape, ...]:
    """Every accepted shape, in the order in which they are tried."""
    found = [shape for variant in (fmt, *fmt.variants) for shape in _loosened(variant)]
    # Servers may drop every marker. Without them only JSON and Python still show where they end.
    for variant in (fmt, *fmt.variants):
        syntax = variant.arguments
        if isinstance(syntax, Json | Envelope) or syntax == Literal():
            calls_only = replace(variant, reasoning=None, variants=())
            plain = respell(calls_only, lambda text: MARKER.sub("", text))
            found.append(replace(_exact(plain), trusted=False, bare=True))
    syntax = fmt.arguments if isinstance(fmt.arguments, Envelope) else Envelope()
    for fence in _FENCES:
        for section in (fence, Span(fence.open + "[", "]" + fence.close)):
            found.append(Shape(section, ("",), "", ",", syntax, trusted=False, bare=True))
    found.sort(key=lambda shape: isinstance(shape.arguments, Code))  # anything reads as code
    return tuple(dict.fromkeys(found))


def _exact(fmt: Format) -> Shape:
    section = fmt.section or Span()
    heads = dict.fromkeys((fmt.call.open, _ID_AFTER_NAME.sub("", fmt.call.open)))
    bare = bool(_COULD_BE_PROSE.match(section.open + fmt.call.open))
    return Shape(
        section, tuple(heads), fmt.call.close, fmt.separator, fmt.arguments, not bare, bare
    )


def _loosened(fmt: Format) -> Iterator[Shape]:
    exact = _exact(fmt)
    yield exact
    if exact.bare:
        return
    section, head = exact.section, fmt.call.open
    if isinstance(fmt.arguments, Envelope):  # one call in place of a list, and the reverse
        if section.open.rstrip().endswith("["):
            opener = section.open.rstrip().removesuffix("[")
            yield replace(exact, section=Span(opener, section.close.lstrip().removeprefix("]")))
        elif not section.open:
            listed = Span(head + "[", "]" + exact.close)
            yield replace(exact, section=listed, heads=("",), close="", separator=",")
            # Qwen 2.5's tool prompt shows a doubled brace, and models copy it.
            for extra in (Span("{"), *_FENCES[1:]):
                yield replace(exact, heads=(head + extra.open,), close=extra.close + exact.close)
    if section.open and not _COULD_BE_PROSE.match(head):
        yield replace(exact, section=Span("", section.close))
    if wrapper := MARKER.match(head):
        inner = head[wrapper.end() :].lstrip()
        if inner.startswith("<") and HOLE.search(inner) and not _COULD_BE_PROSE.match(inner):
            yield replace(exact, heads=(inner,), trusted=False)


def respell(value: Any, change: Callable[[str], str]) -> Any:
    """A format, or a part of one, with `change` applied to all its literal text."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, tuple):
        return tuple(respell(item, change) for item in value)
    if is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in fields(value) if field.name not in ("name", "syntax")]
        return replace(value, **{name: respell(getattr(value, name), change) for name in names})
    return value


def literal_text(fmt: Format, *, stops: bool = True) -> str:
    """All the format's strings, one to a line."""
    found: list[str] = []

    def collect(text: str) -> str:
        found.append(text)
        return text

    respell(fmt if stops else replace(fmt, stops=()), collect)
    return "\n".join(found)
