"""JSON arguments: on their own after a header, or in one object with the tool's name."""

from parsers.arguments.draft import Draft
from parsers.arguments.values import ValueReader, to_json
from parsers.cursor import Cursor, Mismatch, Reader
from parsers.format import Envelope
from parsers.pattern import clean_name
from parsers.spelling import tojson

_ARGUMENT_KEYS = ("arguments", "parameters")
# Any other key might be an argument in the wrong place, which must not vanish.
_BOOKKEEPING_KEYS = ("type", "id", "index", "call_id", "tool_call_id")


def read_object(cursor: Cursor, draft: Draft) -> Reader[None]:
    """The arguments as an object, or as a string that holds one."""
    yield from cursor.spaces()
    reader = ValueReader(cursor, draft.write)
    if (yield from cursor.sees("{")):
        yield from reader.value()
    elif not (yield from cursor.take("null", "None")):
        inner = yield from reader.text()
        decoded = None if inner is None else to_json(inner.strip() or "{}")
        if decoded is None or not decoded.startswith("{"):
            raise Mismatch
        draft.write(decoded)


def read(cursor: Cursor, syntax: Envelope, draft: Draft, *, trusted: bool) -> Reader[None]:
    """An envelope. Unless `trusted`, it must name an offered tool and have arguments."""
    yield from _members(cursor, syntax, draft, trusted, outermost=True)
    if not draft.name or not (trusted or draft.arguments_at):
        raise Mismatch


def _members(
    cursor: Cursor, syntax: Envelope, draft: Draft, trusted: bool, *, outermost: bool
) -> Reader[None]:
    ignoring = ValueReader(cursor, lambda _: None)
    yield from cursor.spaces()
    yield from cursor.expect("{")
    yield from cursor.spaces()
    while not (yield from cursor.take("}")):
        key = yield from ignoring.key(":")
        draft.begun |= trusted
        yield from cursor.spaces()
        if key == "function" and outermost and (yield from cursor.sees("{")):
            yield from _members(cursor, syntax, draft, trusted, outermost=False)
        elif key in (syntax.arguments_key, *_ARGUMENT_KEYS) and not draft.arguments_at:
            draft.arguments_at = cursor.tell()
            yield from read_object(cursor, draft)
        elif key in (syntax.name_key, "name"):
            name = clean_name((yield from ignoring.text()) or "", draft.tools)
            # A header may have named the tool already, and then the two have to agree.
            if (not trusted and name not in draft.tools) or draft.name not in ("", name):
                raise Mismatch
            draft.name = name
        elif key == syntax.id_key and (written_id := (yield from ignoring.text())) is not None:
            draft.id = written_id
        elif key in (syntax.id_key, *_BOOKKEEPING_KEYS):
            yield from ignoring.value()
        else:
            raise Mismatch
        yield from cursor.spaces()
        if not (yield from cursor.sees("}")):
            yield from cursor.expect(",")
            yield from cursor.spaces()


def write(syntax: Envelope, name: str, call_id: str) -> tuple[str, str]:
    """The envelope's text before and after the arguments."""
    identity = f", {tojson(syntax.id_key)}: {tojson(call_id)}" if syntax.id_key else ""
    return (
        f"{{{tojson(syntax.name_key)}: {tojson(name)}, {tojson(syntax.arguments_key)}: ",
        identity + "}",
    )
