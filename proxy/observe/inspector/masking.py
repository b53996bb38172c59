"""Takes keys out of all that the inspector shows. It never sees a request's headers."""

import json
import re
from collections.abc import Iterator
from typing import Any

from proxy.schema.edits import Edit, Key, Replace, Within, apply
from proxy.settings import Settings

_SHORTEST_KEY = 8  # a shorter one, such as "ollama" or "EMPTY", is a word that prompts also hold
_HIDDEN = Replace('"********"', "")
# Where clients put the credentials of a hosted MCP server: in the items of two lists.
_ITEM_FIELDS: dict[Key, Edit] = {
    "authorization_token": _HIDDEN,
    "authorization": _HIDDEN,
    "headers": Replace("{}", ""),
}
_LISTS = ("mcp_servers", "tools")
# The same fields and their values, in a body that is not JSON and so has no structure to go by.
_LOOSE_FIELDS = re.compile(
    r"""((?:api_key|authorization(?:_token)?|headers)["']?\s*[:=]\s*)"""
    r"""(?:\{[^}]*\}?|"[^"]*"?|'[^']*'?|[^\s,&]*)"""
)


class Mask:
    def __init__(self, settings: Settings) -> None:
        keys = {key for key in _keys(settings) if key and len(key) >= _SHORTEST_KEY}
        spellings = keys | {json.dumps(key)[1:-1] for key in keys}
        self._spellings = sorted(spellings, key=len, reverse=True)

    def text(self, text: str) -> str:
        """A star for each character of a key, so that offsets into `text` still hold."""
        for spelling in self._spellings:
            text = text.replace(spelling, "*" * len(spelling))
        return text

    def value(self, value: Any) -> Any:
        """JSON with each of its strings masked."""
        if not self._spellings:
            return value
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {key: self.value(member) for key, member in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        return value

    def request(self, body: bytes) -> bytes:
        """Byte for byte but for its keys."""
        try:
            text = body.decode(json.detect_encoding(body), "surrogatepass")
        except UnicodeError:
            text = body.decode(errors="replace")
        masked = self.text(_without_credentials(text))
        return body if masked == text else masked.encode(errors="surrogatepass")


def _without_credentials(text: str) -> str:
    try:
        request = json.loads(text)
    except (ValueError, RecursionError):
        request = None
    if not isinstance(request, dict):
        return _LOOSE_FIELDS.sub(r'\1"********"', text)
    edits = _credentials(request)
    return apply(text, Within(edits)) if edits else text


def _keys(settings: Settings) -> Iterator[str | None]:
    yield settings.api_key
    yield settings.backend_api_key
    for model in settings.models.values():
        yield model.backend_api_key


def _credentials(request: dict[str, Any]) -> dict[Key, Edit]:
    edits: dict[Key, Edit] = {}
    if "api_key" in request:
        edits["api_key"] = _HIDDEN
    for name in _LISTS:
        items = request.get(name)
        if not isinstance(items, list):
            continue
        inner: dict[Key, Edit] = {
            index: Within(_ITEM_FIELDS)
            for index, item in enumerate(items)
            if isinstance(item, dict) and item.keys() & _ITEM_FIELDS
        }
        if inner:
            edits[name] = Within(inner)
    return edits
