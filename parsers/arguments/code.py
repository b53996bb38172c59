"""Raw source code, sent to a code interpreter."""

from parsers.arguments.loose_json import escape
from parsers.arguments.partial import PartialCall
from parsers.format import Code
from parsers.pattern import follows
from parsers.read.cursor import Cursor, Mismatch, Reader, markers
from parsers.values import tojson


def read(cursor: Cursor, syntax: Code, call: PartialCall, ends: tuple[str, ...]) -> Reader[None]:
    """Code up to one of `ends`, or to the end of the turn."""
    interpreters = [tool for tool in syntax.tools if tool in call.tools]
    name = call.name or next(iter(interpreters), "")
    is_broken_json = yield from follows(cursor, '{"')
    if name not in interpreters or is_broken_json or (yield from cursor.at_end()):
        raise Mismatch
    yield from cursor.take("\n")
    call.name = name
    key = next(iter(call.schema.keys()), "code")
    call.write(f'{{{tojson(key)}: "')
    until = markers(*ends, *cursor.stops)
    is_closed = yield from cursor.scan(until, lambda text: call.write(escape(text)))
    if cursor.cut and not is_closed:
        raise Mismatch
    call.write('"}')
