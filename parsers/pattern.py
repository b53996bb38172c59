"""A format's literal text with holes: how it is cut into markers, matched and filled."""

import re
from collections.abc import Sequence
from functools import lru_cache

from parsers.read.cursor import Cursor, Mismatch, Reader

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
_HOLES = frozenset(("{name}", "{id}", "{index}", "{key}", "{type}"))
_ALPHANUMERIC = re.compile(r"[A-Za-z0-9]*")
_SPACED_NAME = re.compile(r"\s\{name\}")
_ELEMENT = re.compile(r"</?[a-z][\w:-]*>")
_TAG_NAME = re.compile(r"[^\n<>\u2060]*")  # U+2060 breaks a marker that a client's text spells
_MAX_TAG = 64
_NAME_CHAR = re.compile(r"[\w.-]")


def is_markup(text: str) -> bool:
    """Whether `text` holds a marker, as opposed to only words, brackets or a fence."""
    return "<" in text or bool(MARKER.search(text))


def is_element(marker: str) -> bool:
    """Whether `marker` is spelled like a tag of HTML or XML, which an answer may well hold."""
    return bool(_ELEMENT.fullmatch(marker.strip()))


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


def leading_markers(pattern: str) -> str:
    """`pattern` up to the end of the last marker before its first hole, if it begins with one."""
    literal = HOLE.split(pattern)[0].lstrip()
    if not (literal.startswith("<") or MARKER.match(literal)):
        return ""
    ends = [marker.end() for marker in MARKER.finditer(literal)]
    return literal[: max(ends, default=literal.rfind(">") + 1)]


@lru_cache(maxsize=1024)
def pieces(closer: str, opener: str = "") -> tuple[str, ...]:
    """Cut before each marker, so that a missing one does not hide the rest.

    A marker that `opener` has too closes nothing by itself, and stays with its neighbour.
    """
    found: list[str] = []
    start = 0
    for end in (*(marker.start() for marker in MARKER.finditer(closer)), len(closer)):
        piece = closer[start:end].strip()
        if piece and (end == len(closer) or not opener.startswith(piece)):
            found.append(closer[start:end])
            start = end
    if len(found) > 1 and found[-1].strip() in opener:
        found[-2:] = ["".join(found[-2:])]
    return tuple(found)


@lru_cache(maxsize=256)
def _hole_chars(hole: str, following: str) -> re.Pattern[str]:
    """What may fill `hole`, given the first character after it."""
    allowed = r"[^\n<>\"]" if hole == "{key}" else r"[\w.:/-]"
    if following.isalnum() or following in ("", "{"):
        return re.compile(f"{allowed}*")
    return re.compile(f"(?:(?!{re.escape(following)}){allowed})*")


@lru_cache(maxsize=1024)
def _steps(pattern: str) -> tuple[tuple[str, str, str], ...]:
    """Each atom of `pattern`, between the one before it and the one after it."""
    atoms = [atom.group() for atom in _ATOM.finditer(pattern.replace(NAMESPACE, ""))]
    return tuple(zip(["", *atoms], atoms, [*atoms[1:], ""], strict=False))


def match(
    cursor: Cursor, pattern: str, tools: Sequence[str] = (), *, any_name: bool = False
) -> Reader[dict[str, str]]:
    """Read `pattern`, with free whitespace between its parts, and return what filled its holes.

    `{name}` takes one of `tools` (longest first), or with `any_name` whatever looks like a name.
    """
    holes: dict[str, str] = {}
    for previous, atom, following in _steps(pattern):
        gap = yield from cursor.spaces()
        if atom not in _HOLES:
            yield from cursor.expect(atom)
            continue
        chars = _hole_chars(atom, following[:1])
        quote = ""
        if previous == "=":  # models quote an attribute that the format leaves bare
            quote = yield from cursor.take('"')
        if atom == "{name}":
            value = yield from _offered_name(cursor, tools, following)
            # `>>> x` in a pasted Python session is no call to `x`.
            is_in_place = not gap or bool(_SPACED_NAME.search(pattern))
            if any_name and is_in_place and not value:
                value = (yield from cursor.run(chars, MAX_HOLE)).removeprefix(NAMESPACE)
        elif previous not in _HOLES:
            value = (yield from cursor.run(chars, MAX_HOLE)).strip()
        elif gap:
            raise Mismatch
        else:  # the marker between two holes was dropped
            value = yield from cursor.run(_ALPHANUMERIC, MAX_HOLE)
        is_closing_tag = previous == "<" and value.startswith("/")
        is_bare_key = atom == "{key}" and not quote
        is_self_closing_tag = is_bare_key and following == ">" and value.endswith("/")
        if not value or is_closing_tag or is_self_closing_tag:
            raise Mismatch
        yield from cursor.expect(quote)
        holes[atom[1:-1]] = value
    return holes


def _offered_name(cursor: Cursor, tools: Sequence[str], following: str) -> Reader[str]:
    """Consume the name of one of `tools`, in any letter case, if it stands here whole."""
    initial = (yield from cursor.peek()).lower()
    start = cursor.tell()
    for tool in tools:
        for spelling in (tool, NAMESPACE + tool):
            if spelling[:1].lower() != initial or not (
                yield from cursor.sees_in_any_case(spelling)
            ):
                continue
            cursor.advance(len(spelling))
            after = yield from cursor.peek()
            goes_on = _NAME_CHAR.match(after) and after != following[:1]
            if HOLE.match(following) or not goes_on:
                return cursor.behind(cursor.tell(), len(tool))
            cursor.seek(start)
    return ""


def take(
    cursor: Cursor, pattern: str, tools: Sequence[str] = (), *, any_name: bool = False
) -> Reader[dict[str, str] | None]:
    """As `match`; or None, with nothing consumed."""
    if _is_ruled_out(cursor, pattern):
        return None
    start = cursor.tell()
    try:
        return (yield from match(cursor, pattern, tools, any_name=any_name))
    except Mismatch:
        cursor.seek(start)
        return None


def follows(
    cursor: Cursor, pattern: str, tools: Sequence[str] = (), *, any_name: bool = False
) -> Reader[bool]:
    """Whether `pattern` comes next. Consumes nothing."""
    return (yield from cursor.look(take(cursor, pattern, tools, any_name=any_name))) is not None


def skip(cursor: Cursor, pattern: str) -> Reader[bool]:
    """Consume `pattern` if it comes next."""
    return bool(pattern.strip()) and (yield from take(cursor, pattern)) is not None


def _is_ruled_out(cursor: Cursor, pattern: str) -> bool:
    """A short cut: the text that has arrived already differs from the pattern's first atom."""
    steps = _steps(pattern)
    return bool(steps) and steps[0][1] not in _HOLES and cursor.differs_from(steps[0][1])


def take_tag(cursor: Cursor) -> Reader[str]:
    """Consume whatever comes next between angle brackets, or is left of that at the text's end."""
    start = cursor.tell()
    has_name = (yield from cursor.take("<")) and (yield from cursor.run(_TAG_NAME, _MAX_TAG))
    if has_name and ((yield from cursor.take(">")) or (yield from cursor.at_input_end())):
        return cursor.slice(start, cursor.tell())
    cursor.seek(start)
    return ""
