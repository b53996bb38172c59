"""Signs that a value between tags holds a piece of the format's own markup."""

import re
from dataclasses import dataclass

from parsers.arguments.loose_json import to_json
from parsers.arguments.tag import Place, Tag, trailing_space
from parsers.format import Tags
from parsers.pattern import MARKER, trigger
from parsers.read.grammar import resembles
from parsers.schema import Schema

_CLOSING_TAG = re.compile(r"</([^<>{}]+)>")
_BITS_OF_MARKUP = re.compile(r"<[^\s\d=]|[^\s=-]>|</")


@dataclass(frozen=True)
class Suspect:
    """A closer inside the value of `key` that closes nothing, and the text after it."""

    key: str
    after: str
    syntax: Tags

    def hides_an_argument(self, place: Place) -> bool:
        start = trigger(self.syntax.open)
        if start and self.after.lstrip().startswith(start):
            return True
        missing = [key for key in place.schema.keys() if key not in place.seen]  # noqa: SIM118
        if not missing:
            return False
        if place.required().intersection(missing) or self._is_laid_out_as_a_value():
            return True
        return any(self._may_be(key, place.schema.member(key)) for key in missing)

    def _is_laid_out_as_a_value(self) -> bool:
        """One line, after just the whitespace that the format has around an opener."""
        padding = trailing_space(self.syntax.close) + trailing_space(self.syntax.open)
        if not padding or not self.after.startswith(padding):
            return False
        return "\n" not in self.after.removeprefix(padding)

    def _may_be(self, key: str, schema: Schema) -> bool:
        if key in self.after.lstrip().partition("\n")[0]:
            return True
        return "string" not in schema.types() and to_json(self.after) is not None


def mirror(syntax: Tags) -> str:
    """What an argument's closer closes in plain XML."""
    element = _CLOSING_TAG.fullmatch(syntax.close.strip())
    return f"<{element[1]}>" if element else ""


def begins_with_opener(syntax: Tags, tag: Tag, head: str, tail: str, *, left_open: bool) -> bool:
    """`head` and `tail` are the two ends of the value that follows `tag`."""
    own = MARKER.findall(syntax.open.partition("{key}")[2])
    if not tag.is_whole:
        return bool(_BITS_OF_MARKUP.search(head)) or resembles(head[: len(own[-1])], own[-1])
    if left_open:
        return head.startswith((tag.text, *own))
    written = MARKER.findall(tag.text)[1:]
    if written and written[-1] not in own and head.startswith(written[-1]):
        return written[-1].replace("<", "</") not in head + tail  # `<html>` may begin `html`
    return head.startswith(tuple(marker for marker in own if marker != mirror(syntax)))


def ends_with_wreck_of(closer: str, tail: str) -> bool:
    """Whether a value that has no closer ends in what is left of one."""
    line = tail.rstrip().rpartition("\n")[2]
    return bool(_BITS_OF_MARKUP.search(line)) or resembles(line[-len(closer) :], closer)
