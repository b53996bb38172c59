"""A position in text that is still arriving.

Readers are generators that suspend when input runs dry. So they read like recursive descent, and
how the text was split cannot change what they find.
"""

import io
import re
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import lru_cache
from typing import TypeVar

T = TypeVar("T")
Reader = Generator[None, None, T]
Sink = Callable[[str], object]

_REREADINGS = 16  # of the whole text, which keeps the work linear
_SHORT_WAY = 128
_WHITESPACE = " \t\r\n"
_SPACES = re.compile(f"[{_WHITESPACE}]*")


def discard(_: object) -> None:
    """A sink for what is skipped."""


class Mismatch(Exception):  # noqa: N818 - control flow, not a fault
    """The text at the cursor is not what the reader reads. Its message, if any, says why."""


class Markers:
    """Literal strings to scan for."""

    def __init__(self, markers: Iterable[str]) -> None:
        self.all = tuple(sorted({marker for marker in markers if marker}, key=len, reverse=True))
        self.prefixes = {marker[:size] for marker in self.all for size in range(1, len(marker))}
        self.longest = max(map(len, self.all), default=0)
        initials = "".join({marker[0] for marker in self.all})
        self.initial = re.compile(f"[{re.escape(initials)}]" if initials else "(?!)")

    def find(self, text: str, start: int) -> tuple[int, bool]:
        """Where the first marker begins, or may begin, and whether it is there whole."""
        while hit := self.initial.search(text, start):
            at = hit.start()
            if text.startswith(self.all, at):
                return at, True
            if len(text) - at < self.longest and text[at:] in self.prefixes:
                return at, False
            start = at + 1
        return len(text), False


@lru_cache(maxsize=512)
def markers(*strings: str) -> Markers:
    return Markers(strings)


class Cursor:
    def __init__(self, stops: tuple[str, ...] = ()) -> None:
        self.stops = stops
        self.ended = False
        self.cut = False  # the input ended at a token limit, not by the model's choice
        self._log = io.StringIO(newline="")
        self._log.readline()  # makes it one buffer; until then it keeps each piece as an object
        self._window = ""  # the tail of the log that is being read
        self._base = 0
        self._at = 0
        self._reread = self._furthest = 0
        self._idle_scan: tuple[Markers, Sink] | None = None  # one that has read all there is

    @classmethod
    def over(cls, text: str) -> "Cursor":
        """For a text that is complete, so that no reader ever suspends."""
        cursor = cls()
        cursor.feed(text)
        cursor.ended = True
        return cursor

    def pass_on(self, text: str) -> bool:
        """Do for a waiting `scan` what it would do with `text`, if no marker can begin in that.

        Most tokens go this way, which saves resuming every reader above the scan.
        """
        if self._idle_scan is None:
            return False
        until, sink = self._idle_scan
        if not text or until.initial.search(text):
            return False
        self._log.write(text)
        self._base += self._at + len(text)
        self._window, self._at = "", 0
        sink(text)
        return True

    def feed(self, text: str) -> None:
        self._log.write(text)
        self._base += self._at
        self._window = self._window[self._at :] + text
        self._at = 0

    @property
    def is_used_up(self) -> bool:
        """Whether the input has ended, and all of it is read."""
        return self.ended and self._at == len(self._window)

    def tell(self) -> int:
        return self._base + self._at

    def seek(self, offset: int) -> None:
        if offset < self._base:
            self._window = self.slice(offset, self._base) + self._window
            self._base = offset
        self._at = offset - self._base

    def go_back(self, offset: int) -> bool:
        """Seek back after a long look ahead, unless the text has been read too often already."""
        if self.tell() - offset > _SHORT_WAY:
            self._reread += self.tell() - offset
            self._furthest = max(self._furthest, self.tell())
            if self.is_worn:
                return False
        self.seek(offset)
        return True

    @property
    def is_worn(self) -> bool:
        return self._reread > _REREADINGS * self._furthest

    def slice(self, start: int, end: int) -> str:
        self._log.seek(start)
        text = self._log.read(end - start)
        self._log.seek(0, io.SEEK_END)
        return text

    def behind(self, offset: int, size: int) -> str:
        """Up to `size` characters that end at `offset`."""
        return self.slice(max(offset - size, 0), offset)

    def peek(self) -> Reader[str]:
        """The next character, or "" at the end of input."""
        while self._at == len(self._window) and not self.ended:
            yield
        return self._window[self._at : self._at + 1]

    def sees(self, literal: str) -> Reader[bool]:
        while not self._window.startswith(literal, self._at):
            ahead = self._window[self._at : self._at + len(literal)]
            if self.ended or not literal.startswith(ahead):
                return False
            yield
        return True

    def sees_in_any_case(self, word: str) -> Reader[bool]:
        while len(ahead := self._window[self._at : self._at + len(word)]) < len(word):
            if self.ended or not word.lower().startswith(ahead.lower()):
                return False
            yield
        return ahead.lower() == word.lower()

    def differs_from(self, literal: str) -> bool:
        """Whether it is already certain that `literal` is not next, whitespace aside."""
        gap = _SPACES.match(self._window, self._at)
        at = gap.end() if gap else self._at
        return not literal.startswith(self._window[at : at + len(literal)])

    def take(self, *literals: str) -> Reader[str]:
        """Consume the first of `literals` that comes next, and return it."""
        if not (initial := self._window[self._at : self._at + 1]) and self.ended:
            return ""
        for literal in literals:
            may_come = literal and literal.startswith(initial)
            if may_come and (literal == initial or (yield from self.sees(literal))):
                self._at += len(literal)
                return literal
        return ""

    def expect(self, literal: str) -> Reader[None]:
        if literal and not (yield from self.take(literal)):
            raise Mismatch

    def char(self) -> Reader[str]:
        char = self._window[self._at : self._at + 1] or (yield from self.peek())
        self._at += len(char)
        return char

    def run(self, chars: re.Pattern[str], limit: int = 1 << 62) -> Reader[str]:
        """Consume up to `limit` characters that match `chars`, a starred character class."""
        pieces = []
        while True:
            match = chars.match(self._window, self._at, self._at + limit)
            piece = match.group() if match else ""
            pieces.append(piece)
            self._at += len(piece)
            limit -= len(piece)
            if self._at < len(self._window) or self.ended or not limit:
                return "".join(pieces)
            yield

    def spaces(self) -> Reader[str]:
        if self._window[self._at : self._at + 1] not in _WHITESPACE or self.is_used_up:
            return ""
        return (yield from self.run(_SPACES))

    def scan(self, until: Markers, sink: Sink) -> Reader[bool]:
        """Hand text to `sink` as it comes. True at a marker, which stays unread."""
        while True:
            at, whole = until.find(self._window, self._at)
            if self.ended and not whole:
                at = min(at + 1, len(self._window))  # what was held was no marker after all
            if at > self._at:
                sink(self._window[self._at : at])
                self._at = at
            if whole:
                return True
            if not self.ended:
                if at == len(self._window):
                    self._idle_scan = until, sink
                yield
                self._idle_scan = None
            elif at == len(self._window):
                return False

    def preview(self, until: Markers, limit: int) -> Reader[str]:
        """The text before the next marker, or its first `limit` characters. Consumes nothing."""
        while True:
            ahead = self._window[self._at : self._at + limit + until.longest]
            at, whole = until.find(ahead, 0)
            if whole or at >= limit:
                return ahead[: min(at, limit)]
            if self.ended:
                return ahead[:limit]
            yield

    def line(self, limit: int) -> Reader[str]:
        """The rest of the line, or its first `limit` characters. Consumes nothing."""
        return self.preview(markers("\n", *self.stops), limit)

    def advance(self, size: int) -> None:
        """Consume text that has been previewed."""
        self._at += size

    def look(self, reader: Reader[T]) -> Reader[T]:
        """What `reader` finds. Consumes nothing."""
        start = self.tell()
        found = yield from reader
        self.seek(start)
        return found

    def take_next(self, *literals: str) -> Reader[str]:
        """As `take`, but after any whitespace."""
        start = self.tell()
        yield from self.spaces()
        if not (found := (yield from self.take(*literals))):
            self.seek(start)
        return found

    def comes(self, *literals: str) -> Reader[bool]:
        """Whether one of `literals` is next, whitespace aside. Consumes nothing."""
        if not (initial := self._window[self._at : self._at + 1]).strip():
            return bool((yield from self.look(self.take_next(*literals))))
        for literal in literals:
            if literal.startswith(initial) and (yield from self.sees(literal)):
                return True
        return False

    def at_end(self) -> Reader[bool]:
        """Whether nothing but whitespace is left of the model's turn. Consumes nothing."""
        if self.is_used_up:
            return True
        return (yield from self.comes(*self.stops)) or (yield from self.at_input_end())

    def at_input_end(self) -> Reader[bool]:
        """Whether no more is left of the text than the marker that ends a turn."""
        start = self.tell()
        yield from self.spaces()
        if (yield from self.take(*self.stops)):
            yield from self.spaces()
        is_over = not (yield from self.peek())
        self.seek(start)
        return is_over

    def at_cut(self) -> Reader[bool]:
        """Whether the token limit ended the text here."""
        return (yield from self.at_input_end()) and self.cut


class StopStrings:
    """Passes text on up to a stop string, and holds back what may be the start of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._markers = Markers(stops)
        self._held = ""
        self.matched: str | None = None

    def feed(self, text: str) -> str:
        if not self._markers.all:
            return text
        if self.matched:
            return ""
        text = self._held + text
        at, whole = self._markers.find(text, 0)
        self._held = "" if whole else text[at:]
        if whole:
            self.matched = next(stop for stop in self._markers.all if text.startswith(stop, at))
        return text[:at]

    def flush(self) -> str:
        """What was held, now that nothing more can complete it. It may hide a shorter stop."""
        passed = ""
        while held := self._held:
            self._held = ""
            passed += held[0] + self.feed(held[1:])
        return passed
