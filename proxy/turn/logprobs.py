"""Logprobs: those of the text that the client gets, and what they say about a short answer."""

import math
from collections import deque
from collections.abc import Collection, Iterable

from parsers import Text
from proxy.backends.base import Logprob, Token
from proxy.events import ScoredText
from proxy.turn.steps import Generated


class LogprobQueue:
    """The client's text is the completion less reasoning, calls and markup, in the same order."""

    def __init__(self) -> None:
        self._unused: deque[tuple[int, Logprob]] = deque()  # each with its offset in bytes
        self._scored_bytes = 0
        self._text_bytes = 0
        self._rest: list[str] = []  # the completion after what has been taken
        self._taken_chars = 0
        self._taken_bytes = 0

    def add(self, token: Token) -> None:
        # Logprobs may run ahead of the text: servers hold that back while it may be a stop string.
        self._scored_bytes = max(self._scored_bytes, self._text_bytes)
        for logprob in token.logprobs:
            self._unused.append((self._scored_bytes, logprob))
            self._scored_bytes += _least_size(logprob)
        self._text_bytes += _size(token.text)
        self._rest.append(token.text)

    def take(self, text: str, not_before: int = 0) -> ScoredText:
        """A token that is split between two texts goes with the first."""
        rest = "".join(self._rest)
        start, end = _locate(text, rest, max(not_before - self._taken_chars, 0))
        first_byte = self._taken_bytes + _size(rest[:start])
        self._rest = [rest[end:]]
        self._taken_chars += end
        self._taken_bytes += _size(rest[:end])
        found = []
        while self._unused and self._unused[0][0] < self._taken_bytes:
            offset, logprob = self._unused.popleft()
            # The first tokens of a character may have no text at all.
            if offset + max(_least_size(logprob), 1) > first_byte:
                found.append(logprob)
        return ScoredText(text, tuple(found))


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _least_size(logprob: Logprob) -> int:
    """Some servers spell a part of a character as U+FFFD, which is longer than what it hides."""
    return len(logprob.raw.replace("\ufffd".encode(), b"?"))


def _locate(text: str, within: str, start: int) -> tuple[int, int]:
    if (found := within.find(text, start)) >= 0:
        return found, found + len(text)
    # Something was taken out of its middle, such as a stray marker.
    first, end = None, start
    for char in text:
        if (found := within.find(char, end)) >= 0:
            first = found if first is None else first
            end = found + 1
    return (start if first is None else first), end


def scored(text: str, tokens: Iterable[Token], wanted: bool) -> Text | ScoredText:
    """For a text that goes out whole, after its completion has ended."""
    if not wanted:
        return Text(text)
    scores = LogprobQueue()
    for token in tokens:
        scores.add(token)
    return scores.take(text)


def probability_of(answers: Collection[str], written: Generated) -> float:
    """The probability that the completion begins with one of `answers`.

    Only one path was generated, so a rival token counts in full if it could lead to an answer.
    With no logprobs, all that is known is the path itself: the result is 1 or 0.
    """
    scores = [score for token in written.tokens for score in token.logprobs]
    if not scores:
        return float(bool(written.text) and _may_be(answers, written.text))
    path, on_path, off_path = "", 1.0, 0.0
    for score in scores:
        for rival in score.alternatives:
            if rival.token not in ("", score.token) and _may_be(answers, path + rival.token):
                off_path += on_path * math.exp(rival.logprob)
        path += score.token
        if not _may_be(answers, path):
            return off_path
        on_path *= math.exp(score.logprob)
        if path.startswith(tuple(answers)):
            break
    return off_path + on_path


def _may_be(answers: Collection[str], text: str) -> bool:
    return any(answer.startswith(text) or text.startswith(answer) for answer in answers)
