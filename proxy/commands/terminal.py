"""Printing text that came from a model, a server or a template, and asking the user to choose."""

import os
import sys
import unicodedata
from collections.abc import Mapping
from typing import TypeVar

from proxy.errors import ConfigError

T = TypeVar("T")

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


def tell(text: str) -> None:
    """On standard error, since standard output belongs to an agent or a report."""
    print("callwright:", visible(text), file=sys.stderr)


def has_user() -> bool:
    """Whether somebody is at a terminal, to read a question and answer it."""
    return sys.stdin.isatty() and sys.stderr.isatty()


def wait_for_enter(purpose: str) -> None:
    if has_user():
        tell(f"press Enter to {purpose}")
        sys.stdin.readline()


def choose(subject: str, choices: Mapping[str, T]) -> T:
    """Each choice is under the flags that pick it. With nobody to ask, the error lists those."""
    if len(choices) == 1:
        return next(iter(choices.values()))
    listed = "".join(f"\n  {flags}" for flags in choices)
    undecided = ConfigError(f"there are several {subject}. Choose one by adding:{listed}")
    if not has_user():
        raise undecided
    numbered = {str(number): flags for number, flags in enumerate(choices, 1)}
    menu = "".join(f"\n  {number}. {flags}" for number, flags in numbered.items())
    tell(f"there are several {subject}:{menu}")
    while True:
        print(f"Which one? [1-{len(numbered)}] ", end="", file=sys.stderr, flush=True)
        answer = sys.stdin.readline()
        if not answer:
            raise undecided
        if flags := numbered.get(answer.strip().rstrip(".")):
            return choices[flags]
