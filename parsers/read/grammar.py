"""The strings to look for in one format's replies, worked out once."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache

from parsers.damage.names import words_of
from parsers.damage.shapes import Shape, foreign_shapes, plain_json, shapes
from parsers.format import Code, Envelope, Format, Span, Tags
from parsers.pattern import HOLE, MARKER, pieces
from parsers.phases import content_markers, reasoning_pairs
from parsers.presets import KNOWN

_STEM = 3  # characters of a wrapper that a variant has to share with a known one
_USUAL_RESULT_OPENER = "<tool_response>"  # models of every family have seen it


def _longest_first(strings: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(filter(None, strings)), key=lambda text: (-len(text), text)))


@dataclass(frozen=True)
class Grammar:
    format: Format
    shapes: tuple[Shape, ...]

    @cached_property
    def marked(self) -> tuple[Shape, ...]:
        return tuple(shape for shape in self.shapes if not shape.bare)

    @cached_property
    def bare(self) -> tuple[Shape, ...]:
        return tuple(shape for shape in self.shapes if shape.bare)

    @cached_property
    def wrapped(self) -> tuple[Shape, ...]:
        """Every shape, as it counts inside a fence or a tag that the format does not have."""
        repair = "a wrapper that the format does not have"
        usable = (shape for shape in self.shapes if not isinstance(shape.arguments, Code))
        return tuple(replace(shape, trusted=False, repair=repair) for shape in usable)

    @cached_property
    def initials(self) -> frozenset[str]:
        return frozenset(shape.trigger[:1] for shape in self.shapes)

    @cached_property
    def result_openers(self) -> tuple[str, ...]:
        return _longest_first((*self.format.result_openers, _USUAL_RESULT_OPENER))

    @cached_property
    def triggers(self) -> tuple[str, ...]:
        """The text by which a marked call is spotted."""
        return _longest_first(shape.trigger for shape in self.marked)

    @cached_property
    def openings(self) -> tuple[str, ...]:
        """Patterns that show beyond doubt that a marked call begins."""
        found = (shape.opener or shape.section.open + shape.heads[0] for shape in self.marked)
        return _longest_first(found)

    @cached_property
    def closers(self) -> tuple[str, ...]:
        """The markers that close an argument, a call or a section, whole and in pieces."""
        found: list[str] = []
        for fmt in (self.format, *self.format.variants) if self.shapes else ():
            closers, opener = [fmt.call.close, (fmt.section or Span()).close], ""
            if isinstance(fmt.arguments, Tags):
                closers, opener = [*closers, fmt.arguments.close], fmt.arguments.open
            found += closers
            found += [piece for closer in closers for piece in pieces(closer, opener)]
        usable = (text.strip() for text in found if not HOLE.search(text))
        return _longest_first(text for text in usable if text[:1] == "<" or MARKER.match(text))

    @cached_property
    def wrapper_stems(self) -> tuple[str, ...]:
        """How a variant of the tag around the calls may begin."""
        tags = [trigger for trigger in self.triggers if trigger.startswith("<")]
        if not tags:
            return ()
        return _longest_first(tag[:_STEM] for tag in (*tags, "<function", "<|tool"))

    @cached_property
    def header_words(self) -> frozenset[str]:
        """The words that the markup before a call's arguments is made of."""
        formats = (self.format, *self.format.variants)
        return words_of(" ".join((fmt.section or Span()).open + fmt.call.open for fmt in formats))

    @cached_property
    def idle_openers(self) -> tuple[str, ...]:
        """Noise that can open a call. It is dropped only once no call has followed it."""
        return tuple(text for text in self.format.noise if text in self.triggers)

    @cached_property
    def noise(self) -> tuple[str, ...]:
        return _longest_first(set(self.format.noise) - set(self.idle_openers))

    @cached_property
    def headers(self) -> tuple[str, ...]:
        headers = self.format.turn_headers
        return (*headers, *(header.replace("\n", "\r\n") for header in headers))

    @cached_property
    def stops(self) -> tuple[str, ...]:
        return _longest_first((*self.format.stops, *self.headers))

    @cached_property
    def content(self) -> tuple[str, ...]:
        """The opener and the closer of an answer, as far as the format has them."""
        return content_markers(self.format)

    @cached_property
    def thoughts(self) -> tuple[Span, ...]:
        """Each pair of reasoning markers, and then each with only its opener's first marker."""
        pairs = [Span(p.open.strip(), p.close.strip()) for p in reasoning_pairs(self.format)]
        others = " ".join((*self.openings, *self.content))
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
