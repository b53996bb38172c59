"""Arguments between tags. They have no escaping, so structure decides where a value ends."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from parsers.arguments.draft import Draft
from parsers.arguments.values import MAX_DEPTH, escape, to_json
from parsers.cursor import Cursor, Mismatch, Reader, Sink, markers
from parsers.format import Tags
from parsers.pattern import fill, follows, match, pieces, skip, trigger
from parsers.schema import Schema, type_of
from parsers.spelling import tojson

_CDATA = ("<![CDATA[", "]]>")
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"}
_ALSO_READ = (("'", "&apos;"), ("'", "&#39;"), ('"', "&#34;"))


def typed(text: str, types: set[str]) -> str:
    """The JSON for text whose type only the schema can tell. What fits no type stays a string."""
    decoded = to_json(text)
    if decoded is not None and not decoded.startswith('"'):
        found = type_of(json.loads(decoded))
        if found in types or (found == "number" and types & {"integer", "string"} == {"integer"}):
            return decoded
        # With no word from the schema, `(1)` and `None` are more likely text than Python.
        if not types and (decoded == text.strip() or text.lstrip()[0] in "[{"):
            return decoded
    return tojson(text)


def _unescape(text: str) -> str:
    for char, entity in (*_ALSO_READ, *reversed(_ENTITIES.items())):
        text = text.replace(entity, char)
    return text


def _key_is_attribute(syntax: Tags) -> bool:
    return '"{key}"' in syntax.open


@dataclass
class TagReader:
    cursor: Cursor
    syntax: Tags
    draft: Draft
    call_close: str
    call_ends: Callable[[], Reader[bool]]  # the call's closers are next, and no prose after them

    def read(self) -> Reader[None]:
        if (yield from follows(self.cursor, self.syntax.open)):
            yield from self._children(self.draft.schema(), self.call_close, 0, as_list=False)

    def _children(self, schema: Schema, close: str, depth: int, *, as_list: bool) -> Reader[None]:
        cursor, write = self.cursor, self.draft.write
        if depth > MAX_DEPTH:
            raise Mismatch
        seen: set[str] = set()
        count = 0
        write("[" if as_list else "{")
        while holes := (yield from cursor.attempt(match(cursor, self.syntax.open))):
            key = _unescape(holes["key"]) if _key_is_attribute(self.syntax) else holes["key"]
            if key in seen and not as_list:
                raise Mismatch
            seen.add(key)
            write((", " if count else "") + ("" if as_list else tojson(key) + ": "))
            inner = schema.item(count) if as_list else schema.member(key)
            if not (yield from self._nested(inner, key, depth)):
                yield from self._leaf(holes, inner.types(), close, schema, seen)
            yield from skip(cursor, self.syntax.separator)
            count += 1
        write("]" if as_list else "}")

    def _nested(self, schema: Schema, key: str, depth: int) -> Reader[bool]:
        syntax, types = self.syntax, schema.types()
        if not syntax.item or (types and not types & {"array", "object"}):
            return False
        if not (yield from follows(self.cursor, syntax.open)):
            return False
        items = yield from follows(self.cursor, fill(syntax.open, key=syntax.item))
        close = fill(syntax.close, key=key)
        as_list = items and ("array" in types or not types)
        yield from self._children(schema, close, depth + 1, as_list=as_list)
        yield from match(self.cursor, close)
        return True

    def _leaf(
        self, holes: dict[str, str], types: set[str], close: str, parent: Schema, seen: set[str]
    ) -> Reader[None]:
        syntax, write = self.syntax, self.draft.write
        if "type" in holes:
            is_string = holes["type"] == syntax.string_type
            types = {"string"} if is_string else set()
        if types == {"string"} and syntax.strings == "raw":
            write('"')
            yield from self._text(holes["key"], close, parent, seen, lambda t: write(escape(t)))
            write('"')
            return
        parts: list[str] = []
        yield from self._text(holes["key"], close, parent, seen, parts.append)
        write(self._decode("".join(parts), types))

    def _decode(self, text: str, types: set[str]) -> str:
        strings = self.syntax.strings
        if strings == "json" and (decoded := to_json(text)) is not None:
            return decoded
        if strings == "cdata" and text.startswith(_CDATA[0]) and text.endswith(_CDATA[1]):
            text = text[len(_CDATA[0]) : -len(_CDATA[1])]
        if strings == "xml":
            text = _unescape(text)
        if self.syntax.item and not text.strip() and "string" not in types:
            text = "[]" if "array" in types else "{}" if "object" in types else text
        return typed(text, types)

    def _text(
        self, key: str, outer_close: str, parent: Schema, seen: set[str], sink: Sink
    ) -> Reader[None]:
        """One value's raw text, without exactly the format's padding, and its closer."""
        cursor, syntax = self.cursor, self.syntax
        close = fill(syntax.close, key=key)
        padding = close[: len(close) - len(close.lstrip())]
        next_key = trigger(syntax.open) if padding else ""
        ends = [end for end in (trigger(close), trigger(self.call_close), next_key) if end]
        until = markers(*ends, *(padding + end for end in ends))
        yield from cursor.take(syntax.open[len(syntax.open.rstrip()) :])
        while (yield from cursor.scan(until, sink)):
            start = cursor.tell()
            padded = yield from cursor.take(padding)
            if (yield from skip(cursor, close)) and (yield from self._structure(outer_close)):
                return
            cursor.seek(start + len(padded))
            # The model forgot the closer: the call is over, or a new line opens another argument.
            if (yield from self.call_ends()):
                return
            if padded and (holes := (yield from cursor.attempt(match(cursor, syntax.open)))):
                cursor.seek(start)
                if holes["key"] not in seen and holes["key"] in parent.keys():  # noqa: SIM118
                    return
            cursor.seek(start)
            sink((yield from cursor.char()))
        raise Mismatch

    def _structure(self, outer_close: str) -> Reader[bool]:
        """Whether what comes next may follow a value."""
        cursor, syntax = self.cursor, self.syntax
        return (
            (yield from follows(cursor, syntax.separator + syntax.open))
            or (
                bool(outer_close.strip())
                and (yield from follows(cursor, pieces(outer_close, syntax.open)[0]))
            )
            or (yield from self.call_ends())
            or (yield from cursor.at_end())
        )


def write(syntax: Tags, arguments: Mapping[str, Any], open_key: str | None = None) -> str:
    """The arguments; or, with `open_key`, the arguments up to that one's value."""
    tags = [_tag(syntax, key, value) for key, value in arguments.items()]
    if open_key is not None:  # the model says the type, where the format has one
        tags.append(fill(syntax.open, key=open_key).partition("{type}")[0])
    return syntax.separator.join(tags)


def _tag(syntax: Tags, key: str, value: Any) -> str:
    if _key_is_attribute(syntax):
        key = key.translate(str.maketrans(_ENTITIES))
    kind = syntax.other_type or type_of(value).replace("integer", "number")
    opener = fill(syntax.open, key=key, type=syntax.string_type if isinstance(value, str) else kind)
    return opener + _value(syntax, value) + fill(syntax.close, key=key)


def _value(syntax: Tags, value: Any) -> str:
    if syntax.item and isinstance(value, dict):
        return write(syntax, value)
    if syntax.item and isinstance(value, list):
        return syntax.separator.join(_tag(syntax, syntax.item, item) for item in value)
    text = value if isinstance(value, str) and syntax.strings != "json" else tojson(value)
    if syntax.strings == "xml":
        return text.translate(str.maketrans(_ENTITIES))
    if syntax.strings == "cdata" and isinstance(value, str) and set(value) & set("<&\n"):
        return text.join(_CDATA)
    return text
