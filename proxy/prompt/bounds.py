"""Bounds on the size of what a template builds.

Most values are checked once they exist. An operation that can multiply the size of its input is
checked before it runs.
"""

import re
from collections.abc import Sized
from typing import Any

from proxy.prompt.failures import LimitError
from proxy.prompt.pacing import checkpoint

MAX_SIZE = 1 << 26  # of any one string or list, and of the prompt

_MAX_WIDTH = 1 << 12
_MAX_INTEGER_BITS = 1 << 14
_PADDING = {"center", "ljust", "rjust", "zfill", "expandtabs", "indent", "batch", "slice", "tojson"}
_FORMATTING = {"format", "format_map", "%"}
_WIDTH = re.compile(r"[%:][^%{}\s\d]*(\d+)")
_COMPUTED_WIDTH = re.compile(r"%[^a-z%]*\*|:[^{}]*\{")
_TOO_LARGE = "the template built a value past the size limit"

GROWING = _PADDING | _FORMATTING | {"replace", "join"}


def checked(value: Any) -> Any:
    checkpoint()
    if isinstance(value, (str, list, tuple)) and len(value) > MAX_SIZE:
        raise LimitError(_TOO_LARGE)
    return value


def check_size(size: int, limit: int = MAX_SIZE) -> None:
    if size > limit:
        raise LimitError(_TOO_LARGE)


def check_growth(name: str, operands: tuple[Any, ...]) -> None:
    """`name` is one of `GROWING`, and its first operand is what it works on."""
    match operands:
        case (_, *arguments) if name in _PADDING:
            for width in arguments:
                if isinstance(width, int):
                    check_size(abs(width), _MAX_WIDTH)
        case (str(layout), *_) if name in _FORMATTING:
            if _COMPUTED_WIDTH.search(layout):
                raise LimitError(_TOO_LARGE)
            for digits in _WIDTH.findall(layout):
                check_size(int(digits[:9]), _MAX_WIDTH)
        case (str(text), str(old), str(new), *_) if name == "replace":
            check_size(text.count(old) * len(new))
        case (Sized() as first, Sized() as second, *_) if name == "join":
            check_size(len(first) * len(second))


def check_product(operator: str, left: Any, right: Any) -> None:
    """`operator` is `*` or `**`."""
    match left, right:
        case int(), int() if operator == "**":
            check_size(left.bit_length() * right, _MAX_INTEGER_BITS)
        case int(), int():
            check_size(left.bit_length() + right.bit_length(), _MAX_INTEGER_BITS)
        case (int(times), Sized() as items) | (Sized() as items, int(times)):
            check_size(times * len(items))
