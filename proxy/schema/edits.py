"""Changes to single values of a JSON text that leave every other byte as it was."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

Key = str | int
Path = tuple[Key, ...]

# With Decimal, no number is rounded and none becomes infinite.
_DECODER = json.JSONDecoder(parse_float=Decimal)
_SPACE = re.compile(r"\s*")
_COLON = re.compile(r"\s*:\s*")
_COMMA = re.compile(r"\s*(?:,\s*)?")


@dataclass(frozen=True)
class Replace:
    json: str
    phrase: str
    then: "Edit | None" = None  # to be made in `json` itself


@dataclass(frozen=True)
class Drop:
    phrase: str


@dataclass(frozen=True)
class Within:
    """Edits to the members of an object or the items of an array."""

    edits: Mapping[Key, "Edit"]


Edit = Replace | Drop | Within


def exact_value(text: str) -> Any:
    return _DECODER.decode(text)


def place(path: Path) -> str:
    if not path:
        return "the top level"
    return f"property {'.'.join(map(str, path))!r}"


def phrases(edit: Edit | None, path: Path = ()) -> Iterator[str]:
    if isinstance(edit, Within):
        for key, inner in edit.edits.items():
            yield from phrases(inner, (*path, key))
    elif edit:
        yield f"{place(path)}: {edit.phrase}"
    if isinstance(edit, Replace):
        yield from phrases(edit.then, path)


def apply(text: str, edit: Edit | None) -> str:
    start = _skip(_SPACE, text, 0)
    pieces = [text[:start]]
    end = _value(text, start, edit, pieces)
    return "".join(pieces) + text[end:]


def _value(text: str, start: int, edit: Edit | None, pieces: list[str]) -> int:
    """Add the value at `start` to `pieces`, edited, and return where it ended."""
    if isinstance(edit, Within) and text[start] in "{[":
        return _container(text, start, edit, pieces)
    _, end = _DECODER.raw_decode(text, start)
    pieces.append(apply(edit.json, edit.then) if isinstance(edit, Replace) else text[start:end])
    return end


def _container(text: str, start: int, within: Within, pieces: list[str]) -> int:
    at = end = _skip(_SPACE, text, start + 1)
    pieces.append(text[start:at])
    index, wrote_one = 0, False
    while text[at] not in "}]":
        key: Key = index
        value_at = at
        if text[start] == "{":
            key, key_end = _DECODER.raw_decode(text, at)
            value_at = _skip(_COLON, text, key_end)
        edit = within.edits.get(key)
        if isinstance(edit, Drop):
            end = _value(text, value_at, None, [])
        else:
            comma = text[end:at] if wrote_one else ""
            pieces.append(comma + text[at:value_at])
            end = _value(text, value_at, edit, pieces)
            wrote_one = True
        at = _skip(_COMMA, text, end)
        index += 1
    pieces.append(text[end : at + 1])
    return at + 1


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at
