"""JSON for prompts that keeps a number as the model spelled it, so the prefix cache still holds."""

import json
import re
import secrets
from decimal import Decimal
from typing import Any

_MARK = secrets.token_hex(8)
_MARKED = re.compile(f'"{_MARK}([^"]+)"')


class Spelled(Decimal):
    """A number such as `1.50` or `1e3`, which a float would print differently."""

    text: str

    def __repr__(self) -> str:
        return self.text

    __str__ = __repr__


def _number(text: str) -> float | Spelled:
    if repr(number := float(text)) == text:
        return number
    spelled = Spelled(number)
    spelled.text = text
    return spelled


def _marked(value: object) -> str:
    if not isinstance(value, Spelled):
        raise TypeError(f"{type(value).__name__} has no JSON form")
    return _MARK + value.text


def from_json(text: str) -> Any:
    return json.loads(text, parse_float=_number)


def tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | str | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """The filter as transformers defines it: no ASCII or HTML escaping."""
    text = json.dumps(
        value,
        ensure_ascii=ensure_ascii,
        indent=indent,
        separators=separators,
        sort_keys=sort_keys,
        default=_marked,
    )
    return _MARKED.sub(r"\1", text) if _MARK in text else text
