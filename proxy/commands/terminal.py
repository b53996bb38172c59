"""Printing text that came from a model, a server or a template."""

import os
import sys
import unicodedata

_DIM, _BOLD, _RESET = "\x1b[2m", "\x1b[1m", "\x1b[0m"
_BIDI_CONTROLS = (*range(0x202A, 0x202F), *range(0x2066, 0x206A))
_VISIBLE = {
    code: ascii(chr(code))[1:-1]
    for code in (*range(0xA0), *_BIDI_CONTROLS)
    if unicodedata.category(chr(code)) in ("Cc", "Cf") and chr(code) not in "\n\t"
}


def visible(text: str) -> str:
    """With escape codes spelled out, so that a terminal never acts on them."""
    return text.translate(_VISIBLE)


def show(text: str = "", *, style: str = "", end: str = "\n") -> None:
    text = visible(text)
    if style and sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        text = {"dim": _DIM, "bold": _BOLD}[style] + text + _RESET
    encoding = sys.stdout.encoding
    print(text.encode(encoding, "backslashreplace").decode(encoding), end=end, flush=True)
