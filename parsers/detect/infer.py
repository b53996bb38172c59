"""Works out a format from where a template puts the sentinels of a probe.

The template renders a turn with two made-up calls. Their names, keys and values are sentinels:
words that no template holds. Say that the turn, less what ends every turn, comes out as

    <calls><run qzfirst>{"qza": "Qzone", ...}</run>, <run qzsecond>{"qza": ...}</run></calls>

1. `_syntaxes` finds how the arguments are written, here as JSON, and cuts them out. With
   the names turned into holes and the arguments shown as @, a skeleton is left:

       <calls><run {name}>@</run>, <run {name}>@</run></calls>

2. The text between the two calls, `</run>, <run {name}>`, holds a closer, a separator and an
   opener. The closer is the part that also follows the last call, `</run>`. The opener is the part
   that also precedes the first, `<run {name}>`. The separator is the rest.
3. What remains at the two ends, `<calls>` and `</calls>`, is the section around all calls.
4. A turn with reasoning and one with plain text give the spans around those (`shown_prose`).

Texts are only ever cut between whole markers. A step may have several answers, so `infer` yields
candidates. It is `detect` that has the parser read other calls back, to see which one is right.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, get_args, get_type_hints

from parsers.arguments.loose_json import leading_value
from parsers.damage.shapes import shapes
from parsers.detect.prose import ProseMarkers, shown_prose
from parsers.detect.replies import RenderedReplies, SampleReply
from parsers.detect.sentinels import (
    LISTED,
    SAID,
    SECOND,
    SENTINEL,
    common_prefix,
    common_suffix,
    units,
)
from parsers.format import Channels, Envelope, Format, Json, Literal, Span, Syntax, Tags
from parsers.pattern import MARKER

_INDEX = re.compile(r"(?<![\w.])[0-2](?![\w.])")
# As in <|start|>assistant<|channel|>analysis<|message|>, and in to=functions.{name}.
_CHANNEL_HEADER = re.compile(r"(\w+)".join([f"({MARKER.pattern})"] * 3))
_RECIPIENT = re.compile(r" (\w+=)[\w.]*\{name\}")
_ARGUMENTS = "\ue000"  # stands where the arguments were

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

_Extent = tuple[int, int]
_CutArguments = tuple[Syntax, str]  # a syntax, and the text with the arguments cut out


class InferenceError(ValueError):
    """Why no format could be inferred."""


def infer(renders: RenderedReplies) -> Iterator[Format]:
    text = renders(SampleReply(renders.most_calls)).removesuffix(renders.ending)
    if str(SENTINEL.arguments["qzb"]) not in text:
        raise InferenceError("the template does not show a call's arguments")
    for syntax, skeleton in _syntaxes(text, renders):
        fmt = _frame(skeleton, syntax, renders)
        if fmt.call.open.count('"') % 2:
            raise InferenceError("the template leaves a quote open in its calls")
        yield _with_channels(replace(fmt, after_text=_may_follow_text(fmt, renders)))


def _frame(skeleton: str, syntax: Syntax, renders: RenderedReplies) -> Format:
    """The format around arguments that have been cut out."""
    start = renders.turn_start
    header = skeleton[:start].removeprefix(_users_closer(renders))
    body, first_index = _with_holes(skeleton[start:], syntax)
    before, *between, after = body.split(_ARGUMENTS)
    if between:
        close, separator, opener = _split_between(header + before, between[0], after)
    else:
        close, separator, opener = after, "", before.lstrip()
    # The generation prompt may have written the start of the opener.
    borrowed = max(len(opener) - len(before), 0)
    prose = shown_prose(renders, start - borrowed)
    section_open = (header[len(header) - borrowed :] + before).removesuffix(opener)
    section = Span(_past_empty_blocks(section_open, prose), after[len(close) :].rstrip())
    fmt = Format(
        "inferred",
        Span(_past_empty_blocks(opener, prose), close),
        syntax,
        separator=separator,
        reasoning=prose.reasoning,
        content=prose.content,
        parallel=renders.parallel,
        first_index=first_index,
        noise=prose.noise,
        preamble=prose.preamble,
    )
    if section.open:
        return replace(fmt, section=section)
    if section.close:  # it closes nothing, so it ends the turn
        return replace(fmt, stops=(section.close.strip(),))
    return fmt


def _users_closer(renders: RenderedReplies) -> str:
    """The same marker may close a call, so it must not be taken for a part of the next one."""
    first = MARKER.match(renders.prompt)
    if first and MARKER.match(renders.prompt, first.end()):
        return first.group()
    return ""


def _with_channels(fmt: Format) -> Format:
    """Where the headers of reasoning and answer differ in one word, that word is a channel."""
    if not (fmt.reasoning and fmt.content):
        return fmt
    thought = _CHANNEL_HEADER.fullmatch(fmt.reasoning.open)
    recipient = _RECIPIENT.search(fmt.call.open)
    if not (thought and recipient):
        return fmt
    start, author, channel, name, body = thought.groups()
    if not re.fullmatch(
        re.escape(start + author + channel) + r"\w+" + re.escape(body), fmt.content.open
    ):
        return fmt
    ends = (fmt.reasoning.close.strip(),)
    closers = filter(MARKER.fullmatch, (fmt.content.close.strip(), fmt.call.close.strip()))
    turn_ends = {*fmt.stops, *closers} - {*ends}
    return replace(
        fmt,
        channels=Channels(start, channel, body, ends, recipient[1], author, name),
        content=Span(fmt.content.open),
        stops=tuple(sorted(turn_ends)),
    )


def _with_holes(skeleton: str, syntax: Syntax) -> tuple[str, int]:
    """The skeleton with holes for names, ids and indexes, and the first call's index."""
    for call in (SENTINEL, SECOND):
        skeleton = skeleton.replace(call.name, "{name}").replace(call.id, "{id}")
    index = _INDEX.search(skeleton)
    if index is None or isinstance(syntax, Envelope):
        return skeleton, 0
    return _INDEX.sub("{index}", skeleton), int(index.group())


def _past_empty_blocks(text: str, prose: ProseMarkers) -> str:
    """Templates write the markers of reasoning and text even where a turn has neither."""
    for span in filter(None, (prose.reasoning, prose.content)):
        text = text.lstrip().removeprefix(span.open.strip())
        text = text.lstrip().removeprefix(span.close.strip())
    return text.lstrip()


def _may_follow_text(fmt: Format, renders: RenderedReplies) -> bool:
    """Whether the template writes text before a call that has no marker."""
    said, _, called = renders(SampleReply((SENTINEL,), SAID)).partition(SAID)
    text_first = SENTINEL.name in called and SENTINEL.name not in said
    return text_first and is_bare(fmt)


def is_bare(fmt: Format) -> bool:
    """Whether calls have no marker to tell them from prose."""
    return shapes(fmt)[0].bare


def _syntaxes(text: str, renders: RenderedReplies) -> Iterator[_CutArguments]:
    objects = dict(_objects(text))
    if enveloped := _enveloped(text, objects):
        yield enveloped
    places = [place for place, value in objects.items() if value == SENTINEL.arguments]
    if places:
        yield Json(), _cut(text, places)
        return
    calls = list(_PAIRS.finditer(text))
    if len(calls) != len(renders.most_calls):
        raise InferenceError("the template writes arguments in an order that cannot be followed")
    pairs = _KeyedArguments(text, calls)
    if literal := pairs.as_literal():
        yield literal
        return
    tags, skeleton = pairs.as_tags(renders(SampleReply((LISTED,))))
    for strings in get_args(get_type_hints(Tags)["strings"]):
        yield replace(tags, strings=strings), skeleton


def _objects(text: str) -> Iterator[tuple[_Extent, dict[str, Any]]]:
    for brace in re.finditer(r"\{\s*[\"']", text):
        value, size = leading_value(text[brace.start() :])
        if value:
            yield (brace.start(), brace.start() + size), json.loads(value)


def _enveloped(text: str, objects: dict[_Extent, dict[str, Any]]) -> _CutArguments | None:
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


def _cut(text: str, places: list[_Extent]) -> str:
    for start, end in reversed(places):
        text = text[:start] + _ARGUMENTS + text[end:]
    return text


@dataclass(frozen=True)
class _KeyedArguments:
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

    def as_literal(self) -> _CutArguments | None:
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
        close, separator, opener = _split_between(self._before, after_number, after)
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


def _split_between(before: str, between: str, after: str) -> tuple[str, str, str]:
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
