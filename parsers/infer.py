"""Works out a format from where a template puts the sentinels of a probe."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import get_args, get_type_hints

from parsers.arguments.values import ValueReader
from parsers.cursor import Cursor, Mismatch, Reader, read_all
from parsers.format import Envelope, Format, Json, Literal, Span, Syntax, Tags
from parsers.pattern import MARKER
from parsers.probe import (
    LISTED,
    SAID,
    SECOND,
    SENTINEL,
    THOUGHT,
    Reply,
    Transcript,
    common_prefix,
    common_suffix,
    units,
)
from parsers.tolerance import KNOWN_REASONING, shapes
from parsers.writer import Invocation

_INDEX = re.compile(r"(?<![\w.])[0-2](?![\w.])")
_OPENERS = {")": "(", "}": "{", "]": "["}
_CLOSING = ">])»⟧⟫"
_ARGUMENTS = "\ue000"  # stands where the arguments were


class InferenceError(ValueError):
    """Why no format could be inferred."""


def infer(transcript: Transcript) -> Iterator[Format]:
    """Formats that may fit the template. A round trip has to tell which of them does."""
    calls = transcript.most_calls
    text = transcript(Reply(calls)).removesuffix(transcript.ending)
    if "7001" not in text:
        raise InferenceError("the template does not show a call's arguments")
    for syntax, skeleton in _syntaxes(text, calls, transcript):
        yield _frame(skeleton, syntax, transcript)


def _syntaxes(
    text: str, calls: tuple[Invocation, ...], transcript: Transcript
) -> Iterator[tuple[Syntax, str]]:
    """Each way to read the arguments, with the text that is left when they are cut out."""
    objects = list(_objects(text))
    for _, _, value in objects:
        keys = {json.dumps(_decoded(item), sort_keys=True): key for key, item in value.items()}
        name = keys.get(json.dumps(SENTINEL.name))
        arguments = keys.get(json.dumps(SENTINEL.arguments, sort_keys=True))
        if name and arguments:
            identity = next((key for key in value if key not in (name, arguments, "type")), "")
            spans = [(a, b) for a, b, other in objects if other.keys() == value.keys()]
            yield Envelope(name, arguments, identity), _cut(text, spans)
            break
    if spans := [(start, end) for start, end, value in objects if value == SENTINEL.arguments]:
        yield Json(), _cut(text, spans)
        return
    yield from _pairs(text, len(calls), transcript)


def _objects(text: str) -> Iterator[tuple[int, int, dict[str, object]]]:
    for brace in re.finditer(r"\{\s*[\"']", text):
        parts: list[str] = []

        def read(cursor: Cursor, parts: list[str] = parts) -> Reader[int]:
            yield from ValueReader(cursor, parts.append).value()
            return cursor.tell()

        try:
            size = read_all(text[brace.start() :], read)
        except Mismatch:
            continue
        yield brace.start(), brace.start() + size, json.loads("".join(parts))


def _decoded(value: object) -> object:
    return json.loads(value) if isinstance(value, str) and value.startswith('{"qza"') else value


def _cut(text: str, spans: list[tuple[int, int]]) -> str:
    for start, end in reversed(spans):
        text = text[:start] + _ARGUMENTS + text[end:]
    return text


def _pairs(text: str, count: int, transcript: Transcript) -> Iterator[tuple[Syntax, str]]:
    """Arguments written key by key: as literals, or between tags."""
    # A closer may repeat its key, so a key opens its pair only where the value comes next.
    pair = "({key})((?:(?!qz[abc]).)*?){value}"
    keyed = [pair.format(key=key, value=value) for key, value in SENTINEL.arguments.items()]
    found = list(re.finditer("(.*?)".join(keyed), text, re.DOTALL))
    if len(found) != count:
        raise InferenceError("the template writes arguments in an order that cannot be followed")
    first = found[0]
    _, text_mid, text_gap, _, number_mid, number_gap, _, _ = first.groups()
    before, after = text[: first.start()], text[first.end() :]
    quote = text_mid.removeprefix(number_mid)
    quoted = bool(quote) and text_mid.startswith(number_mid) and text_gap.startswith(quote)
    closer = after.removeprefix(quote).lstrip()[:1]
    opener = _OPENERS.get(closer)
    if quoted and opener and before.rstrip().endswith(opener):
        spans = [
            (text.rindex(opener, 0, each.start()), text.index(closer, each.end() + len(quote)) + 1)
            for each in found
        ]
        yield Literal(opener, closer, number_mid, number_gap, quote), _cut(text, spans)
        return
    after = after.removeprefix(quote if quoted else "").replace("qzc", "qzb")
    close, separator, lead = _split(before, number_gap, after)
    if not separator.strip():  # whitespace that may also follow the last value
        close, separator = close + separator * after[len(close) :].startswith(separator), ""
    tail = len(common_prefix(close, after)) + len(quote) * quoted
    skeleton = _cut(text, [(each.start() - len(lead), each.end() + tail) for each in found])
    tags = Tags(lead + "{key}" + number_mid, close.replace("qzb", "{key}"), separator)
    if not quoted and text_mid != number_mid:
        tags = _with_type(tags, lead, text_mid, number_mid)
    item = re.search(
        rf"qzd.*{re.escape(lead)}(\w+){re.escape(number_mid)}Qzone",
        transcript(Reply((LISTED,))),
        re.DOTALL,
    )
    for strings in get_args(get_type_hints(Tags)["strings"]):
        yield replace(tags, strings=strings, item=item[1] if item else ""), skeleton


def _with_type(tags: Tags, lead: str, text_mid: str, number_mid: str) -> Tags:
    """Tags whose opener says, in one word, what type the value has."""
    words = [re.findall(r"\w+|.", mid, re.DOTALL) for mid in (text_mid, number_mid)]
    differing = [at for at, pair in enumerate(zip(*words, strict=False)) if pair[0] != pair[1]]
    if len(differing) != 1:
        raise InferenceError("the template marks a value's type in a way that cannot be followed")
    at = differing[0]
    head, tail = "".join(words[0][:at]), "".join(words[0][at + 1 :])
    string_type, number_type = words[0][at], words[1][at]
    return replace(
        tags,
        open=lead + "{key}" + head + "{type}" + tail,
        string_type=string_type,
        other_type="" if number_type in ("number", "integer") else number_type,
    )


def _split(before: str, between: str, after: str) -> tuple[str, str, str]:
    """Cut what stands between two items into the first's closer, a separator and the next's opener.

    A closer also follows the last item, and an opener also precedes the first.
    """
    close_end = len(common_prefix(between, after))
    open_start = len(between) - len(common_suffix(before, between))
    if open_start < close_end:  # both claim some text: part them at a space, or after a bracket
        cuts = [at for at in accumulate(map(len, units(between))) if open_start <= at <= close_end]
        spaces = [at for at in cuts if between[at : at + 1].isspace()]
        brackets = [at for at in cuts if between[at - 1] in _CLOSING]
        close_end = open_start = (spaces or brackets or [close_end])[0]
    close = between[:close_end].rstrip()
    lead = between[open_start:].lstrip()
    return close, between[len(close) : len(between) - len(lead)], lead


def _frame(skeleton: str, syntax: Syntax, transcript: Transcript) -> Format:
    """The format around arguments that have been cut out."""
    start = _turn_start(transcript)
    head, skeleton = skeleton[:start], skeleton[start:]
    indexes = [] if isinstance(syntax, Envelope) else _INDEX.findall(skeleton)
    for call in (SENTINEL, SECOND):
        skeleton = skeleton.replace(call.name, "{name}").replace(call.id, "{id}")
    before, *rest = (_INDEX.sub("{index}", skeleton) if indexes else skeleton).split(_ARGUMENTS)
    if len(rest) == 1:
        close, separator, lead = rest[0], "", before.lstrip()
    else:
        close, separator, lead = _split(head + before, rest[0], rest[1])
    # The generation prompt may have written the start of the opener.
    borrowed = head[len(head) - max(len(lead) - len(before), 0) :]
    reasoning, content, noise = _prose_markup(transcript, start - len(borrowed))
    section_open = (borrowed + before).removesuffix(lead).lstrip()
    for markup in _empty_blocks(reasoning, content):
        section_open = section_open.removeprefix(markup).lstrip()
        lead = lead.removeprefix(markup).lstrip()
    section_close = rest[-1][len(close) :].rstrip()
    fmt = Format(
        "inferred",
        Span(lead, close),
        syntax,
        Span(section_open, section_close) if section_open else None,
        separator,
        reasoning,
        content,
        parallel=transcript.parallel,
        first_index=int(indexes[0]) if indexes else 0,
        noise=noise,
        stops=(section_close.strip(),) if section_close and not section_open else (),
    )
    said, _, called = transcript(Reply((SENTINEL,), SAID)).partition(SAID)
    text_first = SENTINEL.name in called and SENTINEL.name not in said
    return replace(fmt, after_text=text_first and shapes(fmt)[0].bare)


def _turn_start(transcript: Transcript) -> int:
    prompt, header = transcript.prompt, transcript.header
    opens_text = transcript.plain[0][len(header) :].strip()
    return len(prompt if opens_text and header.startswith(prompt) else header)


def _empty_blocks(reasoning: Span | None, content: Span | None) -> list[str]:
    spans = [span for span in (reasoning, content) if span]
    return [text.strip() for span in spans for text in (span.open, span.close)]


def _prose_markup(
    transcript: Transcript, start: int
) -> tuple[Span | None, Span | None, tuple[str, ...]]:
    """The spans around reasoning and around text, and any markup that stands between the two."""
    before, after = transcript.plain
    opener = before[start:].lstrip()
    reasoning, leftover = find_reasoning(transcript, start)
    for markup in _empty_blocks(reasoning, None):
        opener = opener.removeprefix(markup).lstrip()
    leftover = leftover.removesuffix(opener.strip()).strip()
    if not opener:
        opener, leftover = leftover, ""
    content = Span(opener, after.removesuffix(transcript.ending)) if opener else None
    return reasoning, content, (leftover,) if leftover else ()


def find_reasoning(transcript: Transcript, start: int | None = None) -> tuple[Span | None, str]:
    """The markers around reasoning, and what stands between its closer and the answer."""
    start = _turn_start(transcript) if start is None else start
    for reply in (Reply((), SAID, THOUGHT), Reply((SENTINEL,), "", THOUGHT)):
        before, found, after = transcript(reply, thinking=True).partition(THOUGHT)
        glue = after.partition(SAID if reply.text else "qz")[0].strip()
        if found and glue and before.strip():
            shared = len(common_prefix(before, transcript.plain[0]))
            opener = before[min(shared, start) :].lstrip() or _last_marker(before)
            close = _first_marker(glue)
            return Span(opener, close), glue[len(close) :] if reply.text else ""
    tails = [transcript(None, thinking=switch) for switch in (True, False)]
    for pair in KNOWN_REASONING:
        if any(pair.open in tail or pair.close in tail for tail in tails):
            return pair, ""
    # A template that strips past reasoning may still open or close it in its generation prompt.
    for tail in tails:
        tag = re.fullmatch(r"([<\[]+)/?([\w:-]+[>\]]+)", _last_marker(tail).strip())
        if tag and (tag[0] not in transcript.plain[0] or tag[0].count("/")):
            pair = Span(tag[1] + tag[2], f"{tag[1]}/{tag[2]}")
            if not tail.lstrip().startswith(
                pair.close
            ):  # as `[/INST]` does, around the user's text
                return pair, ""
    return None, ""


def _last_marker(text: str) -> str:
    body = text.rstrip()
    last = "".join(units(body)[-1:])
    return (last if MARKER.match(last) else "".join(body.split()[-1:])) + text[len(body) :]


def _first_marker(text: str) -> str:
    first = units(text)[0]
    return first if MARKER.match(first) else text.splitlines()[0]
