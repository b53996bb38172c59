"""Stored responses: keeping them, and recalling what a request refers to.

The store is asked only by a request that refers to something, and by one that keeps its reply.
The errors are worded as OpenAI's are, since clients look for them to send everything again.

Whoever has a response's id can read and continue its conversation, so the id is random. Its token
is a hash of it. The token names the store's entries and is part of each item's id, so an item can
be found with no entry of its own, and neither gives away the response's id.

A conversation is a chain of links, and each link holds only the items that it adds:

    link:<token>      {"version": 1, "earlier": [tokens]} newline {"input": [...], "output": [...]}
    response:<token>  {"version": 1, "derived": [keys]} newline {the response, without its output}

A response that is being streamed has only the second entry.

`earlier` names the nearest links before it, the nearest first, so that one round trip fetches many.
A client that sends its whole history each time would store it again and again. So the start of
such an input is cut into links that are named by a hash of all that leads to them, which the next
request shares. Such a link counts its `users` in its header, and goes when the last is deleted.
`derived` names the entries that replay made of a response, which are deleted with it.
"""

import base64
import hashlib
import json
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from proxy.dialects.fields import JsonObject
from proxy.dialects.wire import dumps
from proxy.errors import ConflictError, NotFoundError, RequestError, TooLargeError
from proxy.store.base import Store

_ITEM_ID = re.compile(r"[a-z]+_([0-9a-f]{32})[0-9]+")
_PACKED = "callwright.1."
VERSION = 1

_EARLIER_LINKS = 16
_ITEMS_IN_A_SHARED_LINK = 4
_LONGEST_ID = 100  # in an error's message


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


def pack(text: str) -> str:
    """As `encrypted_content`, in which a client carries a text back when nothing is stored.

    It is encoded and not encrypted. The text is the client's own, and with no key any replica can
    read it, also after a restart.
    """
    return _PACKED + base64.b64encode(text.encode(errors="replace")).decode()


def unpack(content: object) -> str:
    """Empty for what another service wrote."""
    if not isinstance(content, str) or not content.startswith(_PACKED):
        return ""
    try:
        return base64.b64decode(content.removeprefix(_PACKED)).decode()
    except ValueError:
        return ""


@dataclass(frozen=True)
class StoredEntry:
    earlier: tuple[str, ...]
    body: bytes  # it may be large, so it is parsed only where that stalls nobody
    users: int = 0  # of a shared link
    derived: tuple[str, ...] = ()

    @classmethod
    def parse(cls, value: bytes | None) -> "StoredEntry | None":
        """None also for what a later release wrote."""
        head, _, body = (value or b"").partition(b"\n")
        try:
            header = json.loads(head)
        except ValueError:
            return None
        if not isinstance(header, dict) or header.get("version") != VERSION:
            return None
        earlier, derived = tuple(header.get("earlier", ())), tuple(header.get("derived", ()))
        return cls(earlier, body, header.get("users", 0), derived)

    def with_users(self, users: int) -> bytes:
        return _entry(self.body, earlier=self.earlier, users=users)

    def content(self) -> JsonObject:
        content: JsonObject = json.loads(self.body)
        return content


def link_key(token: str) -> str:
    return f"link:{token}"


def response_key(token: str) -> str:
    return f"response:{token}"


def after(token: str, earlier: Sequence[str]) -> tuple[str, ...]:
    """The `earlier` of the link that follows this one."""
    return (token, *earlier)[:_EARLIER_LINKS]


@dataclass(frozen=True)
class _PendingEntries:
    """A response's entries, as far as the request decides them."""

    shared: dict[str, StoredEntry]  # by token
    earlier: tuple[str, ...]
    own_input: bytes

    @classmethod
    def of(cls, earlier: tuple[str, ...], items: list[JsonObject]) -> "_PendingEntries":
        shared: dict[str, StoredEntry] = {}
        if earlier:  # the client sent only what is new
            return cls(shared, earlier, dumps(items))
        start = 0
        while len(items) - start > _ITEMS_IN_A_SHARED_LINK:
            body = _link_body(dumps(items[start : start + _ITEMS_IN_A_SHARED_LINK]), b"[]")
            token = digest(_entry(body, earlier=earlier))
            shared[token] = StoredEntry(earlier, body)
            earlier = after(token, earlier)
            start += _ITEMS_IN_A_SHARED_LINK
        return cls(shared, earlier, dumps(items[start:]))


def _entry(body: bytes, **header: object) -> bytes:
    return b"%b\n%b" % (dumps({"version": VERSION, **header}), body)


def _link_body(given: bytes, output: bytes) -> bytes:
    return b'{"input":%b,"output":%b}' % (given, output)


def _response_body(response: JsonObject) -> bytes:
    return dumps(response | {"output": []})


def _is_running(response: StoredEntry) -> bool:
    return response.content().get("status") == "in_progress"


@dataclass(frozen=True)
class StoredHistory:
    chain: Sequence[StoredEntry] = ()  # the oldest first
    earlier: tuple[str, ...] = ()  # for the link that is to follow the chain
    referred: Sequence[StoredEntry] = ()  # the links that hold referred items

    def earlier_items(self) -> list[JsonObject]:
        links = (entry.content() for entry in self.chain)
        return [item for link in links for item in link["input"] + link["output"]]


@dataclass(frozen=True)
class PendingResponse:
    """One response that is still being written."""

    store: Store
    draft: _PendingEntries

    async def announce(self, token: str, response: JsonObject) -> None:
        await self.store.put({response_key(token): _entry(_response_body(response))})

    async def withdraw(self, token: str) -> None:
        await self.store.delete(response_key(token))

    async def keep(self, token: str, response: JsonObject, derived: Sequence[str]) -> None:
        draft = self.draft
        own_link = _link_body(draft.own_input, dumps(response["output"]))
        about = _entry(_response_body(response), derived=derived)
        entries = {
            link_key(token): _entry(own_link, earlier=draft.earlier),
            response_key(token): about,
        }
        await self.store.put(await self._shared_links() | entries)

    async def _shared_links(self) -> dict[str, bytes]:
        """Replicas may miscount in a race. A history with a gap is then refused, never misread."""
        keys = [link_key(token) for token in self.draft.shared]
        held = map(StoredEntry.parse, await self.store.get(keys) if keys else [])
        return {
            key: link.with_users(max(known.users, 1) + 1 if known else 1)
            for key, link, known in zip(keys, self.draft.shared.values(), held, strict=True)
        }


class ResponseStore:
    def __init__(self, store: Store | None, max_bytes: int) -> None:
        self._store = store
        self._max_bytes = max_bytes

    async def recall(self, body: JsonObject) -> StoredHistory | None:
        """None if the request, which is not yet validated, refers to nothing."""
        referred = await self._links(_referred_tokens(body.get("input")))
        found = [entry for entry in referred if entry]
        previous = body.get("previous_response_id")
        if not previous or not isinstance(previous, str):
            return StoredHistory(referred=found) if found else None
        chain = await self._chain(previous)
        earlier = after(token_of_response(previous), chain[-1].earlier)
        return StoredHistory(chain, earlier, found)

    def resolve(self, items: list[JsonObject], recalled: StoredHistory) -> list[JsonObject]:
        """`items`, with each reference replaced by what it refers to."""
        known = {
            item["id"]: item for link in recalled.referred for item in link.content()["output"]
        }
        size = sum(len(entry.body) for entry in recalled.chain)
        resolved = []
        for item in items:
            referred_id = _referred_id(item)
            if referred_id is None:
                resolved.append(item)
                continue
            if referred_id not in known:
                message = self._not_found("Item", referred_id)
                raise NotFoundError(message, code="not_found", param="input")
            resolved.append(known[referred_id])
            size += len(dumps(known[referred_id]))
            self._check_size(size)
        return resolved

    def pending(self, recalled: StoredHistory, items: list[JsonObject]) -> PendingResponse | None:
        if self._store is None:
            return None
        return PendingResponse(self._store, _PendingEntries.of(recalled.earlier, items))

    async def fetch(self, response_id: str) -> JsonObject:
        token = token_of_response(response_id)
        response, link = await self._get([response_key(token), link_key(token)])
        if response and _is_running(response):
            return response.content()
        if response is None or link is None:
            raise NotFoundError(self._not_found("Response", response_id), code="not_found")
        return response.content() | {"output": link.content()["output"]}

    async def delete(self, response_id: str) -> None:
        token = token_of_response(response_id)
        response, link = await self._get([response_key(token), link_key(token)])
        if response and _is_running(response):  # its end would store it again
            raise ConflictError(
                "the response is still in progress. Close its stream, which leaves nothing stored, "
                "or delete it once it has ended"
            )
        if self._store is None or link is None or not await self._store.delete(link_key(token)):
            raise NotFoundError(self._not_found("Response", response_id), code="not_found")
        for key in (response_key(token), *(response.derived if response else ())):
            await self._store.delete(key)
        await self._leave_shared_links(self._store, link.earlier)

    async def _leave_shared_links(self, store: Store, tokens: Sequence[str]) -> None:
        while tokens:
            for token, link in zip(tokens, await self._links(tokens), strict=True):
                if link is None or not link.users:  # the rest belongs to an earlier response
                    return
                if link.users == 1:
                    await store.delete(link_key(token))
                else:
                    await store.put({link_key(token): link.with_users(link.users - 1)})
                tokens = link.earlier

    async def _chain(self, response_id: str) -> list[StoredEntry]:
        chain: list[StoredEntry] = []
        size = 0
        tokens: Sequence[str] = [token_of_response(response_id)]
        while tokens:
            for link in await self._links(tokens):
                if link is None:  # a history with a gap would be answered wrongly
                    raise RequestError(
                        self._not_found("Previous response", response_id),
                        code="previous_response_not_found",
                        param="previous_response_id",
                    )
                chain.append(link)
                size += len(link.body)
            self._check_size(size)
            tokens = chain[-1].earlier
        return chain[::-1]

    async def _links(self, tokens: Sequence[str]) -> list[StoredEntry | None]:
        return await self._get([link_key(token) for token in tokens])

    async def _get(self, keys: Sequence[str]) -> list[StoredEntry | None]:
        if self._store is None or not keys:
            return [None] * len(keys)
        return [StoredEntry.parse(value) for value in await self._store.get(keys)]

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise TooLargeError(
                f"the stored history is larger than max_body_bytes ({self._max_bytes})"
            )

    def _not_found(self, what: str, missing_id: str) -> str:
        message = f"{what} with id '{missing_id[:_LONGEST_ID]}' not found."
        if self._store is None:
            return f"{message} The store is off: send all of `input`, with `store: false`."
        return message


def _referred_tokens(items: object) -> list[str]:
    if not isinstance(items, list):
        return []
    ids = filter(None, map(_referred_id, items))
    return list(dict.fromkeys(filter(None, map(token_of_item, ids))))


def _referred_id(item: object) -> str | None:
    if not isinstance(item, dict):
        return None
    kind = item.get("type")
    is_bare_id = kind is None and "id" in item and item.keys() <= {"id", "type"}
    if kind == "item_reference" or is_bare_id:
        return str(item.get("id"))
    return None
