"""Where a text stands between reasoning and answering, and what to write to move it on.

A prompt can end before the reasoning, inside it, after it, or inside the answer's own markers.
The parser takes its starting state from that, and a continuation has to leave it the right way.
"""

import re

from parsers.format import Format, Span
from parsers.pattern import HOLE

__all__ = [
    "close_reasoning",
    "closed_reasoning",
    "enter_answer",
    "enter_calls",
    "lead",
    "may_reason",
    "reasoning_pairs",
    "skip_reasoning",
]

# Templates that strip past reasoning hide its markers, so these are read for every model.
KNOWN_REASONING = (
    Span("<think>", "</think>"),
    Span("[THINK]", "[/THINK]"),
    Span("<seed:think>", "</seed:think>"),
    Span("<mm:think>", "</mm:think>"),
    Span("<|START_THINKING|>", "<|END_THINKING|>"),
    Span("<|inner_prefix|>", "<|inner_suffix|>"),
    Span("<|channel>thought", "<channel|>"),
    Span("◁think▷", "◁/think▷"),
)

_TAIL = 256  # no opener is longer
_NEWLINES = re.compile(r"\n*")


def reasoning_pairs(fmt: Format) -> tuple[Span, ...]:
    """The format's own reasoning markers, and those that a template may have hidden."""
    if fmt.reasoning is None:
        return KNOWN_REASONING
    return (fmt.reasoning, *fmt.more_reasoning, *KNOWN_REASONING)


def content_markers(fmt: Format) -> tuple[str, ...]:
    """The opener and the closer of an answer, as far as the format has them."""
    content = fmt.content or Span()
    return tuple(text for text in (content.open.lstrip(), content.close.strip()) if text)


def lead(fmt: Format, prompt: str) -> str:
    """The end of `prompt` that belongs to the reply: an open reasoning block, or half an opener."""
    tail = prompt[-_TAIL:]
    openers = [pair.open.strip() for pair in reasoning_pairs(fmt)]
    for opener in (*openers, *content_markers(fmt)[:1]):
        if tail.rstrip().endswith(opener):
            return tail[tail.rindex(opener) :]
    opener = HOLE.split((fmt.section or Span()).open + fmt.call.open)[0]
    for size in range(len(opener), 2, -1):
        if tail.endswith(opener[:size]) and opener[:size].strip():
            return opener[:size]
    return ""


def is_in_answer(fmt: Format, prompt: str) -> bool:
    """Whether `prompt` ends by opening the answer."""
    return fmt.content is not None and lead(fmt, prompt) == fmt.content.open


def may_reason(fmt: Format, prompt: str) -> bool:
    """Whether the model may still reason before it answers."""
    if close_reasoning(fmt, prompt):
        return True
    if fmt.reasoning is None or is_in_answer(fmt, prompt):
        return False
    if fmt.channels:  # any message may be followed by more reasoning
        return True
    closers = tuple(pair.close.strip() for pair in reasoning_pairs(fmt))
    return not prompt[-_TAIL:].rstrip().endswith(closers)


def close_reasoning(fmt: Format, prompt: str) -> str:
    """The closer of a reasoning block that `prompt` ends by opening."""
    opened = lead(fmt, prompt).strip()
    return next((pair.close for pair in reasoning_pairs(fmt) if pair.open.strip() == opened), "")


def enter_answer(fmt: Format, prompt: str) -> str:
    """What has to follow `prompt` before the first word of an answer."""
    closer = close_reasoning(fmt, prompt)
    opener = (fmt.content or Span()).open
    return closer + opener.removeprefix(lead(fmt, prompt + closer))


def enter_calls(fmt: Format, prompt: str) -> str:
    """What has to follow `prompt` before the opening of a call."""
    closer = close_reasoning(fmt, prompt)
    if fmt.content and is_in_answer(fmt, prompt + closer):
        return closer + fmt.content.close
    return closer


def skip_reasoning(fmt: Format, prompt: str) -> str:
    """What has to follow `prompt` for the model to take its reasoning as done."""
    if closer := close_reasoning(fmt, prompt):
        return closer
    if fmt.reasoning is None or not may_reason(fmt, prompt):
        return ""
    return fmt.reasoning.open.removeprefix(lead(fmt, prompt)) + fmt.reasoning.close


def closed_reasoning(fmt: Format, reply: str, end: int) -> str:
    """`reply` up to `end`, where its reasoning stops, with the closer if the model wrote none."""
    thought = reply[:end]
    pairs = reasoning_pairs(fmt)
    closers = (*(pair.close.strip() for pair in pairs), *content_markers(fmt)[:1])
    if thought.rstrip().endswith(closers):
        gap = _NEWLINES.match(reply, end)
        return reply[: gap.end()] if gap else thought
    opened = (pair for pair in pairs if pair.open.strip() in thought)
    pair = next(opened, fmt.reasoning or Span())
    # A model that gives its markers lines of their own does not see the end of a thought otherwise.
    if pair.open and thought.partition(pair.open)[2].startswith("\n"):
        return thought.removesuffix("\n") + f"\n{pair.close.strip()}\n\n"
    return thought + (pair.close.lstrip() if thought.endswith("\n") else pair.close)
