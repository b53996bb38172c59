"""Where a place stands in the Markdown around it: in prose, or in something that quotes.

Fences, code spans, indented blocks, block quotes and tables all quote. They are told by their
syntax alone, so the answer is the same in every language. The text is taken in only when a marker
turns up, and each character once.
"""

import re
from dataclasses import dataclass

from parsers.format import Span
from parsers.read.cursor import Cursor, Reader, discard, markers

_LOOK_AHEAD = 512  # for the end of a code span or of a table's cell
_LINE_ENDS = 80  # characters at either end of a long line, which decide what kind of line it is
_CODE_INDENT = 4
_MARGIN = r"(?:[ \t>]|[-*+] |\d+[.)] )*"
_LEADING_FENCE = re.compile(rf"({_MARGIN})(`{{3,}}|~{{3,}}(?![~^]))(.*)")
_TRAILING_FENCE = re.compile(r"([^`])(`{3,})(\w*)\s*$")
_QUOTED_LINE = re.compile(r"(?:[ \t]|[-*+] |\d+[.)] )*>(?!=)")
_LIST_ITEM = re.compile(r"[ \t]*(?:[-*+]|\d+[.)]) ")
_INVISIBLE = re.compile("[\u061c\u200b-\u200f\u202a-\u202e\u2066-\u2069\ufeff\xa0]")
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[ \t|:\r-]+")
_CELL_END = re.compile(r"(?<!<)\|(?!>)")
_BACKTICKS = re.compile(r"`+")
_TAG = re.compile(r"<(/?)([A-Za-z][\w:-]*)")


@dataclass(frozen=True)
class _Fence:
    run: str  # its backticks or tildes
    margin: str

    def may_end_at(self, margin: str, run: str) -> bool:
        is_deeper = len(margin) >= len(self.margin) + _CODE_INDENT
        is_in_same_quote = margin.count(">") == self.margin.count(">")
        return run.startswith(self.run) and is_in_same_quote and not is_deeper


def _fences_after(fences: tuple[_Fence, ...], line: str, *, whole: bool) -> tuple[_Fence, ...]:
    """The fences that are open after `line`. Models nest them, and set them at a line's end."""
    if "```" not in line and "~~~" not in line:
        return fences
    if leading := _LEADING_FENCE.match(line):
        margin, run, info = leading.groups()
        opened = (*fences, _Fence(run, margin))
        if not fences:
            return fences if run in info else opened
        if run in info or not fences[-1].may_end_at(margin, run):
            return fences
        return opened if info.lstrip()[:1].isalnum() else fences[:-1]
    trailing = _TRAILING_FENCE.search(line)
    if not (whole and trailing) or line.count(trailing[2]) > 1:
        return fences
    before, run, language = trailing.groups()
    if not fences:
        return (_Fence(run, ""),)
    if before.isspace() or not run.startswith(fences[-1].run):
        return fences
    return (*fences, _Fence(run, "")) if language else fences[:-1]


class Markdown:
    """`value` is the format's markers around a raw value. Left in the text, they quote as well."""

    def __init__(self, cursor: Cursor, value: Span | None) -> None:
        self._cursor = cursor
        self._value = value
        self._fence_ends_at = 0  # what one look ahead has shown
        self._no_fence_ends = False
        self.restart()

    def restart(self) -> None:
        """A new text begins at the cursor: the reasoning, or the answer."""
        self._fences: tuple[_Fence, ...] = ()  # open before this line
        self._line = ""  # so far
        self._span = ""  # the backticks of the code span that is open
        self._in_table = False
        self._after_fence = False
        self._last_width = 0  # of the line before, which as many tildes would underline
        self._may_lead_to_code = False  # the last line of text is no list item, which indents
        self._may_indent = False  # an indented line would be code here
        self._open_tags: dict[str, int] = {}
        self.open_values = 0
        self._offset = self._cursor.tell()

    def reach(self, offset: int) -> None:
        """Take in the text up to `offset`."""
        if offset <= self._offset:
            return
        text = self._cursor.slice(self._offset, offset)
        self._offset = offset
        self.open_values = self.open_values_after(text)
        for slash, name in _TAG.findall(text):
            self._open_tags[name] = max(self._open_tags.get(name, 0) + (-1 if slash else 1), 0)
        *lines, last = text.split("\n")
        for line in lines:
            self._extend_line(line)
            self._end_line()
        self._extend_line(last)

    def pass_over(self) -> None:
        """What lies between the last offset reached and the cursor was markup, not text."""
        self._offset = self._cursor.tell()
        self._line, self._may_indent, self._after_fence = "", False, False
        self.open_values = 0

    def open_values_after(self, text: str) -> int:
        """How many values would be open after `text`. An opener set off as a word opens none."""
        value, depth = self._value, self.open_values
        if value is None or (value.open not in text and not depth):
            return depth
        either = f"{re.escape(value.close)}|{re.escape(value.open)}"
        for before, marker in re.findall(f"([ `]?)({either})", self._line[-1:] + text):
            if depth and marker == value.close:
                depth -= 1
            elif marker == value.open and (depth or not before):
                depth += 1
        return depth

    def _extend_line(self, text: str) -> None:
        line = self._line + _INVISIBLE.sub("", text)
        self._line = line[:_LINE_ENDS] + line[_LINE_ENDS:][-_LINE_ENDS:]
        if self._fences or self._fences_here():
            self._span = ""
            return
        for run in _BACKTICKS.findall(text):
            if not self._span:
                self._span = run
            elif run == self._span:
                self._span = ""

    def _end_line(self) -> None:
        line, was_fenced = self._line, bool(self._fences)
        if _LIST_ITEM.match(line):  # which ends a fence that the item before it left open
            indent = len(line) - len(line.lstrip())
            self._fences = tuple(fence for fence in self._fences if len(fence.margin) <= indent)
        is_underline = line.rstrip() == "~" * self._last_width and not self._fences
        if not is_underline:
            self._fences = _fences_after(self._fences, line, whole=True)
        self._last_width = len(line.rstrip()) if len(line) > len("~~~~") else 0
        if not line.strip():
            self._span, self._in_table, self._may_indent = "", False, self._may_lead_to_code
            self._fences = tuple(fence for fence in self._fences if ">" not in fence.margin)
        else:
            self._may_lead_to_code = not _LIST_ITEM.match(line)
            self._may_indent = self._is_indented()
            self._in_table |= bool(_TABLE_RULE.fullmatch(line))
            self._after_fence = was_fenced and not self._fences
        self._line = ""

    def _fences_here(self) -> tuple[_Fence, ...]:
        return _fences_after(self._fences, self._line, whole=False)

    def _is_indented(self) -> bool:
        return self._may_indent and self._line.startswith(("\t", " " * _CODE_INDENT))

    def _awaited(self) -> list[str]:
        """What would show, right after a call, that it is enclosed."""
        closers = list(filter(self.has_opened, ("</code>", "</pre>", "</blockquote>")))
        closers += ["-->"] if "<!--" in self._line else []
        # A bare fence inside another seems to close that, and its own closer to open a third.
        return [*closers, "```\n", "```\r"] if self._after_fence else closers

    def _is_row(self) -> bool:
        return self._line.lstrip().startswith("|") or (self._in_table and "|" in self._line)

    def is_fenced_at(self, offset: int) -> bool:
        """For a place ahead, which is not taken in: a reader may yet find markup before it."""
        fences, text = self._fences, self._cursor.slice(self._offset, max(offset, self._offset))
        for line in (self._line + text).split("\n"):
            fences = _fences_after(fences, line, whole=True)
        return bool(fences)

    @property
    def in_fence(self) -> bool:
        return bool(self._fences_here())

    @property
    def starts_line(self) -> bool:
        return not self._line.strip()

    @property
    def follows_a_space(self) -> bool:
        """Whether the place is set off as a word is. No template puts a marker so."""
        return self._line.endswith(" ") and not self.starts_line

    @property
    def is_glued(self) -> bool:
        return bool(self._line[-1:].strip(" \t>`|"))

    @property
    def follows_a_word(self) -> bool:
        return self._line[-1:].isalnum()

    @property
    def follows_a_sentence(self) -> bool:
        return self._line.endswith(tuple(".!?。！？؟"))

    @property
    def is_quoted(self) -> bool:
        """Whether the place is quoted, whatever may follow it."""
        line = self._line
        opens_span = bool(self._span) and line.endswith(("`", "`` "))
        is_row = self._is_row() and (self._in_table or line.lstrip().startswith("| "))
        in_cell = is_row and not line.endswith("|")
        in_block = self._is_indented() or bool(_QUOTED_LINE.match(line))
        return self.in_fence or opens_span or in_cell or in_block

    @property
    def may_be_quoted(self) -> bool:
        in_span = bool(self._span) or self._line.endswith("`")
        may_be_a_row = self._in_table or bool(_CELL_END.search(self._line))
        return in_span or may_be_a_row or bool(self._awaited()) or self.is_quoted

    def quotes(self) -> Reader[bool]:
        """Whether the text from the place to the cursor is quoted. Consumes nothing."""
        if self.is_quoted or (yield from self.span_closes()):
            return True
        if (closers := self._awaited()) and (yield from self._cursor.comes(*closers)):
            return True
        if self._in_table or self._is_row():
            return bool(_CELL_END.search((yield from self._cursor.line(_LOOK_AHEAD))))
        if not _CELL_END.search(self._line):
            return False
        # Only the rule below it shows that a line is a table's head.
        lines = (yield from self._cursor.preview(markers("\n\n"), _LOOK_AHEAD)).split("\n")
        return any(map(_TABLE_RULE.fullmatch, lines[1:2]))

    def span_closes(self) -> Reader[bool]:
        """Whether the text from the place to the cursor is in a code span that ends."""
        cursor = self._cursor
        if self._line.endswith("`") and (yield from cursor.sees("`")):
            return True
        if not self._span:
            return False
        ahead = yield from cursor.preview(markers("\n\n"), _LOOK_AHEAD)
        return _BACKTICKS.findall(ahead).count(self._span) % 2 == 1

    def within_span(self, text: str) -> str:
        """As much of `text`, which begins at the place, as is in the code span that is open."""
        ends = (run.start() for run in _BACKTICKS.finditer(text) if run.group() == self._span)
        return text[: next(ends, None)]

    def has_opened(self, closer: str) -> bool:
        """Whether `closer` ends an element that the text itself began."""
        tag = _TAG.match(closer)
        return tag is not None and tag[1] == "/" and self._open_tags.get(tag[2], 0) > 0

    def fence_ends_before(self, marker: str) -> Reader[bool]:
        """Whether a fence is open here that closes, with `marker` after it. Consumes nothing."""
        cursor, start, fences = self._cursor, self._cursor.tell(), self._fences_here()
        if not fences or self._no_fence_ends:
            return False
        if start < self._fence_ends_at:
            return True
        while fences and (yield from cursor.peek()):
            line_at = cursor.tell()
            yield from cursor.scan(markers("\n"), discard)
            line = cursor.slice(line_at, cursor.tell())
            fences = _fences_after(fences, line.partition(marker)[0], whole=True)
            cursor.seek(cursor.tell() if fences else line_at)
            yield from cursor.take("\n")
        end = cursor.tell()
        if (yield from cursor.scan(markers(marker), discard)):
            self._fence_ends_at = end
        else:
            self._no_fence_ends = True
        cursor.seek(start)
        return not self._no_fence_ends
