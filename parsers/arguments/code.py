"""Raw source code, sent to a code interpreter."""

from parsers.arguments.draft import Draft
from parsers.arguments.values import escape
from parsers.cursor import Cursor, Mismatch, Reader, markers
from parsers.format import Code
from parsers.pattern import follows
from parsers.spelling import tojson


def read(cursor: Cursor, syntax: Code, draft: Draft, ends: tuple[str, ...]) -> Reader[None]:
    """Code up to one of `ends`, or to the end of the turn."""
    name = draft.name or next((tool for tool in syntax.tools if tool in draft.tools), "")
    broken_json = yield from follows(cursor, '{"')
    if name not in syntax.tools or name not in draft.tools or broken_json:
        raise Mismatch
    if (yield from cursor.at_end()):
        raise Mismatch
    yield from cursor.take("\n")
    draft.name = name
    key = next(iter(draft.schema().keys()), "code")
    draft.write(f'{{{tojson(key)}: "')
    until = markers(*ends, *cursor.stops)
    if not (yield from cursor.scan(until, lambda text: draft.write(escape(text)))) and cursor.cut:
        raise Mismatch
    draft.write('"}')
