"""The shapes in which a format's calls are accepted: the repairs that hold for every format.

A wrapper is optional, an id may be missing, JSON may stand between any format's markers, and a
server may have dropped the markers. Misspelt markup is never guessed at.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from parsers.format import Code, Envelope, Format, Json, Literal, Span, Syntax, Tags, respell
from parsers.pattern import HOLE, MARKER, is_markup, leading_markers, pieces, trigger
from parsers.presets import KNOWN

_ID_AFTER_NAME = re.compile(r"(?<=\{name\})[^{]*\{(id|index)\}")
_COULD_BE_PROSE = re.compile(r"\s*(```(json)?\s*)?(\[\s*)?(\{|<?$|<\{|functions\.)")
CALL_WORD = re.compile("tool|call|function|action|invoke", re.IGNORECASE)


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
        if whole and self._begins_arguments_too(whole):
            return HOLE.split(pattern)[0].strip().partition(" ")[0]
        first = MARKER.match(whole)
        if first and CALL_WORD.search(first.group()):
            return first.group()
        return whole

    @cached_property
    def call_opener(self) -> str:
        """The text that begins each call and none of its arguments; "" if there is none."""
        head = self.heads[0]
        if self._begins_arguments_too(trigger(head)):
            return HOLE.split(head)[0].strip()
        return trigger(head)

    def _begins_arguments_too(self, marker: str) -> bool:
        return isinstance(self.arguments, Tags) and self.arguments.open.startswith(marker)

    def split(self, closer: str) -> tuple[str, ...]:
        """`closer` in the pieces that may each be missing."""
        return pieces(closer, self.arguments.open if isinstance(self.arguments, Tags) else "")


@lru_cache(maxsize=256)
def shapes(fmt: Format) -> tuple[Shape, ...]:
    """Every accepted shape, in the order in which they are tried."""
    variants = (fmt, *fmt.variants)
    found = [_exact(variant) for variant in variants]
    marked = [shape for shape in found if not shape.bare]
    for loosen in (_without_wrapper, _json_inside, _without_opener):
        found += [looser for shape in marked for looser in loosen(shape)]
    found += [shape for variant in variants for shape in _without_markers(variant)]
    found += plain_json(fmt)
    found.sort(key=lambda shape: isinstance(shape.arguments, Code))  # anything reads as code
    return tuple(dict.fromkeys(found))


def plain_json(fmt: Format) -> Iterator[Shape]:
    """An envelope, or a list of them, with no marker."""
    syntax = fmt.arguments if isinstance(fmt.arguments, Envelope) else Envelope()
    for section in (Span(), Span("[", "]")):
        yield _as_bare(Shape(section, ("",), "", ",", syntax), "JSON with no markers")


def wrapped_shapes(found: Iterable[Shape]) -> tuple[Shape, ...]:
    """Shapes as they count inside a fence or a tag that the format does not have."""
    return _untrusted(found, "a wrapper that the format does not have")


def foreign_shapes() -> tuple[Shape, ...]:
    """The calls of every known format."""
    exact = [_exact(variant) for fmt in KNOWN for variant in (fmt, *fmt.variants)]
    looser = [each for shape in exact for each in _without_wrapper(shape)]
    return _untrusted((*exact, *looser), "another format's markup")


def _untrusted(found: Iterable[Shape], repair: str) -> tuple[Shape, ...]:
    usable = (shape for shape in found if not isinstance(shape.arguments, Code))
    return tuple(dict.fromkeys(replace(shape, trusted=False, repair=repair) for shape in usable))


def _exact(fmt: Format) -> Shape:
    section = fmt.section or Span()
    heads = dict.fromkeys((fmt.call.open, _ID_AFTER_NAME.sub("", fmt.call.open)))
    shape = Shape(section, tuple(heads), fmt.call.close, fmt.separator, fmt.arguments)
    if _COULD_BE_PROSE.match(section.open + fmt.call.open):
        return _as_bare(shape, "")
    return shape


def _as_bare(shape: Shape, repair: str) -> Shape:
    return replace(shape, trusted=False, bare=True, repair=repair)


def _without_wrapper(exact: Shape) -> Iterator[Shape]:
    """Without the brackets of a list, the section's opener or the outer of two openers."""
    section, head = exact.section, exact.heads[0]
    if exact.bare:
        return
    if isinstance(exact.arguments, Envelope) and section.open.rstrip().endswith("["):
        unlisted = Span(section.open.rstrip()[:-1], section.close.lstrip().removeprefix("]"))
        yield replace(exact, section=unlisted, repair="a call in place of a list")
    if section.open and is_markup(head) and not _COULD_BE_PROSE.match(head):
        yield replace(exact, section=Span("", section.close), repair="a missing section opener")
    if wrapper := MARKER.match(head):
        inner = head[wrapper.end() :].lstrip()
        if inner.startswith("<") and HOLE.search(inner) and not _COULD_BE_PROSE.match(inner):
            yield replace(exact, heads=(inner,), trusted=False, repair="a missing outer opener")


def _json_inside(exact: Shape) -> Iterator[Shape]:
    """An envelope between the markers of a format that has another syntax."""
    if isinstance(exact.arguments, Envelope | Code) or not exact.opener:
        return
    head = leading_markers(exact.heads[0])
    closers = [piece for piece in pieces(exact.close) if is_markup(piece)]
    inside = Shape(exact.section, (head, ""), "".join(closers), ",", Envelope(), trusted=False)
    if not exact.section.open:
        inside = replace(inside, heads=(head,), separator="")
    yield replace(inside, repair="JSON in place of the format's own syntax")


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
