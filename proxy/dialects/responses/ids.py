"""The ids of responses and their items.

Whoever has a response's id can read and continue its conversation, so it is random. Its token is
a hash of it. The token names the store's entries and is part of each item's id, so an item can be
found with no entry of its own, and neither gives away the response's id.
"""

import hashlib
import re
import secrets

_ITEM_ID = re.compile(r"[a-z]+_([0-9a-f]{32})[0-9]+")


def new_response_id() -> str:
    return "resp_" + secrets.token_hex(24)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def token_of_response(response_id: str) -> str:
    return digest(b"response " + response_id.encode(errors="replace"))


def item_id(prefix: str, token: str, index: int) -> str:
    return f"{prefix}_{token}{index}"


def token_of_item(item_id: str) -> str | None:
    found = _ITEM_ID.fullmatch(item_id)
    return found[1] if found else None
