"""`POST /api/chat`: which requests are turns, and what a Modelfile adds to them."""

import json
from collections.abc import Callable
from functools import partial

from starlette.types import ASGIApp

from proxy.backends.base import ServedModel
from proxy.dialects.dialect import Dialect, Reading
from proxy.dialects.fields import Json
from proxy.dialects.ollama.request import ModelDefaults, read_chat, uses_rare_features
from proxy.dialects.ollama.writer import OllamaWriter, error_record, record
from proxy.dialects.wire import json_response
from proxy.errors import CallwrightError
from proxy.models.registry import Registry, Target
from proxy.server.ollama.upstream import Upstream, find_upstream, is_ours
from proxy.server.relay import Passthrough


class OllamaChat(Dialect):
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._relay = Passthrough(registry)
        # By server and model, beside the listing that they were read for.
        self._defaults: dict[tuple[str, str], tuple[ServedModel | None, ModelDefaults | None]] = {}

    def error(self, error: CallwrightError) -> Json:
        return error_record(error)

    def read(self, body: Json, defaults: ModelDefaults | None = None) -> Reading:
        return read_chat(body, defaults or ModelDefaults()), OllamaWriter

    async def reader(self, body: Json) -> Callable[[Json], Reading]:
        target = await self._registry.resolve(_model_name(body))
        defaults = await self._model_defaults(target)
        return partial(self.read, defaults=defaults) if defaults else self.read

    async def _model_defaults(self, target: Target) -> ModelDefaults | None:
        """Ollama's own chat route applies these, and its raw route does not."""
        link = target.server.link
        if link is None or not target.backend.ollama_api:
            return None
        _, models = await target.server.current()
        key, served = (link.url, target.model), models.get(target.model)
        if key not in self._defaults or self._defaults[key][0] != served:
            shown = await link.json("/api/show", {"model": target.model}, slow=True)
            self._defaults[key] = served, ModelDefaults.of(shown)
        return self._defaults[key][1]

    async def divert(self, body: Json, raw: bytes) -> ASGIApp | None:
        """What answers a request that is no turn of ours."""
        name = _model_name(body)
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


def _model_name(body: Json) -> str:
    name = body.get("model")
    return name if isinstance(name, str) else ""


def _unloads(body: Json) -> bool:
    return body.get("keep_alive") in (0, "0", "0s", "0m", "0h")


def _loading(body: Json, target: Target) -> Json:
    """With any other context than a turn asks for, the first turn would load the model again."""
    named = body | {"model": target.model}
    options = body.get("options") or {}
    if _unloads(body) or not isinstance(options, dict) or options.get("num_ctx"):
        return named
    return named | {"options": options | {"num_ctx": target.profile.info.context}}
