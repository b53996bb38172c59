"""`GET /v1/models` and `GET /v1/models/{id}`. Neither loads a model."""

import time

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from proxy.backends.base import is_named
from proxy.dialects.fields import JsonObject
from proxy.dialects.wire import json_response
from proxy.errors import NotFoundError
from proxy.models.registry import ListedModel, Registry
from proxy.server.relay import Passthrough

_SENSES = {"image": "vision", "audio": "audio"}


def capabilities(listing: ListedModel) -> list[str]:
    """In Ollama's words, which llama-server uses too."""
    found = ["completion", "tools"]
    if listing.profile and listing.profile.thinks:
        found.append("thinking")
    if listing.abilities:
        found += [word for kind, word in _SENSES.items() if kind in listing.abilities.media]
    return found


def routes(registry: Registry) -> list[Route]:
    started = int(time.time())

    def describe(listing: ListedModel) -> JsonObject:
        entry = {"created": started, **listing.entry}
        entry |= {"id": listing.name, "object": "model", "owned_by": "callwright"}
        if listing.context:
            entry["context_length"] = listing.context
        if listing.abilities:
            entry["capabilities"] = capabilities(listing)
            entry["logprobs"] = listing.abilities.logprobs
        return entry

    async def list_models(_: Request) -> Response:
        listings = await registry.listings()
        default = _default(listings, registry.settings.model)
        entries = [describe(listing) | {"default": listing is default} for listing in listings]
        return json_response({"object": "list", "data": entries} | _cards(listings))

    async def get_model(request: Request) -> Response:
        name = request.path_params["name"]
        listings = await registry.listings()
        default = _default(listings, registry.settings.model)
        for listing in listings:
            if any(is_named(known, name) for known in _names(listing)):
                entry = describe(await registry.listing(listing.name))
                return json_response(entry | {"default": listing is default})
        raise NotFoundError(f"there is no model {name!r}. /v1/models lists them")

    return [
        Route("/v1/models", list_models),
        Route("/v1/models/{name:path}", get_model),
        Route("/v1/models/{name:path}", Passthrough(registry)),  # for any other method
    ]


def _cards(listings: list[ListedModel]) -> JsonObject:
    """llama-server's second list. Its web page pairs that with the first by position."""
    cards = [
        {**listing.card, "name": listing.name, "model": listing.name}
        for listing in listings
        if listing.card
    ]
    return {"models": cards} if 0 < len(cards) == len(listings) else {}


def _default(listings: list[ListedModel], chosen: str | None) -> ListedModel | None:
    """The model that answers to names that nobody lists."""
    for listing in listings:
        if chosen and is_named(listing.name, chosen):
            return listing
    distinct = {(listing.server, listing.model) for listing in listings}
    return listings[0] if len(distinct) == 1 else None


def _names(listing: ListedModel) -> list[str]:
    aliases = listing.entry.get("aliases")
    names = [listing.name, *map(str, aliases)] if isinstance(aliases, list) else [listing.name]
    # A model that is named by its path loses the first slash, as every doubled one is forgiven.
    return [*names, listing.name.strip("/")]
