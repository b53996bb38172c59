"""The regular expressions of a schema: as clients mean them, and as grammars can take them."""

import re

_CLASS_OR_ESCAPE = re.compile(r"\[(?:\\.|[^\]\\])*\]|\\.", re.DOTALL)
_DASH_BESIDE_SHORTHAND = re.compile(r"-(?=\\[dws])|(\\[dws])-|\\.", re.IGNORECASE | re.DOTALL)
_ESCAPE = re.compile(r"\\.", re.DOTALL)
_IN_ANY_SCRIPT = {r"\w": r"\p{L}\p{M}\p{N}_", r"\d": r"\p{Nd}"}
_IN_ASCII = {"d": "0-9", "w": "A-Za-z0-9_", "s": " "}
# The part of regular expressions that every grammar compiler reads, and that cannot match a quote.
_PORTABLE = re.compile(
    r"(?:[A-Za-z0-9 _@:/,#%&=!~;<>|()+*?-]|\\[.+*?()\[\]|]|\{\d{1,2}(?:,\d{0,2})?\}"
    r"|\[[A-Za-z0-9 _@:/,.#%&=!~+-]+\])+"
)


def with_plain_dashes(pattern: str) -> str:
    r"""`[\w-.]` as JavaScript reads it: a dash beside `\w` is a dash, and makes no range."""

    def escape_dash(found: re.Match[str]) -> str:
        if found[0] == "-":
            return r"\-"
        if shorthand := found[1]:
            return shorthand + r"\-"
        return found[0]

    def in_class(found: re.Match[str]) -> str:
        return _DASH_BESIDE_SHORTHAND.sub(escape_dash, found[0])

    return _CLASS_OR_ESCAPE.sub(in_class, pattern)


def in_any_script(pattern: str) -> str:
    r"""`\w` and `\d` as Python reads them. JSON Schema means only ASCII, which few tools intend."""

    def widen(found: re.Match[str]) -> str:
        part = found[0]
        if part in _IN_ANY_SCRIPT:
            return f"[{_IN_ANY_SCRIPT[part]}]"
        if part.startswith("[^"):  # a wider class would let less through
            return part
        return _ESCAPE.sub(lambda escape: _IN_ANY_SCRIPT.get(escape[0], escape[0]), part)

    return _CLASS_OR_ESCAPE.sub(widen, pattern)


def portable(pattern: str) -> str | None:
    """An anchored pattern that matches only what `pattern` accepts, if there is a simple one."""

    def spell_class(found: re.Match[str]) -> str:
        inner = re.sub(r"\\([dws])", lambda letter: _IN_ASCII[letter[1]], found.group())
        return inner.replace("\\.", ".") if inner.startswith("[") else f"[{inner}]"

    body = pattern.removeprefix("^").removesuffix("$").replace("(?:", "(")
    body = re.sub(r"\[[^\[\]]*\]|\\[dws]", spell_class, body)
    if "(?" in body or not _PORTABLE.fullmatch(body):
        return None
    return f"^({body})$" if "|" in body else f"^{body}$"
