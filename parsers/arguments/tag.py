"""An argument's opener in a format of tags, and the object that it stands in."""

from dataclasses import dataclass, field

from parsers.format import Tags
from parsers.pattern import MARKER, match
from parsers.read.cursor import Cursor, Mismatch, Reader
from parsers.schema import Schema


@dataclass(frozen=True)
class Tag:
    """An argument's opener, as it was written."""

    key: str
    type: str
    text: str
    is_whole: bool = True


@dataclass(frozen=True)
class Place:
    """The object or list that a value is in."""

    schema: Schema
    close: str = ""  # its own closer, where tags nest
    seen: set[str] = field(default_factory=set)

    def awaits(self, key: str) -> bool:
        return key not in self.seen and key in self.schema.keys()  # noqa: SIM118 - not a dict

    def required(self) -> set[str]:
        """The keys that have to be given; all of them, if the schema does not say."""
        lists = [branch.get("required") for branch in self.schema.branches]
        if not any(isinstance(keys, list) for keys in lists):
            return set(self.schema.keys())
        return {str(key) for keys in lists if isinstance(keys, list) for key in keys}


def open_tag(cursor: Cursor, syntax: Tags, schema: Schema) -> Reader[Tag | None]:
    """Consume an argument's opener. After a declared key, its last marker may be missing."""
    start = cursor.tell()
    holes = yield from cursor.attempt(match(cursor, syntax.open))
    is_whole = holes is not None
    if holes is None:
        holes = yield from cursor.attempt(_shortened_opener(cursor, syntax, schema))
    if holes is None:
        return None
    text = cursor.slice(start, cursor.tell()).strip()
    return Tag(holes["key"], holes.get("type", ""), text, is_whole)


def _shortened_opener(cursor: Cursor, syntax: Tags, schema: Schema) -> Reader[dict[str, str]]:
    after_key = MARKER.findall(syntax.open.partition("{key}")[2])
    if len(after_key) < 2:
        raise Mismatch
    shortened = syntax.open.rpartition(after_key[-1])[0]
    holes = yield from match(cursor, shortened)
    if holes["key"] not in schema.keys():  # noqa: SIM118 - not a dict
        raise Mismatch
    yield from cursor.take(trailing_space(shortened) or "\n")
    return holes


def leading_space(text: str) -> str:
    return text.removesuffix(text.lstrip())


def trailing_space(text: str) -> str:
    return text.removeprefix(text.rstrip())
