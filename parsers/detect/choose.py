"""Chooses a model's format.

The user's choice comes first. Then come the calls that the template renders, read by a preset or
by an inferred format, and then the sample call in its tool prompt and weaker clues. Only a model
with no sign of a format gets `generic`.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from parsers.detect.clues import Clue, Evidence, clues, from_example, stop_distance
from parsers.detect.infer import InferenceError, infer, is_bare
from parsers.detect.prose import named_prose, reasoning_at_other_efforts, shown_reasoning
from parsers.detect.replies import Agreement, RenderedReplies, SampleReply
from parsers.detect.sentinels import AWKWARD, SENTINEL, TOOLS, squash
from parsers.detect.stops import around_answers, with_stops
from parsers.events import Call
from parsers.format import Code, Envelope, Format, Span, literal_text, respell
from parsers.pattern import HOLE
from parsers.phases import lead, reasoning_pairs
from parsers.presets import DETECTED, GENERIC, PRESETS, UNASKED
from parsers.read.parser import parse
from parsers.writer import write_arguments, write_calls, write_opening

DetectionMethod = Literal["given", "preset", "inferred", "fallback"]

_REASONS = {
    Agreement.EXACT: "it reads the template's own calls back",
    Agreement.UNESCAPED: "it reads the template's own calls back",
    Agreement.PARTIAL: "it reads the template's own calls back, but for some awkward ones",
    Agreement.MISWRITTEN: "it reads the template's own calls, whose values the template changes",
}


@dataclass(frozen=True)
class Detection:
    format: Format
    method: DetectionMethod
    reason: str
    generic: bool = False  # the model has no format of its own, and gets our tool prompt
    faithful: bool = True  # the calls that the template renders, if any, are in this format


@dataclass(frozen=True)
class _Candidate:
    format: Format
    method: DetectionMethod
    agreement: Agreement


def detect(renders: RenderedReplies, tool_prompt: str, evidence: Evidence) -> Detection:
    """`tool_prompt` is what the template adds to a prompt for tools; empty if it ignores them."""
    found = _choose(renders, tool_prompt, evidence)
    prompts = evidence.chat + tool_prompt
    fmt = _with_unasked(_with_named_prose(found.format, prompts), prompts)
    if fmt.reasoning and not fmt.more_reasoning:
        more = reasoning_at_other_efforts(renders, fmt.reasoning, evidence.efforts)
        fmt = replace(fmt, more_reasoning=more)
    return replace(found, format=fmt)


def _choose(renders: RenderedReplies, tool_prompt: str, evidence: Evidence) -> Detection:
    if given := evidence.given:
        return Detection(fit(given, renders), "given", "set by --format", given is GENERIC)
    example = from_example(tool_prompt, renders)
    try:
        found = _from_calls(renders)
    except InferenceError as error:
        return _without_calls(renders, tool_prompt, evidence, example, str(error))
    if example and _is_misleading(found, example):
        trouble = "the template renders calls in another way than it asks for them"
        return _without_calls(renders, tool_prompt, evidence, example, trouble)
    faithful = found.agreement is not Agreement.MISWRITTEN
    return Detection(found.format, found.method, _REASONS[found.agreement], faithful=faithful)


def _is_misleading(found: _Candidate, example: Format) -> bool:
    """Whether the model will follow its tool prompt, and not the template's past calls."""
    if found.agreement is Agreement.MISWRITTEN:
        return True
    omits_the_marker = is_bare(found.format) and not is_bare(example)
    return found.method == "inferred" and omits_the_marker


def _from_calls(renders: RenderedReplies) -> _Candidate:
    if not renders.shows_calls:
        raise InferenceError("the template renders no tool calls")
    tried = _try(_likely_presets(renders), "preset", renders)
    trouble = "no format reads the template's own calls back"
    if all(found.agreement < Agreement.UNESCAPED for found in tried):
        try:
            tried += _try(infer(renders), "inferred", renders)
        except ValueError as error:  # also from `Format`, for parts that make none
            trouble = f"{trouble} ({error})"
    best = max(tried, key=lambda found: found.agreement, default=None)
    if best is None:
        raise InferenceError(trouble)
    return best


def _try(
    candidates: Iterable[Format], method: DetectionMethod, renders: RenderedReplies
) -> list[_Candidate]:
    """The candidates that read something back, up to the first that reads everything."""
    tried = []
    for candidate in candidates:
        fmt = fit(candidate, renders)
        agreement = renders.agreement(replace(fmt, variants=()))
        if agreement is not Agreement.NONE:
            tried.append(_Candidate(fmt, method, agreement))
        if agreement is Agreement.EXACT:
            break
    return tried


def _without_calls(
    renders: RenderedReplies, tool_prompt: str, evidence: Evidence, example: Format | None, why: str
) -> Detection:
    clue = next(clues(renders, tool_prompt, evidence), None)
    if example:
        clue = Clue(example, "its tool prompt shows such a call")
    if clue is None:
        return Detection(_fit_to_answers(GENERIC, renders), "fallback", why, generic=True)
    fmt = _fit_to_answers(clue.format, renders)
    method: DetectionMethod = "preset" if clue.format in PRESETS.values() else "inferred"
    return Detection(fmt, method, f"{why}, but {clue.reason}", faithful=not renders.shows_calls)


def _fit_to_answers(fmt: Format, renders: RenderedReplies) -> Format:
    """For a format that was not checked against the template, and may not know its markers."""
    fmt = fit(fmt, renders)
    return replace(fmt, noise=(*fmt.noise, *around_answers(fmt, renders)))


def fit(fmt: Format, renders: RenderedReplies, more_stops: Iterable[str] = ()) -> Format:
    """Complete a format with the template's reasoning markers and stop strings."""
    shown = shown_reasoning(renders)
    own_closer = (fmt.reasoning or Span()).close.strip()
    if shown and shown.close.strip() != own_closer:
        fmt = replace(fmt, reasoning=shown)
    return with_stops(fmt, renders, more_stops)


def _with_named_prose(fmt: Format, prompts: str) -> Format:
    """Add the markers for reasoning and answers that only the prompts tell of."""
    named = named_prose(prompts)
    if fmt.reasoning is None:
        fmt = replace(fmt, reasoning=named.reasoning)
    if named.content is None or named.content.open in literal_text(fmt):
        return fmt
    if fmt.content is None:
        return replace(fmt, content=named.content)
    return replace(fmt, noise=(*fmt.noise, named.content.open, named.content.close))


def _with_unasked(fmt: Format, prompts: str) -> Format:
    markers = [marker for sign in UNASKED if sign in prompts for marker in UNASKED[sign]]
    new = [marker for marker in markers if marker not in literal_text(fmt)]
    return replace(fmt, noise=(*fmt.noise, *new))


def _likely_presets(renders: RenderedReplies) -> list[Format]:
    """Presets that write a call as the template does, closest first.

    Reading alone proves little, because the parser is tolerant.
    """
    thinks = shown_reasoning(renders) is not None

    def distance(fmt: Format) -> tuple[bool, bool, int]:
        start = write_opening(fmt, SENTINEL.name, SENTINEL.id) + write_arguments(fmt, {}, "qza")
        spaced_otherwise = start not in renders.one_call
        thinks_otherwise = (fmt.reasoning is not None) != thinks
        return spaced_otherwise, thinks_otherwise, stop_distance(fmt, renders)

    return sorted((fmt for fmt in DETECTED if _opens_alike(fmt, renders)), key=distance)


def _opens_alike(fmt: Format, renders: RenderedReplies) -> bool:
    prompt, text = renders.as_generated(SampleReply(renders.most_calls))
    text = squash(lead(fmt, prompt) + text)
    for span in (*reasoning_pairs(fmt), fmt.content or Span()):
        text = text.removeprefix(squash(span.open)).removeprefix(squash(span.close))
    opening = write_opening(fmt, SENTINEL.name, SENTINEL.id)
    needed = [fmt.call.close, (fmt.section or Span()).close]
    if isinstance(fmt.arguments, Envelope):
        opening = opening.partition("{")[0] + "{"
        needed += [f'"{fmt.arguments.name_key}":', f'"{fmt.arguments.arguments_key}":']
    has_parts = all(squash(part) in text for part in needed if not HOLE.search(part))
    return has_parts and text.startswith(squash(opening))


def without(fmt: Format, dropped: Collection[str]) -> Format | None:
    """How `fmt` reads on a server that drops the `dropped` tokens; None if it cannot be read."""
    lost = [token for token in dropped if token in literal_text(fmt)]

    def strip(text: str) -> str:
        for token in lost:
            text = text.replace(token, "")
        return text

    if fmt.channels and strip(fmt.channels.body) != fmt.channels.body:
        return None
    remains = []
    for shape in (fmt, *fmt.variants):
        with suppress(ValueError):  # too little is left of this shape
            left = respell(replace(shape, reasoning=None, variants=()), strip)
            # Anything reads as raw code, so that shape goes with its marker.
            if not isinstance(left.arguments, Code) or left == shape:
                remains.append(left)
    if not remains:
        return None
    opening = write_opening(fmt, None)
    after_text = fmt.after_text or strip(opening) != opening
    reader = replace(fmt, variants=(*fmt.variants, *remains), after_text=after_text)
    calls = AWKWARD if fmt.parallel else AWKWARD[:1]
    events = parse(reader, strip(write_calls(fmt, calls)), TOOLS)
    names = [event.name for event in events if isinstance(event, Call)]
    return reader if names == [call.name for call in calls] else None
