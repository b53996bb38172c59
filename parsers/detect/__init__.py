"""Chooses a model's format.

The user's choice comes first. Then come the calls that the template renders, read by a preset or
by an inferred format, and then the sample call in its tool prompt and weaker clues. Only a model
with no sign of a format gets `generic`.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum

from parsers.detect.arguments import InferenceError
from parsers.detect.clues import Clue, Evidence, clues, from_example, stop_distance
from parsers.detect.infer import infer, is_bare
from parsers.detect.probe import (
    ASKED,
    AWKWARD,
    NEXT,
    SENTINEL,
    TOOLS,
    Agreement,
    Reply,
    Transcript,
    squash,
)
from parsers.detect.prose import named_prose, shown_reasoning
from parsers.detect.stops import around_answers, with_stops
from parsers.events import Call
from parsers.format import Code, Envelope, Format, Span
from parsers.pattern import HOLE
from parsers.phases import lead, reasoning_pairs
from parsers.presets import DETECTED, GENERIC, PRESETS, UNASKED
from parsers.stream import parse
from parsers.tolerance import literal_text, respell
from parsers.writer import write_arguments, write_calls, write_opening

__all__ = [
    "ASKED",
    "GENERIC",
    "NEXT",
    "TOOLS",
    "Evidence",
    "Reply",
    "Transcript",
    "detect",
    "fit",
    "without",
]

_NO_EVIDENCE = Evidence()
_REASONS = {
    Agreement.EXACT: "it reads the template's own calls back",
    Agreement.UNESCAPED: "it reads the template's own calls back",
    Agreement.PARTIAL: "it reads the template's own calls back, but for some awkward ones",
    Agreement.MISWRITTEN: "it reads the template's own calls, whose values the template changes",
}


class Method(StrEnum):
    GIVEN = "given"
    PRESET = "preset"
    INFERRED = "inferred"
    FALLBACK = "fallback"


@dataclass(frozen=True)
class Detection:
    format: Format
    method: Method
    reason: str
    generic: bool = False  # the model has no format of its own, and gets our tool prompt
    faithful: bool = True  # the calls that the template renders, if any, are in this format


@dataclass(frozen=True)
class _Trial:
    format: Format
    method: Method
    agreement: Agreement


def detect(
    transcript: Transcript, tool_prompt: str, evidence: Evidence = _NO_EVIDENCE
) -> Detection:
    """`tool_prompt` is what the template adds to a prompt for tools; empty if it ignores them."""
    found = _choose(transcript, tool_prompt, evidence)
    prompts = evidence.chat + tool_prompt
    return replace(found, format=_with_unasked(_with_named_prose(found.format, prompts), prompts))


def _choose(transcript: Transcript, tool_prompt: str, evidence: Evidence) -> Detection:
    if given := evidence.given:
        return Detection(fit(given, transcript), Method.GIVEN, "set by --format", given is GENERIC)
    example = from_example(tool_prompt, transcript)
    try:
        trial = _from_calls(transcript)
    except InferenceError as error:
        return _without_calls(transcript, tool_prompt, evidence, example, str(error))
    if example and _is_misleading(trial, example):
        trouble = "the template renders calls in another way than it asks for them"
        return _without_calls(transcript, tool_prompt, evidence, example, trouble)
    faithful = trial.agreement is not Agreement.MISWRITTEN
    return Detection(trial.format, trial.method, _REASONS[trial.agreement], faithful=faithful)


def _is_misleading(trial: _Trial, example: Format) -> bool:
    """Whether the model will follow its tool prompt, and not the template's past calls."""
    if trial.agreement is Agreement.MISWRITTEN:
        return True
    omits_the_marker = is_bare(trial.format) and not is_bare(example)
    return trial.method is Method.INFERRED and omits_the_marker


def _from_calls(transcript: Transcript) -> _Trial:
    if not transcript.shows_calls:
        raise InferenceError("the template renders no tool calls")
    trials = _try(_likely_presets(transcript), Method.PRESET, transcript)
    trouble = "no format reads the template's own calls back"
    if all(trial.agreement < Agreement.UNESCAPED for trial in trials):
        try:
            trials += _try(infer(transcript), Method.INFERRED, transcript)
        except ValueError as error:  # also from `Format`, for parts that make none
            trouble = f"{trouble} ({error})"
    best = max(trials, key=lambda trial: trial.agreement, default=None)
    if best is None:
        raise InferenceError(trouble)
    return best


def _try(candidates: Iterable[Format], method: Method, transcript: Transcript) -> list[_Trial]:
    """The candidates that read something back, up to the first that reads everything."""
    trials = []
    for candidate in candidates:
        fmt = fit(candidate, transcript)
        agreement = transcript.agreement(replace(fmt, variants=()))
        if agreement is not Agreement.NONE:
            trials.append(_Trial(fmt, method, agreement))
        if agreement is Agreement.EXACT:
            break
    return trials


def _without_calls(
    transcript: Transcript, tool_prompt: str, evidence: Evidence, example: Format | None, why: str
) -> Detection:
    clue = next(clues(transcript, tool_prompt, evidence), None)
    if example:
        clue = Clue(example, "its tool prompt shows such a call")
    if clue is None:
        return Detection(_fit_to_answers(GENERIC, transcript), Method.FALLBACK, why, generic=True)
    fmt = _fit_to_answers(clue.format, transcript)
    method = Method.PRESET if clue.format in PRESETS.values() else Method.INFERRED
    return Detection(fmt, method, f"{why}, but {clue.reason}", faithful=not transcript.shows_calls)


def _fit_to_answers(fmt: Format, transcript: Transcript) -> Format:
    """For a format that was not checked against the template, and may not know its markers."""
    fmt = fit(fmt, transcript)
    return replace(fmt, noise=(*fmt.noise, *around_answers(fmt, transcript)))


def fit(fmt: Format, transcript: Transcript, more_stops: Iterable[str] = ()) -> Format:
    """Complete a format with the template's reasoning markers and stop strings."""
    shown = shown_reasoning(transcript)
    own_closer = (fmt.reasoning or Span()).close.strip()
    if shown and shown.close.strip() != own_closer:
        fmt = replace(fmt, reasoning=shown)
    return with_stops(fmt, transcript, more_stops)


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


def _likely_presets(transcript: Transcript) -> list[Format]:
    """Presets that write a call as the template does, closest first.

    Reading alone proves little, because the parser is tolerant.
    """
    thinks = shown_reasoning(transcript) is not None

    def distance(fmt: Format) -> tuple[bool, bool, int]:
        start = write_opening(fmt, SENTINEL.name, SENTINEL.id) + write_arguments(fmt, {}, "qza")
        spaced_otherwise = start not in transcript.one_call
        thinks_otherwise = (fmt.reasoning is not None) != thinks
        return spaced_otherwise, thinks_otherwise, stop_distance(fmt, transcript)

    return sorted((fmt for fmt in DETECTED if _opens_alike(fmt, transcript)), key=distance)


def _opens_alike(fmt: Format, transcript: Transcript) -> bool:
    prompt, text = transcript.as_generated(Reply(transcript.most_calls))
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
