"""Ollama's API, on every backend. In front of a real Ollama, what only it can do is relayed."""

from starlette.routing import Route

from proxy.server.endpoints import Service, TurnEndpoint
from proxy.server.ollama.chat import OllamaChat
from proxy.server.ollama.listing import ModelRoutes
from proxy.server.relay import Passthrough


def routes(service: Service, chat: OllamaChat) -> list[Route]:
    if service.settings.passthrough_ollama_chat:
        return []  # the other routes would promise abilities that the relayed chat lacks
    models = ModelRoutes(service)
    ours = [
        Route("/api/chat", TurnEndpoint(service, chat, chat.divert), methods=["POST"]),
        Route("/api/tags", models.tags),
        Route("/api/ps", models.ps),
        Route("/api/show", models.show, methods=["POST"]),
        Route("/api/version", models.version),
    ]
    relay = Passthrough(service.pipeline.registry)
    other_methods = [Route(route.path, relay) for route in ours]
    return [*ours, *other_methods]
