"""The strings to look for in one format's replies, worked out once."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache, lru_cache

from parsers.damage.names import words_of
from parsers.damage.shapes import Shape, foreign_shapes, plain_json, shapes, wrapped_shapes
from parsers.format import Envelope, Format, Literal, Span, Tags
from parsers.pattern import HOLE, MARKER, is_markup, pieces
from parsers.phases import content_markers, reasoning_pairs
from parsers.presets import KNOWN

_STEM = 3  # characters of a wrapper that a variant has to share with a known one
_USUAL_WRAPPERS = ("<function", "<|tool")
_USUAL_RESULT_OPENER = "<tool_response>"  # models of every family have seen it


def _longest_first(strings: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(filter(None, strings)), key=lambda text: (-len(text), text)))


class Grammar:
    def __init__(self, fmt: Format, shapes: tuple[Shape, ...]) -> None:
        self.format = fmt
        self.shapes = shapes
        self.marked = tuple(shape for shape in shapes if not shape.bare)
        self.bare = tuple(shape for shape in shapes if shape.bare)
        self.wrapped = wrapped_shapes(shapes)
        self.initials = frozenset(shape.trigger[:1] for shape in shapes)
        # The text by which a marked call is spotted, and the patterns that show it beyond doubt.
        self.triggers = _longest_first(shape.trigger for shape in self.marked)
        self.openings = _longest_first(
            shape.opener or shape.section.open + shape.heads[0] for shape in self.marked
        )
        self.closers = _closers(fmt) if shapes else ()
        self.value = _around_values(fmt)
        # The words that the markup before a call's arguments is made of.
        heads = ((each.section or Span()).open + each.call.open for each in (fmt, *fmt.variants))
        self.header_words = words_of(" ".join(heads))
        # How a variant of the tag around the calls may begin.
        tags = [text for text in self.triggers if text.startswith("<")]
        self.wrapper_stems = [tag[:_STEM] for tag in (*tags, *_USUAL_WRAPPERS) if tags]
        # Noise that can open a call is dropped only once no call has followed it.
        self.idle_openers = tuple(text for text in fmt.noise if text in self.triggers)
        self.noise = _longest_first(set(fmt.noise) - set(self.idle_openers))

        self.headers = (*fmt.turn_headers, *(h.replace("\n", "\r\n") for h in fmt.turn_headers))
        self.stops = _longest_first((*fmt.stops, *self.headers))
        self.result_openers = _longest_first((*fmt.result_openers, _USUAL_RESULT_OPENER))
        self.content = content_markers(fmt)
        self.thoughts = _thoughts(fmt, others=" ".join((*self.openings, *self.content)))


def _closers(own: Format) -> tuple[str, ...]:
    """The markers that close an argument, a call or a section, whole and in pieces."""
    found: list[str] = []
    for fmt in (own, *own.variants):
        closers, opener = [fmt.call.close, (fmt.section or Span()).close], ""
        if isinstance(fmt.arguments, Tags):
            closers, opener = [*closers, fmt.arguments.close], fmt.arguments.open
        found += closers
        found += [piece for closer in closers for piece in pieces(closer, opener)]
    usable = (text.strip() for text in found if not HOLE.search(text))
    return _longest_first(text for text in usable if text[:1] == "<" or MARKER.match(text))


def _around_values(fmt: Format) -> Span | None:
    """The markers that enclose a raw value, in which a whole call can stand unescaped."""
    match fmt.arguments:
        case Tags(opener, close) if HOLE.split(opener)[0] not in fmt.call.open:
            return Span(HOLE.split(opener)[0].strip(), HOLE.split(close)[0].strip())
        case Literal(quote=quote) if is_markup(quote):
            return Span(quote, quote)
    return None


def _thoughts(fmt: Format, others: str) -> tuple[Span, ...]:
    """Each pair of reasoning markers, and then each with only its opener's first marker."""
    pairs = [Span(pair.open.strip(), pair.close.strip()) for pair in reasoning_pairs(fmt)]
    halves = [
        Span(first.group(), pair.close)
        for pair in pairs
        if (first := MARKER.match(pair.open)) and first.group() not in others
    ]
    return tuple(dict.fromkeys((*pairs, *halves)))


@lru_cache(maxsize=256)
def grammar_of(fmt: Format, *, reads_calls: bool) -> Grammar:
    return Grammar(fmt, shapes(fmt) if reads_calls else ())


@lru_cache(maxsize=256)
def message_grammar(fmt: Format, *, reads_calls: bool) -> Grammar:
    """For the body of an answer, in a format whose own calls are messages of their own."""
    body = replace(fmt, call=Span(), arguments=Envelope(), section=None, variants=())
    body = replace(body, reasoning=None, content=None, channels=None, after_text=False)
    return Grammar(body, tuple(plain_json(body)) if reads_calls else ())


@cache
def foreign_grammar() -> Grammar:
    return Grammar(Format(variants=KNOWN), foreign_shapes())
