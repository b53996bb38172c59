"""The same tools in another order get the order that the server has read.

Some clients collect their tools from a set, or from servers that answer in any order. The tools
stand at the start of a prompt, so each new order would have the server read everything again.
"""

import json
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from cachetools import LRUCache

from proxy.cache.keys import digest
from proxy.conversation import Conversation, Tool
from proxy.store.base import Store, StoreError

_MOST_CHARACTERS = 1 << 20  # of all the names that are kept


class _KnownOrder(NamedTuple):
    names: list[str]
    definitions: str  # a digest, whatever their order

    @property
    def size(self) -> int:
        return sum(map(len, self.names)) + 64 * len(self.names)


class ToolOrders:
    def __init__(self, shared_store: Store | None) -> None:
        self._store = shared_store
        self._known: LRUCache[str, _KnownOrder] = LRUCache(_MOST_CHARACTERS, lambda one: one.size)

    async def apply(self, model: str, conversation: Conversation) -> Conversation:
        """Deferred tools are left as they are, since they do not stand in the prompt's list."""
        listed = {tool.name: tool for tool in conversation.tools if not tool.deferred}
        if len(listed) < 2:
            return conversation
        key = digest(model, repr(conversation.options.get("cache_salt")), *sorted(listed))
        known = self._known.get(key) or await self._fetch(key)
        if known and known.names == list(listed):
            return conversation
        sent = _KnownOrder(list(listed), _definitions(listed))
        if known is None or known.definitions != sent.definitions:
            await self._keep(key, sent, conversation.storable)
            return conversation
        if sum(not tool.deferred for tool in conversation.tools) > len(listed):
            return conversation  # two have one name
        names = iter(known.names)
        tools = [tool if tool.deferred else listed[next(names)] for tool in conversation.tools]
        note = "the tools stand in the order in which the server has read them before"
        return replace(conversation, tools=tuple(tools), notes=(*conversation.notes, note))

    async def _fetch(self, key: str) -> _KnownOrder | None:
        if self._store:
            with suppress(StoreError, ValueError, TypeError):
                (data,) = await self._store.get([f"tools:{key}"])
                self._known[key] = _KnownOrder(*json.loads(data or b""))
        return self._known.get(key)

    async def _keep(self, key: str, order: _KnownOrder, is_storable: bool) -> None:
        with suppress(ValueError):  # it is larger than the whole cache
            self._known[key] = order
        if self._store and is_storable:
            with suppress(StoreError):
                await self._store.put({f"tools:{key}": json.dumps(order).encode()})


def _definitions(tools: dict[str, Tool]) -> str:
    return digest(*(repr(tools[name].entry) for name in sorted(tools)))
