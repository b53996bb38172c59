"""Keeps control tokens in a client's text from acting as control tokens.

Servers turn a token's spelling into the token wherever it stands. So the spelling is broken with
an invisible character, which is taken out again if the model copies it. With `·` for that
character, and calling the character before it the head:

    the client sent     <|end|>     a·b     |·
    the model sees      <|·end|>    a·b     |··

Restoring removes one break after each head. A break that the client's own text had after a head
is therefore doubled, and any other is left alone. Restoring never has to look ahead, so it also
works on half a marker, and on a marker that the model has varied.
"""

import json
import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

from proxy.prompt.pacing import safepoint

BREAK = "\u2060"  # WORD JOINER

_LOOKS_SPECIAL = re.compile(r"<\|[^\s<>|\u2060]{1,64}\|>|</?｜[^\s<>｜\u2060]{1,64}｜>?")
_SPECIAL_OPENING = re.compile(r"<\||</?｜")
_SPECIAL_HEADS = "|｜"
_PUNCTUATION_BEFORE_A_WORD = re.compile(r"[^\w\s](?=\w)")
_BEGINS_WITH_PUNCTUATION = re.compile(r"[^\w\s].")
# An escape, as much of it as has arrived; a break; a quote; or a run of anything else.
_JSON_UNIT = re.compile(r'\\u[0-9a-fA-F]{0,4}|\\.?|[\u2060"]|[^\\\u2060"]+', re.DOTALL)
_UNFINISHED_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{0,3})?")


def marker_pattern(markers: Iterable[str], reserved: Iterable[str] = ()) -> re.Pattern[str]:
    """Finds all that a guard changes: `markers`, whatever else is spelled like a special token,
    and a break after the head of any of them.

    Markers that could be words are left out, unless the server has `reserved` them.
    """
    spellings = {text for text in markers if _BEGINS_WITH_PUNCTUATION.match(text)}
    spellings.update(text for text in reserved if len(text) > 1)
    listed = [text for text in spellings if not _LOOKS_SPECIAL.fullmatch(text)]
    listed.sort(key=lambda text: (-len(text), text))
    heads = {text[_break_point(text) - 1] for text in listed}.union(_SPECIAL_HEADS)
    after_a_head = f"{BREAK}(?<=[{re.escape(''.join(sorted(heads)))}]{BREAK})"
    return re.compile("|".join([_LOOKS_SPECIAL.pattern, *map(re.escape, listed), after_a_head]))


def _break_point(marker: str) -> int:
    """After the opening punctuation, which leaves the word whole for the model to read."""
    opening = _SPECIAL_OPENING.match(marker)
    if opening and opening.end() < len(marker):
        return opening.end()
    punctuation = _PUNCTUATION_BEFORE_A_WORD.search(marker)
    return punctuation.end() if punctuation else 1


@lru_cache(maxsize=256)  # a flood of one marker then shares one string
def _broken(marker: str) -> tuple[str, str]:
    """Its head, and its broken spelling."""
    at = _break_point(marker)
    return marker[at - 1], marker[:at] + BREAK + marker[at:]


class Guard:
    """Breaks markers for one prompt."""

    def __init__(self, pattern: re.Pattern[str]) -> None:
        self._pattern = pattern
        self.count = 0  # of the markers that were broken
        self.heads: set[str] = set()  # the characters after which a break was put

    def text(self, text: str) -> str:
        if not self._pattern.search(text):
            return text
        before = self.count
        text = self._pattern.sub(self._break_or_double, text)
        while self.count > before:  # one marker may overlap another
            before = self.count
            text = self._pattern.sub(self._break, text)
        return text

    def may_change(self, json_text: str) -> bool:
        """Whether `value` may have work to do on what this spells. An escape can hide a marker."""
        return "\\" in json_text or self._pattern.search(json_text) is not None

    def value(self, value: Any) -> Any:
        """A copy of a JSON value, with every string in it guarded."""
        if isinstance(value, str):
            return self.text(value)
        safepoint()
        if isinstance(value, dict):
            return {self.text(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        return value

    def _break_or_double(self, found: re.Match[str]) -> str:
        if found.group() != BREAK:
            return self._break(found)
        self.heads.add(found.string[found.start() - 1])
        return BREAK + BREAK

    def _break(self, found: re.Match[str]) -> str:
        safepoint()
        if found.group() == BREAK:
            return BREAK
        head, broken = _broken(found.group())
        self.heads.add(head)
        self.count += 1
        return broken


class Restorer:
    """Undoes a guard's work, in a text that may come in pieces.

    In JSON it holds back an escape until that is whole. Valid JSON never ends inside one, so there
    is nothing to flush.
    """

    def __init__(self, heads: Collection[str], *, in_json: bool = False) -> None:
        self._heads = heads
        self._in_json = in_json
        self._previous = ""  # the last character, as the client will read it
        self._held = ""

    def __call__(self, text: str) -> str:
        if not self._heads:
            return text
        if self._in_json:
            return self._restore_json(text)
        units = re.split(f"({BREAK})", text)
        return "".join(unit for unit in units if unit and self._keeps(unit[-1]))

    def _restore_json(self, text: str) -> str:
        units = _JSON_UNIT.findall(self._held + text)
        self._held = ""
        if units and _UNFINISHED_ESCAPE.fullmatch(units[-1]):
            self._held = units.pop()
        return "".join(unit for unit in units if self._keeps(self._last_character(unit)))

    def _last_character(self, unit: str) -> str:
        if unit == '"':  # it begins or ends a string, and is no part of it
            return ""
        if not unit.startswith("\\"):
            return unit[-1]
        try:  # with the character before it, which may be the first half of a surrogate pair
            return str(json.loads(json.dumps(self._previous)[:-1] + unit + '"')[-1])
        except ValueError:
            return ""

    def _keeps(self, character: str) -> bool:
        is_ours = character == BREAK and self._previous in self._heads
        self._previous = character
        return not is_ours
