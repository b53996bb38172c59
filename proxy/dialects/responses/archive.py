"""Stored responses: keeping them, and recalling what a request refers to.

The store is asked only by a request that refers to something, and by one that keeps its reply.
The errors are worded as OpenAI's are, since clients look for them to send everything again.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from proxy.dialects.fields import Json
from proxy.dialects.responses.entries import Draft, Entry, after, link_key, response_key
from proxy.dialects.responses.ids import token_of_item, token_of_response
from proxy.dialects.wire import dumps
from proxy.errors import NotFoundError, RequestError, TooLargeError
from proxy.store.base import Store

_LONGEST_ID = 100  # in an error's message


@dataclass(frozen=True)
class Recalled:
    chain: Sequence[Entry] = ()  # the oldest first
    earlier: tuple[str, ...] = ()  # for the link that is to follow the chain
    referred: Sequence[Entry] = ()  # the links that hold referred items

    def earlier_items(self) -> list[Json]:
        links = (entry.content() for entry in self.chain)
        return [item for link in links for item in link["input"] + link["output"]]


@dataclass(frozen=True)
class Filing:
    """Keeps one response, once it is complete."""

    store: Store
    draft: Draft

    async def keep(self, token: str, response: Json) -> None:
        await self.store.put(self.draft.entries(token, response))


class Archive:
    def __init__(self, store: Store | None, max_bytes: int) -> None:
        self._store = store
        self._max_bytes = max_bytes

    async def recall(self, body: Json) -> Recalled | None:
        """None if the request, which is not yet validated, refers to nothing."""
        referred = await self._links(_referred_tokens(body.get("input")))
        found = [entry for entry in referred if entry]
        previous = body.get("previous_response_id")
        if not previous or not isinstance(previous, str):
            return Recalled(referred=found) if found else None
        chain = await self._chain(previous)
        earlier = after(token_of_response(previous), chain[-1].earlier)
        return Recalled(chain, earlier, found)

    def resolve(self, items: list[Json], recalled: Recalled) -> list[Json]:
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

    def filing(self, recalled: Recalled, items: list[Json]) -> Filing | None:
        if self._store is None:
            return None
        return Filing(self._store, Draft.of(recalled.earlier, items))

    async def fetch(self, response_id: str) -> Json:
        token = token_of_response(response_id)
        response, link = await self._get([response_key(token), link_key(token)])
        if response is None or link is None:
            raise NotFoundError(self._not_found("Response", response_id), code="not_found")
        return response.content() | {"output": link.content()["output"]}

    async def delete(self, response_id: str) -> None:
        token = token_of_response(response_id)
        deleted = False
        if self._store is not None:
            deleted = await self._store.delete(link_key(token))
            await self._store.delete(response_key(token))
        if not deleted:
            raise NotFoundError(self._not_found("Response", response_id), code="not_found")

    async def _chain(self, response_id: str) -> list[Entry]:
        chain: list[Entry] = []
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

    async def _links(self, tokens: Sequence[str]) -> list[Entry | None]:
        return await self._get([link_key(token) for token in tokens])

    async def _get(self, keys: Sequence[str]) -> list[Entry | None]:
        if self._store is None or not keys:
            return [None] * len(keys)
        return [Entry.parse(value) for value in await self._store.get(keys)]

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
