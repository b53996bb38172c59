"""Arguments between tags. `tag_value` decides where each value ends."""

import json
from collections.abc import Mapping
from typing import Any

from parsers.arguments.loose_json import MAX_DEPTH, escape, to_json
from parsers.arguments.partial import PartialCall
from parsers.arguments.tag_value import CDATA, Parent, TagValue, open_tag
from parsers.damage.closers import Closers
from parsers.format import Tags
from parsers.pattern import fill, follows, match, skip
from parsers.read.cursor import Mismatch, Reader
from parsers.schema import Schema, type_of
from parsers.values import tojson

_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"}
_ALSO_READ = (("'", "&apos;"), ("'", "&#39;"), ('"', "&#34;"))


def typed(text: str, types: set[str]) -> str:
    """The JSON for text whose type only the schema can tell. What fits no type stays a string."""
    decoded = to_json(text)
    if decoded is None or decoded.startswith('"'):
        return tojson(text)
    found = type_of(json.loads(decoded))
    if not types:  # with no word from the schema, `(1)` and `None` are more likely text than Python
        fits = decoded == text.strip() or text.lstrip().startswith(("[", "{"))
    elif found == "number" and "string" not in types:  # `2.0` may stand for an integer
        fits = bool(types & {"number", "integer"})
    else:
        fits = found in types
    return decoded if fits else tojson(text)


def _unescape(text: str) -> str:
    for char, entity in (*_ALSO_READ, *reversed(_ENTITIES.items())):
        text = text.replace(entity, char)
    return text


def _key_is_attribute(syntax: Tags) -> bool:
    return '"{key}"' in syntax.open


class TagReader:
    """Reads a call's arguments, up to its closers."""

    def __init__(self, syntax: Tags, call: PartialCall, closers: Closers) -> None:
        self._cursor = closers.source.cursor
        self._syntax = syntax
        self._call = call
        self._closers = closers

    def read(self) -> Reader[None]:
        if (yield from follows(self._cursor, self._syntax.open)):
            yield from self._children(Parent(self._call.schema), 0, as_list=False)

    def _children(self, parent: Parent, depth: int, *, as_list: bool) -> Reader[None]:
        cursor, call = self._cursor, self._call
        if depth > MAX_DEPTH:
            raise Mismatch("the value is nested too deeply")
        suspects: list[tuple[str, str]] = []  # a key, and what follows a closer in its value
        count = 0
        call.write("[" if as_list else "{")
        while tag := (yield from open_tag(cursor, self._syntax)):
            key = _unescape(tag.key) if _key_is_attribute(self._syntax) else tag.key
            call.write(", " if count else "")
            if depth == 0:
                call.begin(key)
            if as_list:
                schema = parent.schema.item(count)
            elif key in parent.seen:
                raise Mismatch(f"the key {key!r} is given twice")
            else:
                schema = parent.schema.member(key)
                parent.seen.add(key)
                call.write(tojson(key) + ": ")
            if not (yield from self._nested(schema, key, depth)):
                value = TagValue(self._syntax, tag, parent, self._closers, call)
                yield from self._leaf(value, self._types(tag.type, schema))
                suspects += [(tag.key, after) for after in value.after_strays]
                if depth == 0 and not (value.is_plain or call.may_take(key)):
                    raise Mismatch("an argument that the tool does not take may be damaged markup")
            if depth == 0:
                call.end()
                call.confirm()
            yield from skip(cursor, self._syntax.separator)
            count += 1
        self._check(suspects, parent)
        call.write("]" if as_list else "}")

    def _check(self, suspects: list[tuple[str, str]], parent: Parent) -> None:
        """A closer inside a value was a real one, if an argument that is missing came after it."""
        for key, after in suspects:
            if parent.was_lost_in(after, self._syntax):
                self._call.blame(key)
                raise Mismatch("an argument's opener is missing or misspelt")

    def _types(self, attribute: str, schema: Schema) -> set[str]:
        """A type attribute decides a value's type, and then the schema."""
        if not attribute:
            return schema.types()
        if attribute == self._syntax.string_type:
            return {"string"}
        return set()

    def _nested(self, schema: Schema, key: str, depth: int) -> Reader[bool]:
        """A list or an object, in a format whose tags nest."""
        syntax, types = self._syntax, schema.types() or {"array", "object"}
        may_nest = syntax.item and types & {"array", "object"}
        if not may_nest or not (yield from follows(self._cursor, syntax.open)):
            return False
        has_items = yield from follows(self._cursor, fill(syntax.open, key=syntax.item))
        parent = Parent(schema, fill(syntax.close, key=key))
        yield from self._children(parent, depth + 1, as_list=has_items and "array" in types)
        yield from match(self._cursor, parent.close)
        return True

    def _leaf(self, value: TagValue, types: set[str]) -> Reader[None]:
        write = self._call.write
        if types == {"string"} and self._syntax.strings == "raw":
            write('"')
            yield from value.read(lambda text: write(escape(text)))
            write('"')
            return
        parts: list[str] = []
        yield from value.read(parts.append)
        text = "".join(parts)
        if value.has_strays and not self._may_be_raw(types) and to_json(text) is None:
            raise Mismatch("a value that cannot be text holds a closer")
        write(self._decode(text, types))

    def _may_be_raw(self, types: set[str]) -> bool:
        if self._syntax.strings == "json":
            return False
        return not types or "string" in types

    def _decode(self, text: str, types: set[str]) -> str:
        strings = self._syntax.strings
        if strings == "json" and (decoded := to_json(text)) is not None:
            return decoded
        if strings == "json" and text.lstrip().startswith('"'):
            raise Mismatch("a value in quotes cannot be read")
        if strings == "cdata" and text.startswith(CDATA.open) and text.endswith(CDATA.close):
            text = text.removeprefix(CDATA.open).removesuffix(CDATA.close)
        if strings == "xml":
            text = _unescape(text)
        return self._empty_container(text, types) or typed(text, types)

    def _empty_container(self, text: str, types: set[str]) -> str | None:
        """Where tags nest, a list or an object with nothing in it is written as no text."""
        if not self._syntax.item or text.strip() or "string" in types:
            return None
        if "array" in types:
            return "[]"
        return "{}" if "object" in types else None


def write(syntax: Tags, arguments: Mapping[str, Any], open_key: str | None = None) -> str:
    """The arguments; or, with `open_key`, the arguments up to that one's value."""
    tags = [_tag(syntax, key, value) for key, value in arguments.items()]
    if open_key:  # the model says the type, where the format has one
        tags.append(fill(syntax.open, key=open_key).partition("{type}")[0])
    return syntax.separator.join(tags)


def _tag(syntax: Tags, key: str, value: Any) -> str:
    if _key_is_attribute(syntax):
        key = key.translate(str.maketrans(_ENTITIES))
    if isinstance(value, str):
        kind = syntax.string_type
    else:
        kind = syntax.other_type or type_of(value).replace("integer", "number")
    opener = fill(syntax.open, key=key, type=kind)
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
        return CDATA.open + text + CDATA.close
    return text
