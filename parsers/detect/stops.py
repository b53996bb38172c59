"""Finds where a reply has to stop, and which stray markers carry nothing."""

import re
from collections.abc import Iterable
from dataclasses import replace

from parsers.detect.replies import RenderedReplies, SampleReply
from parsers.detect.sentinels import NEXT, SAID, SENTINEL, common_prefix, units
from parsers.format import Format, literal_text
from parsers.pattern import MARKER
from parsers.phases import reasoning_pairs

_XML_TAG = re.compile(r"</?[a-z][a-z0-9_-]*>")
_MAX_NOISE = 64
# Markers, and a role that another marker or a line break ends.
_HEADER = re.compile(rf"(?:{MARKER.pattern})+(?:[\w =\"]+(?:{MARKER.pattern}|\n))?")
_HEADER_START = re.compile(rf"(?:{MARKER.pattern})\w*")
_LAST_MARKER = re.compile(rf"(?:{MARKER.pattern})$")
_ROLES = ("user", "system", "tool", "ipython")


def with_stops(fmt: Format, renders: RenderedReplies, more: Iterable[str] = ()) -> Format:
    """Add the markers that end the model's turn, and those that begin a turn or a result."""
    markup = literal_text(fmt, stops=False)
    at_end = renders.plain[1].rstrip()
    before_user = (
        renders(SampleReply(text=SAID, followed=True)).partition(SAID)[2].partition(NEXT)[0]
    )
    header = before_user.removeprefix(at_end)
    before_result = _before_result(renders)
    ends = [at_end, before_user]
    # In GLM no turn has a closer.
    if not renders.ending.strip() and SENTINEL.name not in before_result:
        ends.append(before_result)
    stops = [_first_stop(text, markup) for text in ends]
    if not any(stops):  # a template of plain words
        stops = [text.strip().partition("\n")[0].strip() for text in (*ends, header)]
    # The parser has to see its own markers. An empty string is in any markup too.
    stops = [stop for stop in stops if stop not in markup]
    # Only the first ends the turn. The others are a safeguard, not worth cutting a page of XML for.
    stops[1:] = [stop for stop in stops[1:] if not is_ordinary_markup(stop)]
    needed = literal_text(replace(fmt, noise=()), stops=False)
    stops += [stop for stop in more if stop not in needed]
    for stop in (*fmt.stops, *stops):
        header = header.rpartition(stop)[2] if MARKER.search(header.rpartition(stop)[2]) else header
    headers = [each for each in _headers(header.lstrip(), markup) if each not in markup]
    # A result's header may name the tool, so after a call the start of any header is enough.
    starts = [found.group() for each in headers if (found := _HEADER_START.match(each))]
    openers = [each for each in (*MARKER.findall(before_result), *starts) if each not in markup]
    return replace(
        fmt,
        stops=_joined(fmt.stops, stops),
        turn_headers=_joined(fmt.turn_headers, headers),
        result_openers=_joined(fmt.result_openers, openers),
    )


def _joined(known: Iterable[str], found: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*known, *found)))


def _before_result(renders: RenderedReplies) -> str:
    """What the template writes between a call and its result."""
    if not renders.shows_calls:
        return ""
    with_result = renders(SampleReply((SENTINEL,), followed=True))
    after_call = with_result[len(common_prefix(with_result, renders.one_call.rstrip())) :]
    return "" if SENTINEL.arguments["qzc"] in after_call else after_call.partition(NEXT)[0]


def _headers(before_user: str, markup: str) -> list[str]:
    """The header of a user's turn, and the same for each role that the format does not write."""
    found = _HEADER.match(before_user) or _LAST_MARKER.search(before_user)
    if not found or is_ordinary_markup(found.group().strip()):
        return []
    header = found.group()
    roles = _ROLES if "assistant" in markup else (*_ROLES, "assistant", "model")
    if not MARKER.fullmatch(header):
        return [header.replace("user", role) for role in roles]
    # Mistral's templates list the tools before the last turn.
    last = MARKER.findall(before_user)[-1]
    return [header, header.replace("user", "system"), last]


def _first_stop(text: str, markup: str) -> str:
    """The first marker of `text` that the parser does not need to see."""
    for unit in units(text):
        markers = MARKER.findall(unit)
        if not MARKER.match(unit):
            continue
        stop = unit if len(markers) > 1 else markers[0]
        if stop not in markup:
            return stop
    return ""


def around_answers(fmt: Format, renders: RenderedReplies) -> tuple[str, ...]:
    """Markers that the model writes around its text, for a format that has no place for them."""
    before, after = renders.plain
    fmt = replace(fmt, turn_headers=(), result_openers=())  # a user's text may have them too
    opening = before[len(common_prefix(before, renders.prompt)) :]
    openers = [marker for marker in MARKER.findall(opening) if marker not in _markup(fmt)]
    needed = literal_text(replace(fmt, reasoning=None))  # one closer may end reasoning and answer
    return (*openers, *(marker for marker in MARKER.findall(after) if marker not in needed))


def stray_tokens(fmt: Format, control_tokens: Iterable[str]) -> tuple[str, ...]:
    """The control tokens to drop from text. Those that an answer may hold as markup stay."""
    known = _markup(fmt)
    stray = [token for token in control_tokens if MARKER.fullmatch(token) and token not in known]
    stray = [token for token in stray if not _XML_TAG.fullmatch(token)]
    unnumbered = [token for token in stray if not re.search(r"\d", token)]  # those are reserves
    return tuple(sorted(unnumbered)[:_MAX_NOISE])


def is_ordinary_markup(token: str) -> bool:
    """Whether a page or a program is likely to hold this spelling, as HTML holds `</s>`."""
    return bool(_XML_TAG.fullmatch(token)) and "_" not in token


def _markup(fmt: Format) -> str:
    return literal_text(fmt) + "".join(pair.open + pair.close for pair in reasoning_pairs(fmt))
