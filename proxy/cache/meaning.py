"""What a message says, whatever a client has done to its spelling."""

import hashlib
import json
from collections.abc import Mapping
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context
from typing import Any

from proxy.conversation import FoundTools, Media, Message
from proxy.prompt.pacing import checkpoint

Schemas = Mapping[str, Any]  # of each tool's arguments, by its name

_EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)


def digest(*texts: str) -> str:
    joined = "".join([f"{len(text)}:{text}" for text in texts])
    return hashlib.sha256(joined.encode(errors="surrogatepass")).hexdigest()[:32]


def meaning(message: Message, schemas: Schemas) -> str:
    """A digest that ignores ids, reasoning, outer whitespace and the spelling of arguments."""
    checkpoint()
    name = "" if message.role == "assistant" else message.name
    said = [message.role, name, message.text.strip()]
    for part in message.parts:
        if isinstance(part, Media):
            said += ["media", part.data]
        elif isinstance(part, FoundTools):
            said += ["found", *part.names]
    for call in message.calls:
        said += ["call", call.name, _canonical(call.arguments, schemas.get(call.name))]
    return digest(*said)


def _number(text: str) -> dict[str, str]:
    """`2`, `2.0` and `0.2e1` are one number, and no digit of a long one is lost."""
    return {"\0number": str(_EXACT.create_decimal(text).normalize(_EXACT))}


_DECODER = json.JSONDecoder(parse_float=_number, parse_int=_number)
_ENCODER = json.JSONEncoder(sort_keys=True)


def _canonical(arguments: str, schema: Any) -> str:
    try:
        value = _DECODER.decode(arguments.strip() or "{}")
        return _ENCODER.encode(_without_defaults(value, schema))
    except (ValueError, ArithmeticError, RecursionError):
        return arguments


def _without_defaults(value: Any, schema: Any) -> Any:
    """Some clients, such as Claude Code, send a call back with the defaults filled in."""
    if not isinstance(schema, dict):
        return value
    if isinstance(value, list):
        return [_without_defaults(item, schema.get("items")) for item in value]
    properties = schema.get("properties")
    if not (isinstance(value, dict) and isinstance(properties, dict)):
        return value
    return {
        key: _without_defaults(item, properties.get(key))
        for key, item in value.items()
        if not _is_default(item, properties.get(key))
    }


def _is_default(value: Any, schema: Any) -> bool:
    if not (isinstance(schema, dict) and "default" in schema):
        return False
    return bool(value == _DECODER.decode(json.dumps(schema["default"])))
