"""A format's literal text with holes: how it is cut into markers, matched and filled."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from parsers.cursor import Cursor, Mismatch, Reader

# What a special token looks like: <tag>, [TAG], MiniMax's ]~b], or other brackets around a word.
MARKER = re.compile(
    r"<+[^<>\s{}]+>+"
    r"|\[\[[^\[\]\s{}]+\]\]|\[[/|]?[A-Z_][A-Z_0-9]+\|?\]"
    r"|\]<\]\w+\[>\[|[\[\]](?:~!?[a-z]|[a-z]~)[\[\]]"
    r"|[«‹⟦⟨⟪◁【〈《〔][^\s{}»›⟧⟩⟫▷】〉》〕]+[»›⟧⟩⟫▷】〉》〕]"
)
HOLE = re.compile(r"\{(name|id|index|key|type)\}")
NAMESPACE = "functions."  # some models put it before a tool's name, and some forget it
MAX_HOLE = 256

_ATOM = re.compile(rf"{HOLE.pattern}|{MARKER.pattern}|\w+|\S")
_ALPHANUMERIC = re.compile(r"[A-Za-z0-9]*")
_NAME_CHAR = re.compile(r"[\w.-]")


def fill(pattern: str, **values: str) -> str:
    return HOLE.sub(lambda hole: values.get(hole[1], hole[0]), pattern)


@lru_cache(maxsize=1024)
def trigger(pattern: str) -> str:
    """The text by which a pattern is spotted: up to its first hole, space or marker's end."""
    lead = HOLE.split(pattern.replace(NAMESPACE + "{name}", "{name}"))[0].split()
    if not lead:
        return ""
    marker = MARKER.match(lead[0])
    return marker.group() if marker else lead[0]


@lru_cache(maxsize=1024)
def pieces(closer: str, opener: str = "") -> tuple[str, ...]:
    """Cut before each marker, so that a missing one does not hide the rest.

    A marker that `opener` begins with too closes nothing by itself, and stays with the next.
    """
    found, start = [], 0
    for end in (*(marker.start() for marker in MARKER.finditer(closer)), len(closer)):
        piece = closer[start:end].strip()
        if piece and (end == len(closer) or not opener.startswith(piece)):
            found.append(closer[start:end])
            start = end
    return tuple(found)


@lru_cache(maxsize=1024)
def _atoms(pattern: str) -> tuple[str, ...]:
    return tuple(atom.group() for atom in _ATOM.finditer(pattern.replace(NAMESPACE, "")))


@lru_cache(maxsize=256)
def _hole_chars(hole: str, following: str) -> re.Pattern[str]:
    allowed = r"[^\n<>/\"]" if hole == "{key}" else r"[\w.:/-]"
    if hole == "{key}" and following in ('"', "<"):
        allowed = r"[^\n<>\"]"  # a slash cannot be the start of a closing tag here
    ending = "" if following.isalnum() or following in ("", "{") else re.escape(following)
    return re.compile(f"(?:(?!{ending}){allowed})*" if ending else f"{allowed}*")


def match(
    cursor: Cursor, pattern: str, tools: Sequence[str] = (), *, any_name: bool = False
) -> Reader[dict[str, str]]:
    """Read `pattern`, with free whitespace between its parts, and return what filled its holes.

    `{name}` takes one of `tools` (longest first), or with `any_name` whatever looks like a name.
    """
    holes: dict[str, str] = {}
    atoms = _atoms(pattern)
    for position, atom in enumerate(atoms):
        gap = yield from cursor.spaces()
        following = atoms[position + 1] if position + 1 < len(atoms) else ""
        if not HOLE.fullmatch(atom):
            yield from cursor.expect(atom)
            continue
        chars = _hole_chars(atom, following[:1])
        quote = (yield from cursor.take('"')) if atoms[position - 1 : position] == ("=",) else ""
        if atom == "{name}":
            # `>>> x` in a pasted Python session is no call to `x`.
            exact = not gap or " {name}" in pattern or "\n{name}" in pattern
            value = yield from _name(cursor, chars, tools, any_name and exact, following)
        elif position and HOLE.fullmatch(atoms[position - 1]):  # the marker between was dropped
            value = "" if gap else (yield from cursor.run(_ALPHANUMERIC, MAX_HOLE))
        else:
            value = (yield from cursor.run(chars, MAX_HOLE)).strip()
        if not value:
            raise Mismatch
        yield from cursor.expect(quote)
        holes[atom[1:-1]] = value
    return holes


def _name(
    cursor: Cursor, chars: re.Pattern[str], tools: Sequence[str], any_name: bool, following: str
) -> Reader[str]:
    initial = yield from cursor.peek()
    start = cursor.tell()
    for tool in tools:
        for spelling in (tool, NAMESPACE + tool):
            if spelling[:1] == initial and (yield from cursor.take(spelling)):
                after = yield from cursor.peek()
                if HOLE.match(following) or after == following[:1] or not _NAME_CHAR.match(after):
                    return tool
                cursor.seek(start)
    if not any_name:
        raise Mismatch
    return (yield from cursor.run(chars, MAX_HOLE)).removeprefix(NAMESPACE)


def follows(cursor: Cursor, pattern: str, tools: Sequence[str] = ()) -> Reader[bool]:
    """Whether `pattern` comes next. Consumes nothing."""
    start = cursor.tell()
    found = yield from cursor.attempt(match(cursor, pattern, tools))
    cursor.seek(start)
    return found is not None


def skip(cursor: Cursor, pattern: str) -> Reader[bool]:
    """Consume `pattern` if it comes next."""
    return bool(pattern.strip()) and (yield from cursor.attempt(match(cursor, pattern))) is not None


def clean_name(name: str, tools: Mapping[str, object]) -> str:
    """A tool's name without the namespace or channel that a model glued to it."""
    return name if name in tools else name.partition("<|")[0].strip().removeprefix(NAMESPACE)
