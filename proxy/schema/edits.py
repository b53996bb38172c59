"""Changes to single values of a JSON text that leave every other byte as it was."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from parsers.values import parts

Key = str | int
Path = tuple[Key, ...]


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
    start, end = len(text) - len(text.lstrip()), len(text.rstrip())
    return text[:start] + _edited(text, start, end, edit) + text[end:]


def _edited(text: str, start: int, end: int, edit: Edit | None) -> str:
    """The value between `start` and `end`."""
    if isinstance(edit, Replace):
        return apply(edit.json, edit.then)
    if not isinstance(edit, Within) or text[start] not in "{[":
        return text[start:end]
    after = end - len(text[start + 1 : end].lstrip())
    pieces = [text[start:after]]
    for key, value_start, value_end in parts(text, start):
        inner = edit.edits.get(key)
        if not isinstance(inner, Drop):
            before = text[after:value_start]  # a comma, and any key
            is_first = len(pieces) == 1
            pieces.append(before.lstrip(", \t\r\n") if is_first else before)
            pieces.append(_edited(text, value_start, value_end, inner))
        after = value_end
    return "".join(pieces) + text[after:end]
