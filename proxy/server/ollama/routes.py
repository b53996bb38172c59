"""Ollama's routes, and which requests to `/api/chat` are no turn of ours."""

import json

from starlette.routing import Route
from starlette.types import ASGIApp

from proxy.backends.base import is_named
from proxy.dialects.fields import JsonObject, model_name
from proxy.dialects.ollama.dialect import OllamaChat
from proxy.dialects.ollama.request import uses_rare_features
from proxy.dialects.ollama.writer import record
from proxy.dialects.wire import json_response
from proxy.errors import CallwrightError
from proxy.models.registry import Registry
from proxy.server.endpoints import Service, TurnEndpoint
from proxy.server.ollama.listing import ModelRoutes, OllamaServer, find_ollama, is_ours
from proxy.server.relay import Passthrough, for_own_route, sending, unloads


def ollama_routes(service: Service, chat: OllamaChat) -> list[Route]:
    if service.settings.passthrough_ollama_chat:
        return []  # the other routes would promise abilities that the relayed chat lacks
    models = ModelRoutes(service)
    diversion = _ChatDiversion(service.pipeline.registry)
    ours = [
        Route("/api/chat", TurnEndpoint(service, chat, diversion.divert), methods=["POST"]),
        Route("/api/tags", models.tags),
        Route("/api/ps", models.ps),
        Route("/api/show", models.show, methods=["POST"]),
        Route("/api/version", models.version),
    ]
    relay = Passthrough(service.pipeline.registry)
    other_methods = [Route(route.path, relay) for route in ours]
    return [*ours, *other_methods]


class _ChatDiversion:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._relay = Passthrough(registry)

    async def divert(self, body: JsonObject, raw: bytes) -> ASGIApp | None:
        """What answers a request that is no turn of ours."""
        name = model_name(body)
        ollama = await find_ollama(self._registry)
        if ollama and await self._is_left_to(ollama, name):
            return sending(ollama.server, raw)
        if relayed := await self._relay.instead_of_turn(body, raw):
            return relayed
        only_loads = body.get("messages") in (None, [])
        if not only_loads and not uses_rare_features(body):
            return None
        target = await self._registry.resolve(name)
        if target.backend.ollama_api and self._registry.settings.passthrough:
            named = json.loads(raw)  # `body` has gained the fields of the query
            if not is_named(target.model, name):
                named["model"] = target.model
            return sending(target.server, json.dumps(for_own_route(named, target)).encode())
        if not only_loads:
            return None
        # Other servers load their models by themselves.
        reason = "unload" if unloads(body) else "load"
        return json_response(record(name, done=True) | {"done_reason": reason})

    async def _is_left_to(self, ollama: OllamaServer, name: str) -> bool:
        if not ollama.lists(name):
            return not await is_ours(self._registry, name)
        try:
            await self._registry.resolve(name)
        except CallwrightError:  # such as a model in its cloud, or one with no template for us
            return True
        return False
