"""Ollama's dialect, whose requests are read over the defaults of the model's Modelfile."""

from collections.abc import Callable
from functools import partial

from proxy.backends.base import ServedModel
from proxy.dialects.base import Dialect, ParsedRequest
from proxy.dialects.fields import JsonObject, model_name
from proxy.dialects.ollama.request import ModelDefaults, read_chat
from proxy.dialects.ollama.writer import OllamaWriter, error_record
from proxy.errors import CallwrightError
from proxy.models.registry import Registry, Target


class OllamaChat(Dialect):
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        # By server and model, beside the listing that they were read for.
        self._defaults: dict[tuple[str, str], tuple[ServedModel | None, ModelDefaults | None]] = {}

    def error(self, error: CallwrightError) -> JsonObject:
        return error_record(error)

    def read(self, body: JsonObject, defaults: ModelDefaults | None = None) -> ParsedRequest:
        return read_chat(body, defaults or ModelDefaults()), OllamaWriter

    async def reader(self, body: JsonObject) -> Callable[[JsonObject], ParsedRequest]:
        target = await self._registry.resolve(model_name(body))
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
