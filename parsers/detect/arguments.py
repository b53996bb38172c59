"""Works out how a template writes a call's arguments, and cuts them out of the text."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, get_args, get_type_hints

from parsers.arguments.values import ValueReader
from parsers.cursor import Cursor, Mismatch, Reader, read_all
from parsers.detect.probe import (
    LISTED,
    SENTINEL,
    Reply,
    Transcript,
    common_prefix,
    common_suffix,
    units,
)
from parsers.format import Envelope, Json, Literal, Syntax, Tags
from parsers.pattern import MARKER

ARGUMENTS = "\ue000"  # stands where the arguments were

_OPENERS = {")": "(", "}": "{", "]": "["}
_CLOSING = ">])»⟧⟫"
_QUOTES = ('"', "'")
# A closer may repeat its key, so a key opens its pair only where the value comes next.
_NO_KEY = "(?:(?!qz[abc]).)*?"
_PAIRS = re.compile(
    f"qza(?P<text_sign>{_NO_KEY})Qzone(?P<after_text>.*?)"
    f"qzb(?P<number_sign>{_NO_KEY})7001(?P<after_number>.*?)"
    f"qzc{_NO_KEY}Qztwo",
    re.DOTALL,
)

Place = tuple[int, int]
Candidate = tuple[Syntax, str]  # a syntax, and the text with the arguments cut out


class InferenceError(ValueError):
    """Why no format could be inferred."""


def syntaxes(text: str, transcript: Transcript) -> Iterator[Candidate]:
    objects = dict(_objects(text))
    if enveloped := _enveloped(text, objects):
        yield enveloped
    places = [place for place, value in objects.items() if value == SENTINEL.arguments]
    if places:
        yield Json(), _cut(text, places)
        return
    calls = list(_PAIRS.finditer(text))
    if len(calls) != len(transcript.most_calls):
        raise InferenceError("the template writes arguments in an order that cannot be followed")
    pairs = _Pairs(text, calls)
    if literal := pairs.as_literal():
        yield literal
        return
    tags, skeleton = pairs.as_tags(transcript(Reply((LISTED,))))
    for strings in get_args(get_type_hints(Tags)["strings"]):
        yield replace(tags, strings=strings), skeleton


def _objects(text: str) -> Iterator[tuple[Place, dict[str, Any]]]:
    for brace in re.finditer(r"\{\s*[\"']", text):
        parts: list[str] = []

        def read(cursor: Cursor, parts: list[str] = parts) -> Reader[int]:
            yield from ValueReader(cursor, parts.append).value()
            return cursor.tell()

        try:
            size = read_all(text[brace.start() :], read)
        except Mismatch:
            continue
        yield (brace.start(), brace.start() + size), json.loads("".join(parts))


def _enveloped(text: str, objects: dict[Place, dict[str, Any]]) -> Candidate | None:
    for value in objects.values():
        names = [key for key, item in value.items() if item == SENTINEL.name]
        arguments = [key for key, item in value.items() if _decoded(item) == SENTINEL.arguments]
        if not (names and arguments):
            continue
        others = (key for key in value if key not in (names[-1], arguments[-1], "type"))
        places = [place for place, other in objects.items() if other.keys() == value.keys()]
        return Envelope(names[-1], arguments[-1], next(others, "")), _cut(text, places)
    return None


def _decoded(value: object) -> object:
    if isinstance(value, str) and value.startswith('{"qza"'):
        return json.loads(value)
    return value


def _cut(text: str, places: list[Place]) -> str:
    for start, end in reversed(places):
        text = text[:start] + ARGUMENTS + text[end:]
    return text


@dataclass(frozen=True)
class _Pairs:
    """Arguments written key by key. A match runs from a call's first key to its last value."""

    text: str
    calls: list[re.Match[str]]

    @property
    def _before(self) -> str:
        return self.text[: self.calls[0].start()]

    @property
    def _after(self) -> str:
        return self.text[self.calls[0].end() :].removeprefix(self._quote)

    @property
    def _quote(self) -> str:
        """What stands on both sides of a string."""
        first = self.calls[0]
        if first["text_sign"] == first["number_sign"]:  # then numbers are quoted too, if any are
            quote = "".join(units(first["text_sign"])[-1:])
            is_quote = quote in _QUOTES or bool(MARKER.fullmatch(quote))
        else:
            quote = first["text_sign"].removeprefix(first["number_sign"])
            is_quote = quote != first["text_sign"] or not first["number_sign"]
        return quote if is_quote and first["after_text"].startswith(quote) else ""

    def as_literal(self) -> Candidate | None:
        quote, first = self._quote, self.calls[0]
        closer = self._after.lstrip()[:1]
        opener = _OPENERS.get(closer, "")
        if not (quote and opener and self._before.rstrip().endswith(opener)):
            return None
        starts = [self.text.rindex(opener, 0, call.start()) for call in self.calls]
        ends = [self.text.index(closer, call.end() + len(quote)) + 1 for call in self.calls]
        assign = first["text_sign"].removesuffix(quote)
        separator = first["after_text"].removeprefix(quote) or ", "  # some templates forget it
        skeleton = _cut(self.text, list(zip(starts, ends, strict=True)))
        return Literal(opener, closer, assign, separator, quote), skeleton

    def as_tags(self, with_list: str) -> tuple[Tags, str]:
        first, quote = self.calls[0], self._quote
        sign, after_number = first["number_sign"], first["after_number"]
        if quote and sign.endswith(quote):  # quotes around every value belong to the tags
            quote = ""
        after = self.text[first.end() :].removeprefix(quote).replace("qzc", "qzb")
        close, separator, opener = split_between(self._before, after_number, after)
        if close.strip() in _QUOTES:
            raise InferenceError("the template writes values between quotes that it never escapes")
        if not separator.strip():
            if after[len(close) :].startswith(separator):  # it also follows the last value
                close += separator
            separator = ""
        tail = len(quote) + len(common_prefix(close, after))
        places = [(call.start() - len(opener), call.end() + tail) for call in self.calls]
        tags = Tags(opener + "{key}" + sign, close.replace("qzb", "{key}"), separator)
        if not quote and first["text_sign"] != sign:
            tags = _with_type(tags, opener, first["text_sign"], sign)
        item = re.search(rf"qzd.*{re.escape(opener)}(\w+){re.escape(sign)}Qzone", with_list, re.S)
        return replace(tags, item=item[1] if item else ""), _cut(self.text, places)


def _with_type(tags: Tags, opener: str, text_sign: str, number_sign: str) -> Tags:
    """Tags whose opener says, in one word, what type the value has."""
    for_text = re.findall(r"\w+|.", text_sign, re.DOTALL)
    for_number = re.findall(r"\w+|.", number_sign, re.DOTALL)
    pairs = enumerate(zip(for_text, for_number, strict=False))
    differing = [at for at, (one, other) in pairs if one != other]
    if len(differing) != 1:
        raise InferenceError("the template marks a value's type in a way that cannot be followed")
    at = differing[0]
    sign = "".join([*for_text[:at], "{type}", *for_text[at + 1 :]])
    has_json_names = for_number[at] in ("number", "integer")
    return replace(
        tags,
        open=opener + "{key}" + sign,
        string_type=for_text[at],
        other_type="" if has_json_names else for_number[at],
    )


def split_between(before: str, between: str, after: str) -> tuple[str, str, str]:
    """Cut what stands between two items into the first's closer, a separator and the next's opener.

    A closer also follows the last item, and an opener also precedes the first.
    """
    close_end = len(common_prefix(between, after))
    open_start = len(between) - len(common_suffix(before, between))
    if open_start < close_end:  # both claim some text: part them at a space, or after a bracket
        cuts = [at for at in accumulate(map(len, units(between))) if open_start <= at <= close_end]
        spaces = [at for at in cuts if between[at : at + 1].isspace()]
        brackets = [at for at in cuts if between[at - 1] in _CLOSING]
        close_end = open_start = next(iter(spaces + brackets), close_end)
    close = between[:close_end].rstrip()
    opener = between[open_start:].lstrip()
    return close, between[len(close) : len(between) - len(opener)], opener
