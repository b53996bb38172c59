"""Chooses a template's format: a preset, else an inferred one, else `generic`."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from parsers.events import Call
from parsers.format import Envelope, Format, Span
from parsers.infer import InferenceError, find_reasoning, infer
from parsers.pattern import HOLE, MARKER
from parsers.phases import lead, reasoning_pairs
from parsers.presets import DETECTED, GENERIC, PRESETS, SIGNS
from parsers.probe import (
    AWKWARD,
    NEXT,
    SAID,
    SENTINEL,
    TOOLS,
    Reply,
    Transcript,
    common_prefix,
    units,
)
from parsers.stream import parse
from parsers.tolerance import literal_text, respell
from parsers.writer import write_arguments, write_calls, write_opening


@dataclass(frozen=True)
class Evidence:
    """What is known of a model's format besides the calls that its template renders."""

    given: Format | None = None  # the user's choice


_NO_EVIDENCE = Evidence()


@dataclass(frozen=True)
class Detection:
    format: Format
    method: str  # "given", "preset", "inferred" or "fallback"
    reason: str
    generic: bool = False  # the model has no format of its own, and gets our tool prompt
    faithful: bool = True  # the calls that the template renders, if any, are in this format


def detect(
    transcript: Transcript, tool_prompt: str, evidence: Evidence = _NO_EVIDENCE
) -> Detection:
    """`tool_prompt` is what the template adds to a prompt for tools; empty if it ignores them."""
    if given := evidence.given:
        return Detection(fit(given, transcript), "given", "set by --format", given is GENERIC)
    if not transcript.shows_calls:
        for sign, name in SIGNS.items():
            if sign in tool_prompt:
                reason = f"the template renders no calls, but its tool prompt has {sign!r}"
                return Detection(fit(PRESETS[name], transcript), "preset", reason)
        return fall_back(transcript, "the template renders no tool calls")
    if preset := _best(_likely_presets(transcript), transcript):
        return Detection(preset, "preset", "it reads the template's own calls back")
    try:
        inferred = _best(infer(transcript), transcript)
    except InferenceError as error:
        return fall_back(transcript, str(error))
    except ValueError as error:
        return fall_back(transcript, f"the template's calls fit no format: {error}")
    if inferred is None:
        return fall_back(transcript, "no inferred format read the template's own calls back")
    return Detection(inferred, "inferred", "it reads the template's own calls back")


def fall_back(transcript: Transcript, reason: str) -> Detection:
    """`generic`, less the markers that the model itself writes around an answer."""
    fmt = fit(GENERIC, transcript)
    before, after = transcript.plain
    thinking = "".join(pair.open + pair.close for pair in reasoning_pairs(fmt))
    opening = MARKER.findall(before[len(common_prefix(before, transcript.prompt)) :])
    around = [marker for marker in opening if marker not in thinking] + MARKER.findall(after)
    noise = tuple(marker for marker in around if not any(marker in stop for stop in fmt.stops))
    return Detection(replace(fmt, noise=noise), "fallback", reason, generic=True)


def fit(fmt: Format, transcript: Transcript, more_stops: Iterable[str] = ()) -> Format:
    """Complete a format with the template's reasoning markers and stop strings."""
    reasoning, _ = find_reasoning(transcript)
    known = {pair.close.strip() for pair in reasoning_pairs(fmt)}
    if reasoning and (not fmt.reasoning or reasoning.close not in known):
        fmt = replace(fmt, reasoning=reasoning)
    markup = literal_text(fmt, stops=False)
    after_text = transcript.plain[1]
    before_user = transcript(Reply(text=SAID, followed=True)).partition(SAID)[2]
    before_result = transcript(Reply((SENTINEL,), followed=True)).removeprefix(transcript.one_call)
    glue = before_user.partition(NEXT)[0]
    ends = [after_text, glue, glue.removeprefix(after_text)]
    if transcript.shows_calls and SENTINEL.name not in before_result and not transcript.ending:
        ends.append(before_result.partition(NEXT)[0])  # no turn has a closer, as in GLM
    stops = [_stop(text, markup) for text in ends]
    if not any(stops):  # a template of plain words
        stops = [line.strip() for text in ends for line in text.strip().splitlines()[:1]]
    found = (stop for stop in (*stops, *more_stops) if stop and stop not in markup)
    return replace(fmt, stops=tuple(dict.fromkeys((*fmt.stops, *found))))


def _stop(text: str, markup: str) -> str:
    """The first marker of `text` that the parser does not need to see."""
    for unit in units(text):
        if marker := MARKER.match(unit):
            whole = unit if len(MARKER.findall(unit)) > 1 else marker.group()
            if whole not in markup:
                return whole
    return ""


def _best(candidates: Iterable[Format], transcript: Transcript) -> Format | None:
    passable = None
    for candidate in candidates:
        fmt = fit(candidate, transcript)
        score = transcript.round_trip(replace(fmt, variants=()))
        if score == 2:
            return fmt
        if score and passable is None:
            passable = fmt
    return passable


def _likely_presets(transcript: Transcript) -> list[Format]:
    """Presets that write a call as the template does, closest first.

    Reading alone proves little, because the parser is tolerant.
    """
    thinks = find_reasoning(transcript)[0] is not None
    likely = [fmt for fmt in DETECTED if _opens_alike(fmt, transcript)]

    def distance(fmt: Format) -> tuple[bool, bool]:
        start = write_opening(fmt, SENTINEL.name, SENTINEL.id) + write_arguments(fmt, {}, "qza")
        return start not in transcript.one_call, (fmt.reasoning is not None) != thinks

    return sorted(likely, key=distance)


def _opens_alike(fmt: Format, transcript: Transcript) -> bool:
    prompt, text = transcript.as_generated(Reply(transcript.most_calls))
    text = _squash(lead(fmt, prompt) + text)
    for span in (*reasoning_pairs(fmt), fmt.content or Span()):
        text = text.removeprefix(_squash(span.open)).removeprefix(_squash(span.close))
    opening = write_opening(fmt, SENTINEL.name, SENTINEL.id)
    needed = [fmt.call.close, (fmt.section or Span()).close]
    if isinstance(fmt.arguments, Envelope):
        opening = opening.partition("{")[0] + "{"
        needed += [f'"{fmt.arguments.name_key}":', f'"{fmt.arguments.arguments_key}":']
    return text.startswith(_squash(opening)) and all(
        _squash(part) in text for part in needed if not HOLE.search(part)
    )


def _squash(text: str) -> str:
    return "".join(text.split())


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
            if left.arguments.syntax != "code" or left == shape:
                remains.append(left)
    if not remains:
        return None
    lossy = strip(write_opening(fmt, None)) != write_opening(fmt, None)
    reader = replace(fmt, variants=(*fmt.variants, *remains), after_text=fmt.after_text or lossy)
    calls = AWKWARD if fmt.parallel else AWKWARD[:1]
    events = parse(reader, strip(write_calls(fmt, calls)), TOOLS)
    names = [event.name for event in events if isinstance(event, Call)]
    return reader if names == [call.name for call in calls] else None
