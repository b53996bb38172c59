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


def with_stops(fmt: Format, renders: RenderedReplies, more: Iterable[str] = ()) -> Format:
    """Add the markers that end the model's turn or begin another's, most important first."""
    markup = literal_text(fmt, stops=False)
    ends = _turn_ends(renders)
    stops = [_first_stop(text, markup) for text in ends]
    if not any(stops):  # a template of plain words
        stops = [text.strip().partition("\n")[0].strip() for text in ends]
    # The parser has to see its own markers. An empty string is in any markup too.
    stops = [stop for stop in stops if stop not in markup]
    # Only the first ends the turn. The others are a safeguard, not worth cutting a page of XML for.
    stops[1:] = [stop for stop in stops[1:] if not is_ordinary_markup(stop)]
    needed = literal_text(replace(fmt, noise=()), stops=False)
    stops += [stop for stop in more if stop not in needed]
    return replace(fmt, stops=tuple(dict.fromkeys((*fmt.stops, *stops))))


def _turn_ends(renders: RenderedReplies) -> list[str]:
    """The texts that follow a reply: at the end, before a user's turn, and before a result."""
    at_end = renders.plain[1].rstrip()
    before_user = (
        renders(SampleReply(text=SAID, followed=True)).partition(SAID)[2].partition(NEXT)[0]
    )
    ends = [at_end, before_user, before_user.removeprefix(at_end)]
    if renders.shows_calls and not renders.ending.strip():  # no turn has a closer, as in GLM
        with_result = renders(SampleReply((SENTINEL,), followed=True))
        before_result = with_result.removeprefix(renders.one_call.rstrip())
        if SENTINEL.name not in before_result:
            ends.append(before_result.partition(NEXT)[0])
    return ends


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
