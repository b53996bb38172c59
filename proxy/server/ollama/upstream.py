"""The real Ollama behind the proxy, if there is one."""

from collections.abc import Mapping
from dataclasses import dataclass

from proxy.backends.base import ServedModel
from proxy.backends.link import Link
from proxy.backends.server import Server
from proxy.errors import CallwrightError
from proxy.models.registry import Registry
from proxy.server.model_list import is_named


@dataclass(frozen=True)
class Upstream:
    server: Server
    link: Link
    models: Mapping[str, ServedModel]

    def lists(self, name: str) -> bool:
        return any(is_named(model, name) for model in self.models)


async def find_upstream(registry: Registry) -> Upstream | None:
    server = registry.relay_server
    if server is None or server.link is None or not registry.settings.passthrough:
        return None
    try:
        backend, models = await server.current()
    except CallwrightError:  # whatever needs this server next reports it
        return None
    return Upstream(server, server.link, models) if backend.ollama_api else None


async def is_ours(registry: Registry, name: str) -> bool:
    """Ollama keeps the names that nobody lists: they are in its cloud, or are yet to be pulled."""
    return any(is_named(model, name) for model in await registry.names())
