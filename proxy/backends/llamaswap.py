"""llama-swap, which starts a server of any kind for each of its models.

Any request that names a model starts it, and as a rule stops the one that runs. So nothing here
names a model, and a model's own server is looked at only for a turn, or while it is running.
"""

from typing import Any
from urllib.parse import quote

import httpx

from proxy.backends import fields
from proxy.backends.base import ModelSummary, ServedModel
from proxy.backends.fields import Record
from proxy.backends.link import Link
from proxy.backends.openai import OpenAiCompletions, context_of

# On its own routes, llama-swap applies the model's filters, such as `setParams`.
_OWN_ROUTES = ("/completion", "/v1/completions")


class LlamaSwap(OpenAiCompletions):
    kind = "llamaswap"

    async def models(self) -> dict[str, ServedModel]:
        listed, running = await self.listed(), await _running(self.link)
        return {
            name: ServedModel(
                aliases=tuple(fields.texts(_own_metadata(entry), "aliases")),
                loads_to_describe=_model_id(name, entry, running) not in running,
                upstream=_model_id(name, entry, running),
            )
            for name, entry in listed.items()
        }

    def unlisted(self, model: str) -> ServedModel:
        return ServedModel(loads_to_describe=True, upstream=model)

    async def summaries(self) -> dict[str, ModelSummary]:
        listed, running = await self.listed(), await _running(self.link)
        return {
            name: ModelSummary(
                entry, context_of(name, listed), loaded=_model_id(name, entry, running) in running
            )
            for name, entry in listed.items()
        }


class UpstreamLink(Link):
    """The way to one model's server, for that server's own adapter."""

    def __init__(self, swap: Link, model: str) -> None:
        super().__init__(f"{swap.url}/upstream/{quote(model, safe='/:')}", swap.client)
        self.lookup_seconds = None  # any request may have to wait while the model loads
        self.served_as = model  # what the model's own server calls it
        self._swap = swap
        self._model = model

    async def is_running(self) -> bool:
        return self._model in await _running(self._swap)

    async def send(
        self, path: str, body: Any = None, seconds: float | None = None
    ) -> httpx.Response:
        if path in _OWN_ROUTES:
            return await self._swap.send(path, body | {"model": self._model}, seconds)
        if body and "model" in body:
            body = body | {"model": self.served_as}
        return await super().send(path, body, seconds)


async def _running(link: Link) -> set[str]:
    """One that is stopping would be started again, and one that is starting makes us wait."""
    entries = fields.tables(await link.json("/running"), "running")
    return {fields.text(entry, "model") for entry in entries if entry.get("state") == "ready"}


def _own_metadata(entry: Record) -> Record:
    return fields.table(fields.table(entry, "meta"), "llamaswap")


def _model_id(name: str, entry: Record, running: set[str]) -> str:
    """An alias may be listed as a model of its own, and so is a selector among several models."""
    own = _own_metadata(entry)
    if own.get("type") != "selector" or not (targets := fields.texts(own, "targets")):
        return fields.text(own, "modelID") or name
    if own.get("strategy") == "pin":
        return targets[0]
    return next((target for target in targets if target in running), targets[0])
