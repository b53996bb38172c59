"""JSON values outside a call: read leniently, written as they were spelled, and awaited."""

from parsers.arguments.values import MAX_DEPTH, ValueReader, load, to_json
from parsers.cursor import Cursor, Mismatch, Reader, discard
from parsers.spelling import from_json, tojson

__all__ = ["MAX_DEPTH", "ValueEnd", "from_json", "load", "to_json", "tojson"]

_GRACE = 8  # pieces after the value's end, which leave the server room to report its usage


class ValueEnd:
    """Says when a value is over, since a server's grammar lets whitespace run on after it."""

    def __init__(self, opened: str = "") -> None:
        self._cursor = Cursor()
        self._cursor.feed(opened)
        self._pieces_after: int | None = None
        self._reader = self._read()

    def _read(self) -> Reader[None]:
        yield from self._cursor.spaces()
        try:
            yield from ValueReader(self._cursor, discard).value()
        except Mismatch:
            return
        self._pieces_after = 0

    def __call__(self, piece: str) -> bool:
        if self._pieces_after is not None:
            self._pieces_after += 1
            return self._pieces_after > _GRACE
        self._cursor.feed(piece)
        next(self._reader, None)
        return False
