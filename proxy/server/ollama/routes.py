"""Ollama's routes, and which requests to `/api/chat` are no turn of ours."""

import json

from starlette.routing import Route
from starlette.types import ASGIApp

from proxy.dialects.fields import Json
from proxy.dialects.ollama import OllamaChat, model_name
from proxy.dialects.ollama.request import uses_rare_features
from proxy.dialects.ollama.writer import record
from proxy.dialects.wire import json_response
from proxy.errors import CallwrightError
from proxy.models.registry import Registry, Target
from proxy.server.endpoints import Service, TurnEndpoint
from proxy.server.ollama.listing import ModelRoutes
from proxy.server.ollama.upstream import Upstream, find_upstream, is_ours
from proxy.server.relay import Passthrough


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

    async def divert(self, body: Json, raw: bytes) -> ASGIApp | None:
        """What answers a request that is no turn of ours."""
        name = model_name(body)
        upstream = await find_upstream(self._registry)
        if upstream and await self._needs_ollama(upstream, name, body):
            return self._relay.sending(raw)
        if body.get("messages") not in (None, []):
            return None
        target = await self._registry.resolve(name)
        if upstream and target.server is upstream.server:
            return self._relay.sending(json.dumps(_loading(body, target)).encode())
        # Other servers load their models by themselves.
        reason = "unload" if _unloads(body) else "load"
        return json_response(record(name, done=True) | {"done_reason": reason})

    async def _needs_ollama(self, upstream: Upstream, name: str, body: Json) -> bool:
        if not upstream.lists(name):
            return not await is_ours(self._registry, name)
        try:
            target = await self._registry.resolve(name)
        except CallwrightError:  # such as a model in its cloud, or one with no template for us
            return True
        return target.server is upstream.server and uses_rare_features(body)


def _unloads(body: Json) -> bool:
    return body.get("keep_alive") in (0, "0", "0s", "0m", "0h")


def _loading(body: Json, target: Target) -> Json:
    """With any other context than a turn asks for, the first turn would load the model again."""
    named = body | {"model": target.model}
    options = body.get("options") or {}
    if _unloads(body) or not isinstance(options, dict) or options.get("num_ctx"):
        return named
    return named | {"options": options | {"num_ctx": target.profile.info.context}}
