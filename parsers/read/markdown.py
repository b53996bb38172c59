"""Whether a marker is markup, or something that the model quotes in code or talks about."""

import re
from collections import Counter

from parsers.read.cursor import Cursor, Reader, discard, markers

_LINE = 512  # how far to look for the backtick that ends a quotation
_LEADING_FENCE = re.compile(r"[ \t>]*(?:(?:[-*+]|\d+[.)]) +)?(`{3,}|~{3,})(.?)")
_TRAILING_FENCE = re.compile(r"(?<!`)(`{3,})(\w?)\w*\s*$")
_BACKTICKS = re.compile(r"`+")
_TAG = re.compile(r"<(/?)([A-Za-z][\w:-]*)")
_CALL_LIKE = re.compile(r"<\S|\{|\[[A-Z]")
# A word and a space, or something that opens a quotation. A quote after a word closes one.
_SENTENCE_SO_FAR = re.compile(r"(?:[\w,:] |(?<![\w.!?)])[\"'*`]|[(“‘])\Z")
_SENTENCE_GOES_ON = re.compile(r" [^\s<{\[]|[,.;:!?)\"'*`”’]")


def is_mid_sentence(cursor: Cursor, offset: int) -> bool:
    return bool(_SENTENCE_SO_FAR.search(cursor.behind(offset, 2)))


def is_mentioned(cursor: Cursor, start: int) -> Reader[bool]:
    """Whether the marker from `start` to the cursor stands in a sentence, as a word would."""
    if not is_mid_sentence(cursor, start):
        return False
    return bool(_SENTENCE_GOES_ON.match((yield from cursor.line(2))))


def _fence_after(fence: str, line: str) -> str:
    """The code fence that is open after `line`, given the one that was open before it."""
    if "```" not in line and "~~~" not in line:
        return fence
    found = _LEADING_FENCE.match(line) or _TRAILING_FENCE.search(line)
    if not found:
        return fence
    run, following = found.groups()
    if fence:
        closes = run.startswith(fence) and not following.isalnum()
        return "" if closes else fence
    is_inline = line.count(run) > 1
    return "" if is_inline else run


class Quoting:
    """Follows Markdown's code spans and fences. It reads the text only when a marker turns up."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self.restart()

    def restart(self) -> None:
        """A new text begins at the cursor: the reasoning, or the answer."""
        self.fence = ""  # the backticks or tildes of the fence that is open
        self.span = ""  # the backticks of the code span that is open
        self.has_markup = False  # the text holds something that looks like a part of a call
        self._open_tags: Counter[str] = Counter()
        self._offset = self._cursor.tell()

    def reach(self, offset: int) -> None:
        """Take in the text up to `offset`."""
        if offset <= self._offset:
            return
        text = self._cursor.slice(self._offset, offset)
        self._offset = offset
        self.has_markup |= bool(_CALL_LIKE.search(text))
        for slash, name in _TAG.findall(text):
            self._open_tags[name] += -1 if slash else 1
        *lines, last = text.split("\n")
        for line in lines:
            self.fence, self.span = _fence_after(self.fence, line), ""
        fence = _fence_after(self.fence, last)
        if fence == self.fence:
            self._follow_spans(last)
        self.fence = fence

    def _follow_spans(self, line: str) -> None:
        for run in _BACKTICKS.findall(line):
            if not self.span:
                self.span = run
            elif run == self.span:
                self.span = ""

    def pass_over(self) -> None:
        """What lies between the last offset reached and the cursor was markup, not text."""
        self._offset = self._cursor.tell()

    def has_opened(self, closer: str) -> bool:
        """Whether `closer` ends an element that the text itself began."""
        tag = _TAG.match(closer)
        return tag is not None and tag[1] == "/" and self._open_tags[tag[2]] > 0

    def span_closes(self) -> Reader[bool]:
        """Whether the cursor is in a code span that ends on this line."""
        if not self.span:
            return False
        line = yield from self._cursor.line(_LINE)
        return _BACKTICKS.findall(line).count(self.span) % 2 == 1

    def fence_end(self) -> Reader[int | None]:
        """The offset after the line that closes the open fence, if one does. Consumes nothing."""
        start, end = self._cursor.tell(), None
        while end is None and (line := (yield from self._next_line())):
            if not _fence_after(self.fence, line):
                end = self._cursor.tell()
        self._cursor.seek(start)
        return end

    def prose_follows(self) -> Reader[bool]:
        """Whether there are words after the open fence, outside any other. Consumes nothing."""
        start, fence, found = self._cursor.tell(), self.fence, False
        while not found and (line := (yield from self._next_line())):
            was_open, fence = fence, _fence_after(fence, line)
            is_code = was_open and (fence or line.rstrip().endswith(was_open[0]))
            is_fence_line = fence and _LEADING_FENCE.match(line)
            found = bool(line.strip()) and not (is_code or is_fence_line)
        self._cursor.seek(start)
        return found

    def _next_line(self) -> Reader[str]:
        """Consume a line with its line break; "" at the end of the turn."""
        cursor, start = self._cursor, self._cursor.tell()
        yield from cursor.scan(markers("\n", *cursor.stops), discard)
        yield from cursor.take("\n")
        return cursor.slice(start, cursor.tell())
