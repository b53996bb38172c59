"""`/api/tags`, `/api/ps`, `/api/show` and `/api/version`."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from starlette.requests import Request
from starlette.responses import Response

from proxy.backends import fields
from proxy.backends.base import ServedModel, is_named
from proxy.backends.link import Link
from proxy.backends.server import Server
from proxy.dialects.fields import JsonObject
from proxy.dialects.ollama.writer import timestamp
from proxy.dialects.wire import json_response
from proxy.errors import CallwrightError, RequestError
from proxy.models.info import ModelInfo
from proxy.models.registry import ListedModel, Registry
from proxy.server.endpoints import Service
from proxy.server.model_list import capabilities

# Clients compare it with the oldest Ollama that they can use. This is the one that we imitate.
_API_VERSION = "0.24.0"
_UNKNOWN_FAMILY = "unknown"
_STAYS_LOADED = timedelta(days=36_500)  # Ollama, too, says "for ever" with a distant date


@dataclass(frozen=True)
class OllamaServer:
    """The real Ollama behind the proxy."""

    server: Server
    link: Link
    models: Mapping[str, ServedModel]

    def lists(self, name: str) -> bool:
        return any(is_named(model, name) for model in self.models)


async def find_ollama(registry: Registry) -> OllamaServer | None:
    server = registry.relay_server
    if server is None or server.link is None or not registry.settings.passthrough:
        return None
    try:
        backend, models = await server.current()
    except CallwrightError:  # whatever needs this server next reports it
        return None
    return OllamaServer(server, server.link, models) if backend.ollama_api else None


async def is_ours(registry: Registry, name: str) -> bool:
    """Ollama keeps the names that nobody lists: they are in its cloud, or are yet to be pulled."""
    return any(is_named(model, name) for model in await registry.names())


class ModelRoutes:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._registry = service.pipeline.registry
        self._started = datetime.now(UTC)

    async def version(self, _: Request) -> Response:
        if upstream := await find_ollama(self._registry):
            return await _ask(upstream, "/api/version")
        await self._registry.names()  # apps take an answer here as a sign of a working server
        return json_response({"version": _API_VERSION})

    async def tags(self, _: Request) -> Response:
        upstream = await self._fresh_upstream()
        listings = {listing.name: listing for listing in await self._registry.listings()}
        told = await upstream.link.json("/api/tags") if upstream else {}
        entries = fields.tables(told, "models")
        for entry in entries:
            if listing := listings.pop(fields.text(entry, "name"), None):
                _correct_entry(entry, listing)
        return json_response(told | {"models": [*entries, *map(self._entry, listings.values())]})

    async def ps(self, _: Request) -> Response:
        upstream = await find_ollama(self._registry)
        told = await upstream.link.json("/api/ps") if upstream else {}
        entries = fields.tables(told, "models")
        for listing in await self._registry.listings():
            is_told = upstream is not None and listing.server is upstream.server
            if listing.loaded and not is_told:
                entries.append(self._running_entry(listing))
        return json_response(told | {"models": entries})

    async def show(self, request: Request) -> Response:
        async with self._service.body(request) as (body, _):
            name = body.get("model") or body.get("name")
            if not name or not isinstance(name, str):
                raise RequestError("model is required")
            upstream = await find_ollama(self._registry)
            if upstream is None:
                return json_response(self._description(await self._registry.listing(name)))
            return await self._show_beside(upstream, name, body)

    async def _show_beside(self, upstream: OllamaServer, name: str, body: JsonObject) -> Response:
        """A model whose chat is relayed keeps Ollama's description."""
        if not await is_ours(self._registry, name):
            return await _ask(upstream, "/api/show", body)
        try:
            listing = await self._registry.listing(name)
        except CallwrightError:
            return await _ask(upstream, "/api/show", body)
        if listing.server is not upstream.server:
            return json_response(self._description(listing))
        named = body | {"model": listing.model}
        if listing.profile is None or listing.profile.relayed:
            return await _ask(upstream, "/api/show", named)
        shown = await upstream.link.json("/api/show", named, slow=True)
        return json_response(_corrected_description(shown, listing))

    async def _fresh_upstream(self) -> OllamaServer | None:
        """An app lists the models right after it has pulled or removed one."""
        if server := self._registry.relay_server:
            server.recheck()
        return await find_ollama(self._registry)

    def _entry(self, listing: ListedModel) -> JsonObject:
        return {
            "name": listing.name,
            "model": listing.name,
            "modified_at": timestamp(self._started),
            "size": 0,
            "digest": hashlib.sha256(listing.name.encode(errors="replace")).hexdigest(),
            "details": _details(listing),
            "capabilities": capabilities(listing),
        }

    def _running_entry(self, listing: ListedModel) -> JsonObject:
        return self._entry(listing) | {
            "expires_at": timestamp(self._started + _STAYS_LOADED),
            "size_vram": 0,
            "context_length": listing.context or 0,
        }

    def _description(self, listing: ListedModel) -> JsonObject:
        details = _details(listing)
        info: JsonObject = {
            "general.architecture": details["family"],
            "general.basename": listing.name,
        }
        if listing.context:
            info[f"{details['family']}.context_length"] = listing.context
        return {
            "modelfile": "",
            "parameters": "",
            "template": _info(listing).templates.get("default", ""),
            "details": details,
            "model_info": info,
            "capabilities": capabilities(listing),
            "modified_at": timestamp(self._started),
        }


async def _ask(upstream: OllamaServer, path: str, body: JsonObject | None = None) -> Response:
    """Ollama's own answer, also if it is an error."""
    answer = await upstream.link.fetch(path, body, slow=True)
    return Response(answer.content, answer.status_code, None, answer.headers.get("content-type"))


def _info(listing: ListedModel) -> ModelInfo:
    return listing.profile.info if listing.profile else ModelInfo()


def _details(listing: ListedModel) -> JsonObject:
    info = _info(listing)
    family = info.architecture or _UNKNOWN_FAMILY
    details: JsonObject = {
        "parent_model": "",
        "format": "",
        "family": family,
        "families": [family],
        "parameter_size": f"{info.parameters / 1e9:.1f}B" if info.parameters else "",
        "quantization_level": "",
    }
    if listing.context:
        details["context_length"] = listing.context
    return details


def _more_capabilities(told: JsonObject, listing: ListedModel) -> list[str]:
    return list(dict.fromkeys([*fields.texts(told, "capabilities"), *capabilities(listing)]))


def _correct_entry(entry: JsonObject, listing: ListedModel) -> None:
    """Only newer versions of Ollama say these things in the list."""
    if listing.abilities is None:  # its chat is relayed
        return
    if "capabilities" in entry:
        entry["capabilities"] = _more_capabilities(entry, listing)
    if listing.context and "context_length" in fields.table(entry, "details"):
        entry["details"]["context_length"] = listing.context


def _corrected_description(shown: JsonObject, listing: ListedModel) -> JsonObject:
    """Ollama tells what its own template can do, and the context that the model was trained on."""
    shown["capabilities"] = _more_capabilities(shown, listing)
    if listing.context:
        info = fields.table(shown, "model_info")
        key = fields.text(info, "general.architecture") + ".context_length"
        shown["model_info"] = {**info, key: listing.context}
        if parameters := fields.text(shown, "parameters"):
            size = rf"\g<1>{listing.context}"
            shown["parameters"] = re.sub(r"(?m)^(num_ctx +)\S+$", size, parameters)
    return shown
