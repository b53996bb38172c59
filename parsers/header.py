"""The text of a call before its arguments."""

import re
from dataclasses import dataclass

from parsers.damage.names import CALL_ID, INDEX, sole_name, tool_name
from parsers.damage.shapes import Shape
from parsers.format import Code, Envelope, Literal, Tags
from parsers.pattern import HOLE, match, trigger
from parsers.read.cursor import Mismatch, Reader, markers
from parsers.read.grammar import is_markup
from parsers.source import Source

MAX_HEADER = 200

_CONTROL_TOKEN = re.compile(r"<\|\w+\|>")


@dataclass(frozen=True)
class Header:
    name: str = ""
    id: str = ""
    self_closing: bool = False
    repair: str = ""


def read_header(source: Source, shape: Shape) -> Reader[Header]:
    """After a Mismatch the cursor is as far as any spelling was matched."""
    cursor = source.cursor
    start = furthest = cursor.tell()
    for head in (*shape.heads, *_self_closing(shape)):
        try:
            holes = yield from match(cursor, head, source.names, any_name=shape.trusted)
        except Mismatch:
            furthest = max(furthest, cursor.tell())
            cursor.seek(start)
        else:
            return _header(source, shape, holes, self_closing=head not in shape.heads)
    if name := (yield from _garbled(source, shape)):
        return Header(name, repair="a garbled header")
    cursor.seek(furthest)
    raise Mismatch("the call's header cannot be read")


def _self_closing(shape: Shape) -> tuple[str, ...]:
    head = shape.heads[0].rstrip()
    if isinstance(shape.arguments, Tags) and head.endswith('">'):
        return (head.removesuffix(">") + "/>",)
    return ()


def _header(source: Source, shape: Shape, holes: dict[str, str], *, self_closing: bool) -> Header:
    written, glued = holes.get("name", ""), ""
    # Where an index or an id is missing, it may have stuck to the name.
    if "{index}" in shape.heads[0] and "index" not in holes:
        glued = INDEX
    elif "{id}" in shape.heads[0] and "id" not in holes:
        glued = CALL_ID
    name = tool_name(written, source.tools, glued)
    if glued == INDEX and source.tools and name not in source.tools:
        raise Mismatch("the call's header holds an id and no tool's name")
    repair = "" if name == written else "a decorated name"
    return Header(name, holes.get("id", ""), self_closing, repair)


def _garbled(source: Source, shape: Shape) -> Reader[str]:
    """Consume a header in another spelling, if it holds an offered name and nothing else."""
    cursor, head = source.cursor, shape.heads[0]
    if shape.bare or isinstance(shape.arguments, Envelope | Code) or not is_markup(trigger(head)):
        return ""
    yield from cursor.spaces()
    if not (yield from cursor.take(trigger(head))):
        return ""
    ends = (arguments_opener(shape), *source.grammar.closers)
    text = yield from cursor.preview(markers(*ends, *cursor.stops), MAX_HEADER)
    cursor.advance(len(text))
    if not (yield from cursor.comes(*ends)):
        return ""
    words = source.grammar.header_words
    return sole_name(_CONTROL_TOKEN.sub(" ", text), source.names, words, "{index}" in head)


def arguments_opener(shape: Shape) -> str:
    """The text by which the start of the arguments is spotted."""
    if isinstance(shape.arguments, Tags | Literal):
        return HOLE.split(shape.arguments.open)[0].strip()
    return "{"
