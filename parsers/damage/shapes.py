"""The shapes in which a format's calls are accepted. The rules are the same for every format."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from parsers.format import Code, Envelope, Format, Json, Literal, Span, Syntax, Tags, respell
from parsers.pattern import HOLE, MARKER, leading_markers, pieces, trigger

_ID_AFTER_NAME = re.compile(r"(?<=\{name\})[^{]*\{(id|index)\}")
_COULD_BE_PROSE = re.compile(r"\s*(```(json)?\s*)?(\[\s*)?(\{|<?$|<\{|functions\.)")
_FENCES = tuple(
    Span(f"{fence}{language}\n", f"\n{fence}")
    for fence in ("```", "~~~")
    for language in ("json", "")
)
_CALL_WORD = re.compile("tool|call|function|action|invoke", re.IGNORECASE)

# Models of every family have seen these in their training.
_COMMON = (
    Format(call=Span("<tool_call>", "</tool_call>")),
    Format(section=Span("[TOOL_CALLS][", "]"), separator=","),
)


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
    repair: str = field(default="", compare=False)  # how it differs from a well-formed call

    @cached_property
    def trigger(self) -> str:
        """The text by which it is spotted."""
        head = self.heads[0]
        if isinstance(self.arguments, Envelope):
            head += "{"
        return trigger(self.section.open) or trigger(head)

    @cached_property
    def opener(self) -> str:
        """The markers that can only mean that a call begins; "" if it has none."""
        pattern = self.section.open or self.heads[0]
        whole = leading_markers(pattern)
        if whole and isinstance(self.arguments, Tags) and self.arguments.open.startswith(whole):
            return _first_word(pattern)  # arguments begin with that marker too
        first = MARKER.match(whole)
        if first and _CALL_WORD.search(first.group()):
            return first.group()
        return whole


def call_trigger(fmt: Format) -> str:
    """The text that begins each call and none of its arguments; "" if there is none."""
    head = fmt.call.open
    is_shared = isinstance(fmt.arguments, Tags) and fmt.arguments.open.startswith(trigger(head))
    return _first_word(head) if is_shared else trigger(head)


def _first_word(pattern: str) -> str:
    return HOLE.split(pattern)[0].strip().partition(" ")[0]


@lru_cache(maxsize=256)
def shapes(fmt: Format) -> tuple[Shape, ...]:
    """Every accepted shape, in the order in which they are tried."""
    variants = (fmt, *fmt.variants)
    found = [_exact(variant) for variant in variants]
    marked = [shape for shape in found if not shape.bare]
    for loosen in (_loosened, _json_inside, _without_opener):
        found += [looser for shape in marked for looser in loosen(shape)]
    found += [shape for variant in variants for shape in _without_markers(variant)]
    found += common_shapes(fmt)
    found.sort(key=lambda shape: isinstance(shape.arguments, Code))  # anything reads as code
    return tuple(dict.fromkeys(found))


def common_shapes(fmt: Format) -> Iterator[Shape]:
    """Hermes-style JSON, which is a call in every format if it names an offered tool."""
    syntax = fmt.arguments if isinstance(fmt.arguments, Envelope) else Envelope()
    for common in _COMMON:
        exact = replace(_exact(common), arguments=syntax)
        for shape in (exact, *_loosened(exact)):
            yield replace(shape, trusted=False, repair="another format's markers")
    for fence in (Span(), *_FENCES):
        for section in (fence, Span(fence.open + "[", "]" + fence.close)):
            yield _as_bare(Shape(section, ("",), "", ",", syntax), "JSON with no markers")


def _exact(fmt: Format) -> Shape:
    section = fmt.section or Span()
    heads = dict.fromkeys((fmt.call.open, _ID_AFTER_NAME.sub("", fmt.call.open)))
    shape = Shape(section, tuple(heads), fmt.call.close, fmt.separator, fmt.arguments)
    if _COULD_BE_PROSE.match(section.open + fmt.call.open):
        return _as_bare(shape, "")
    return shape


def _as_bare(shape: Shape, repair: str) -> Shape:
    return replace(shape, trusted=False, bare=True, repair=repair)


def _loosened(exact: Shape) -> Iterator[Shape]:
    """With a wrapper more or less."""
    section, head = exact.section, exact.heads[0]
    if isinstance(exact.arguments, Envelope):
        yield from _rewrapped_json(exact)
    if section.open and not _COULD_BE_PROSE.match(head):
        yield replace(exact, section=Span("", section.close), repair="a missing section opener")
    if wrapper := MARKER.match(head):
        inner = head[wrapper.end() :].lstrip()
        if inner.startswith("<") and HOLE.search(inner) and not _COULD_BE_PROSE.match(inner):
            yield replace(exact, heads=(inner,), trusted=False, repair="a missing outer opener")


def _rewrapped_json(exact: Shape) -> Iterator[Shape]:
    section, head = exact.section, exact.heads[0]
    if section.open.rstrip().endswith("["):
        opener = section.open.rstrip().removesuffix("[")
        closer = section.close.lstrip().removeprefix("]")
        yield replace(exact, section=Span(opener, closer), repair="a call in place of a list")
    if section.open:
        return
    listed = replace(exact, heads=("",), close="", separator=",")
    around = Span(head + "[", "]" + exact.close)
    yield replace(listed, section=around, repair="a list in place of a call")
    # Qwen 2.5's tool prompt shows a doubled brace, and models copy it.
    yield replace(exact, heads=(head + "{",), repair="a doubled brace")
    for fence in _FENCES:
        fenced = replace(exact, heads=(head + fence.open,), close=fence.close + exact.close)
        yield replace(fenced, repair="a code fence inside the markers")


def _json_inside(exact: Shape) -> Iterator[Shape]:
    """An envelope between the markers of a format that has another syntax."""
    if isinstance(exact.arguments, Envelope | Code) or not exact.opener:
        return
    head = leading_markers(exact.heads[0])
    closers = [piece for piece in pieces(exact.close) if "<" in piece or MARKER.search(piece)]
    inside = Shape(exact.section, (head, ""), "".join(closers), ",", Envelope(), trusted=False)
    if not exact.section.open:
        inside = replace(inside, heads=(head,), separator="")
    for shape in (inside, *_rewrapped_json(inside)):
        yield replace(shape, repair="JSON in place of the format's own syntax")


def _without_opener(exact: Shape) -> Iterator[Shape]:
    """A call whose only opener is missing, as in GLM's `brew<arg_key>`."""
    section, head = exact.section, exact.heads[0]
    if isinstance(exact.arguments, Envelope | Code) or not exact.opener:
        return
    if section.open:
        rest = replace(exact, section=Span(section.open.replace(exact.opener, ""), section.close))
    else:
        rest = replace(exact, heads=(head.replace(exact.opener, "", 1), head))
    if not rest.trigger.startswith("<") and not MARKER.match(rest.trigger):
        yield _as_bare(rest, "a missing opener")


def _without_markers(fmt: Format) -> Iterator[Shape]:
    """Servers may drop every marker. Without them only JSON and Python show where they end."""
    if isinstance(fmt.arguments, Json | Envelope) or fmt.arguments == Literal():
        calls_only = replace(fmt, reasoning=None, variants=())
        plain = respell(calls_only, lambda text: MARKER.sub("", text))
        shape = _exact(plain)
        if shape.bare or shape.trigger != _exact(fmt).trigger:  # or else it is still marked
            yield _as_bare(shape, "missing markers")
