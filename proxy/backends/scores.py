"""Logprobs, in the shapes that several servers share."""

from collections.abc import Iterable
from types import NoneType

from proxy.backends import fields
from proxy.backends.base import Logprob
from proxy.backends.fields import Record

UNLIKELY = -9999.0  # OpenAI's stand-in for minus infinity, which JSON cannot carry


def score(
    token: str, logprob: object, alternatives: Iterable[Logprob] = (), raw: bytes | None = None
) -> Logprob:
    if logprob is None:
        logprob = UNLIKELY
    if isinstance(logprob, bool) or not isinstance(logprob, int | float):
        raise fields.misshapen("logprob", "a number")
    if raw is None:
        raw = token.encode()
    return Logprob(token, max(float(logprob), UNLIKELY), raw, tuple(alternatives))


def best(alternatives: Iterable[Logprob], wanted: int) -> list[Logprob]:
    return sorted(alternatives, key=lambda each: -each.logprob)[:wanted]


def from_entries(entries: Iterable[Record], wanted: int) -> tuple[Logprob, ...]:
    """OpenAI's chat shape: an object for each token, with its `top_logprobs`."""
    return tuple(
        _entry(entry, best(map(_entry, fields.tables(entry, "top_logprobs")), wanted))
        for entry in entries
    )


def _entry(entry: Record, alternatives: Iterable[Logprob] = ()) -> Logprob:
    values = fields.items(entry, "bytes", int)
    if not all(0 <= value < 256 for value in values):
        raise fields.misshapen("bytes", "a list of bytes")
    raw = bytes(values) if values else None
    return score(fields.text(entry, "token"), entry.get("logprob"), alternatives, raw)


def from_choice(choice: Record, wanted: int) -> tuple[Logprob, ...]:
    """The `logprobs` of an OpenAI choice, as entries or as the older parallel lists."""
    logprobs = fields.table(choice, "logprobs")
    if "content" in logprobs:
        return from_entries(fields.tables(logprobs, "content"), wanted)
    tokens = fields.texts(logprobs, "tokens")
    values = fields.items(logprobs, "token_logprobs", float, int, NoneType)
    if len(values) != len(tokens):
        raise fields.misshapen("token_logprobs", "as long as 'tokens'")
    tops = dict(enumerate(fields.items(logprobs, "top_logprobs", dict, NoneType)))
    scores = []
    for at, token in enumerate(tokens):
        top = tops.get(at) or {}
        alternatives = best((score(other, value) for other, value in top.items()), wanted)
        scores.append(score(token, values[at], alternatives))
    return tuple(scores)
