"""How responses lie in the store.

A conversation is a chain of links, and each link holds only the items that it adds:

    link:<token>      {"version": 1, "earlier": [tokens]} newline {"input": [...], "output": [...]}
    response:<token>  {"version": 1} newline {the response, without its output}

`earlier` names the nearest links before it, the nearest first, so that one round trip fetches many.
A client that sends its whole history each time would store it again and again. So the start of
such an input is cut into links that are named by a hash of all that leads to them, which the next
request shares.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from proxy.dialects.fields import Json
from proxy.dialects.responses.ids import digest
from proxy.dialects.wire import dumps

VERSION = 1

_EARLIER_LINKS = 16
_ITEMS_IN_A_SHARED_LINK = 4


@dataclass(frozen=True)
class Entry:
    earlier: tuple[str, ...]
    body: bytes  # it may be large, so it is parsed only where that stalls nobody

    @classmethod
    def parse(cls, value: bytes | None) -> "Entry | None":
        """None also for what a later release wrote."""
        head, _, body = (value or b"").partition(b"\n")
        try:
            header = json.loads(head)
        except ValueError:
            return None
        if not isinstance(header, dict) or header.get("version") != VERSION:
            return None
        return cls(tuple(header.get("earlier", ())), body)

    def content(self) -> Json:
        content: Json = json.loads(self.body)
        return content


def link_key(token: str) -> str:
    return f"link:{token}"


def response_key(token: str) -> str:
    return f"response:{token}"


def after(token: str, earlier: Sequence[str]) -> tuple[str, ...]:
    """The `earlier` of the link that follows this one."""
    return (token, *earlier)[:_EARLIER_LINKS]


@dataclass(frozen=True)
class Draft:
    """A response's entries, as far as the request decides them."""

    shared: dict[str, bytes]
    earlier: tuple[str, ...]
    own_input: bytes

    @classmethod
    def of(cls, earlier: tuple[str, ...], items: list[Json]) -> "Draft":
        shared: dict[str, bytes] = {}
        if earlier:  # the client sent only what is new
            return cls(shared, earlier, dumps(items))
        start = 0
        while len(items) - start > _ITEMS_IN_A_SHARED_LINK:
            link = _link(earlier, dumps(items[start : start + _ITEMS_IN_A_SHARED_LINK]), b"[]")
            token = digest(link)
            shared[link_key(token)] = link
            earlier = after(token, earlier)
            start += _ITEMS_IN_A_SHARED_LINK
        return cls(shared, earlier, dumps(items[start:]))

    def entries(self, token: str, response: Json) -> dict[str, bytes]:
        rest = dumps(response | {"output": []})
        return self.shared | {
            response_key(token): b"%b\n%b" % (dumps({"version": VERSION}), rest),
            link_key(token): _link(self.earlier, self.own_input, dumps(response["output"])),
        }


def _link(earlier: Sequence[str], given: bytes, output: bytes) -> bytes:
    header = dumps({"version": VERSION, "earlier": earlier})
    return b'%b\n{"input":%b,"output":%b}' % (header, given, output)
