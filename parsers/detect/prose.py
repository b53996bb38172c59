"""Finds the markers around reasoning and around an answer: as shown, or as a prompt names them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from parsers.detect.replies import RenderedReplies, SampleReply
from parsers.detect.sentinels import ASKED, SAID, SENTINEL, THOUGHT, common_prefix, units
from parsers.format import Span
from parsers.pattern import MARKER
from parsers.phases import KNOWN_REASONING

_TAG = re.compile(r"([<\[]+)/?(\w[\w:|-]*[>\]]+)")
_REASONING_WORDS = "think|thinking|thought|reasoning"
_ANSWER_WORDS = "answer|response|solution"
_BEGIN = "(?:begin|start)"
# As in: write your thoughts after 'Thoughts:' and your response after 'Response:'.
_HEADINGS = re.compile(
    rf"""(['"`])(?P<open>[^'"`\n]*(?:{_REASONING_WORDS})[^'"`\n]*:)\1[^\n]{{0,80}}?"""
    rf"""(['"`])(?P<close>[^'"`\n]*(?:{_ANSWER_WORDS})[^'"`\n]*:)\3""",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ProseMarkers:
    reasoning: Span | None = None
    content: Span | None = None
    noise: tuple[str, ...] = ()  # markup that stands between the two
    preamble: str = ""


def shown_prose(renders: RenderedReplies, start: int) -> ProseMarkers:
    """`start` is where the model's own text begins in a turn."""
    before, after = renders.plain
    opener = before[start:].lstrip()
    reasoning, between = _shown_reasoning(renders, start)
    if reasoning:
        opener = opener.removeprefix(reasoning.open.strip()).lstrip()
        opener = opener.removeprefix(reasoning.close.strip()).lstrip()
    between = between.removesuffix(opener.strip()).strip()
    if not opener:
        opener, between = between, ""
    if not opener:
        return ProseMarkers(reasoning)
    content = Span(opener, after.removesuffix(renders.ending))
    noise = (between,) if between else ()
    return ProseMarkers(reasoning, content, noise, _preamble(renders, start, opener, reasoning))


def _preamble(renders: RenderedReplies, start: int, answer: str, reasoning: Span | None) -> str:
    """The header of text that a call follows, where that is neither an answer's nor reasoning's."""
    before, said, _ = renders(SampleReply((SENTINEL,), SAID)).partition(SAID)
    header = before[start:].lstrip()
    is_its_own = header not in (answer, (reasoning or Span()).open)
    has_like_markers = MARKER.findall(header) == MARKER.findall(answer)
    return header if said and is_its_own and has_like_markers else ""


def shown_reasoning(renders: RenderedReplies) -> Span | None:
    return _shown_reasoning(renders, renders.turn_start)[0]


def _shown_reasoning(renders: RenderedReplies, start: int) -> tuple[Span | None, str]:
    """The markers around reasoning, and what stands between its closer and the answer."""
    if found := _around_thought(renders, SampleReply((), SAID, THOUGHT), start):
        return found
    if found := _around_thought(renders, SampleReply((SENTINEL,), "", THOUGHT), start):
        return found[0], ""  # what follows the closer belongs to the call
    return _in_generation_prompt(renders), ""


def _around_thought(
    renders: RenderedReplies, reply: SampleReply, start: int
) -> tuple[Span, str] | None:
    before, thought, after = renders(reply, thinking=True).partition(THOUGHT)
    glue = after.partition(reply.text or "qz")[0].strip()
    if not (thought and glue and before.strip()):
        return None
    if before == renders.plain[0]:  # only a generation prompt can open it, then
        prompt = renders(None, thinking=True)
        opener = prompt[len(before) :].lstrip() if prompt.startswith(before) else ""
    else:
        shared = len(common_prefix(before, renders.plain[0]))
        opener = before[min(shared, start) :].lstrip() or _last_marker(before)
    if not opener:
        return None
    close = _first_marker(glue)
    return Span(opener, close), glue[len(close) :]


def _in_generation_prompt(renders: RenderedReplies) -> Span | None:
    """A template that strips past reasoning may still open or close it for the next reply."""
    tails = [renders(None, thinking=switch) for switch in (True, False)]
    for pair in KNOWN_REASONING:
        if any(pair.open in tail or pair.close in tail for tail in tails):
            return pair
    return next(filter(None, (_tag_at_the_end(renders, tail) for tail in tails)), None)


def reasoning_at_other_efforts(
    renders: RenderedReplies, usual: Span, prompts: Iterable[str]
) -> tuple[Span, ...]:
    """`prompts` are generation prompts, of which some open another tag in the usual one's place."""
    start, opened, _ = renders(None, thinking=True).rpartition(usual.open.strip())
    tails = [prompt.rpartition(ASKED)[2] for prompt in prompts if opened]
    pairs = [_tag_at_the_end(renders, tail) for tail in tails if tail == start + _last_marker(tail)]
    return tuple(
        dict.fromkeys(pair for pair in pairs if pair and pair.close != usual.close.strip())
    )


def _tag_at_the_end(renders: RenderedReplies, tail: str) -> Span | None:
    tag = _TAG.fullmatch(_last_marker(tail).strip())
    if tag is None:
        return None
    pair = Span(tag[1] + tag[2], f"{tag[1]}/{tag[2]}")
    opens_every_turn = tag[0] == pair.open and pair.open in renders.plain[0]
    ends_users_text = tail.lstrip().startswith(pair.close)  # as `[/INST]` does
    return None if opens_every_turn or ends_users_text else pair


def _last_marker(text: str) -> str:
    """The last marker, or else the last word, with the whitespace after it."""
    body = text.rstrip()
    if not body:
        return ""
    last = units(body)[-1]
    if not MARKER.match(last):
        last = body.split()[-1]
    return last + text[len(body) :]


def _first_marker(text: str) -> str:
    first = units(text)[0]
    if MARKER.match(first):
        return first
    return text.splitlines()[0]


def named_prose(prompt: str) -> ProseMarkers:
    """The markers that a prompt asks the model to write."""
    if headings := _HEADINGS.search(prompt):
        return ProseMarkers(Span(headings["open"], headings["close"]))
    reasoning = _named_pair(prompt, _REASONING_WORDS)
    if reasoning is None:  # alone, a `<response>` may as well be around a tool's result
        return ProseMarkers()
    return ProseMarkers(reasoning, _named_pair(prompt, _ANSWER_WORDS))


def _named_pair(prompt: str, words: str) -> Span | None:
    """Such as `<answer>` and `</answer>`, or `<|thought_start|>` and `<|thought_end|>`."""
    markers = list(dict.fromkeys(MARKER.findall(prompt)))
    opening = re.compile(rf"\W+(?:{_BEGIN}_(?:of_)?)?({words})(?:_{_BEGIN})?\W+", re.IGNORECASE)
    for opener in markers:
        named = opening.fullmatch(opener)
        if named is None or "/" in opener:
            continue
        word = named[1]
        closer = re.compile(rf"\W*(?:/{word}|end_(?:of_)?{word}|{word}_end)\W+", re.IGNORECASE)
        if close := next(filter(closer.fullmatch, markers), None):
            return Span(opener, close)
    return None
