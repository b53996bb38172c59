"""JSON arguments: on their own after a header, or in one object with the tool's name."""

from parsers.arguments.loose_json import ValueReader, to_json
from parsers.arguments.partial import PartialCall
from parsers.format import Envelope
from parsers.read.cursor import Cursor, Mismatch, Reader, discard
from parsers.values import tojson

ARGUMENT_KEYS = ("arguments", "parameters")
# Any other key might be an argument in the wrong place, which must not vanish.
_BOOKKEEPING_KEYS = ("type", "id", "index", "call_id", "tool_call_id")
_CALL_TYPES = ("function", "function_call", "tool", "tool_call", "tool_use")


def read_object(cursor: Cursor, call: PartialCall) -> Reader[None]:
    """The arguments as an object, or as a string that holds one."""
    yield from cursor.spaces()
    if (yield from cursor.sees("{")):
        yield from ValueReader(cursor, call.write, listener=call).value()
        return
    if (yield from cursor.take("null", "None")):
        return
    inner = yield from ValueReader(cursor, discard).text()
    decoded = None if inner is None else to_json(inner.strip() or "{}")
    if decoded is None or not decoded.startswith("{"):
        raise Mismatch("the arguments are not an object")
    call.repair("the arguments as a string")
    yield from read_object(Cursor.over(decoded), call)


class EnvelopeReader:
    """Reads one envelope. Unless `trusted`, it must name an offered tool and have arguments."""

    def __init__(self, cursor: Cursor, syntax: Envelope, call: PartialCall, trusted: bool) -> None:
        self._cursor = cursor
        self._syntax = syntax
        self._call = call
        self._trusted = trusted
        self._has_arguments = False
        self._beside: dict[str, str | None] = {}  # the other keys, with values that are strings

    def read(self) -> Reader[None]:
        yield from self._members(outermost=True)
        if not self._call.name:
            raise Mismatch("the call names no tool")
        if not (self._trusted or self._has_arguments):
            raise Mismatch("the call has no arguments")
        call = self._call
        is_schema = {"type", "properties"} <= {*call.keys} and not call.declares("properties")
        if is_schema and not self._trusted:
            call.is_data = True
            raise Mismatch("the arguments are a schema")
        for key, value in self._beside.items():
            if self._may_be_argument(key, value):
                self._call.blame(key)
                raise Mismatch(f"{key!r} stands outside the arguments")

    def _members(self, *, outermost: bool) -> Reader[None]:
        cursor = self._cursor
        yield from cursor.spaces()
        yield from cursor.expect("{")
        yield from cursor.spaces()
        while not (yield from cursor.take("}")):
            key = yield from ValueReader(cursor, discard).key(":")
            self._call.begun |= self._trusted
            yield from cursor.spaces()
            if key == "function" and outermost and (yield from cursor.sees("{")):
                yield from self._members(outermost=False)
            else:
                yield from self._member(key)
            yield from cursor.spaces()
            if (yield from cursor.take(",")):
                yield from cursor.spaces()
            elif not (yield from cursor.sees("}")):
                raise Mismatch("a closing brace is missing")

    def _member(self, key: str) -> Reader[None]:
        syntax, call = self._syntax, self._call
        if key in (syntax.arguments_key, *ARGUMENT_KEYS) and not self._has_arguments:
            self._has_arguments = True
            if call.name:
                call.arguments_at = self._cursor.tell()
            yield from read_object(self._cursor, call)
        elif key in (syntax.name_key, "name"):
            written = yield from ValueReader(self._cursor, discard).text()
            call.set_name(written or "", must_be_offered=not self._trusted)
        elif self._trusted or self._is_bookkeeping(key):
            yield from self._other(key)
        else:
            call.is_data = True
            call.blame(key)
            raise Mismatch(f"{key!r} stands outside the arguments")

    def _other(self, key: str) -> Reader[None]:
        reader = ValueReader(self._cursor, discard)
        text = self._beside[key] = yield from reader.text()
        if text is None:
            yield from reader.value()
        elif key == self._syntax.id_key:
            self._call.id = text

    def _is_bookkeeping(self, key: str) -> bool:
        return key in _BOOKKEEPING_KEYS or key == self._syntax.id_key

    def _may_be_argument(self, key: str, value: str | None) -> bool:
        call = self._call
        if not self._is_bookkeeping(key):
            return True
        if key in call.keys or (key == "type" and value in _CALL_TYPES):
            return False
        if not self._has_arguments:
            return call.may_take(key)
        is_own_id = key == self._syntax.id_key and value is not None
        return call.declares(key) and not is_own_id


def write(syntax: Envelope, name: str, call_id: str) -> tuple[str, str]:
    """The envelope's text before and after the arguments."""
    before = f"{{{tojson(syntax.name_key)}: {tojson(name)}, {tojson(syntax.arguments_key)}: "
    if not syntax.id_key:
        return before, "}"
    return before, f", {tojson(syntax.id_key)}: {tojson(call_id)}}}"
