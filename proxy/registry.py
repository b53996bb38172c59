"""Finds the backend and the profile for a model's name, and notices when either changes."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

import httpx

from proxy.backends.base import Backend, Completion
from proxy.backends.embedded import Embedded, require_local_extra
from proxy.backends.link import Link, open_client
from proxy.backends.server import Server, ignore_result
from proxy.conversation import Media
from proxy.errors import (
    CallwrightError,
    ConfigError,
    NotFoundError,
    NotReadyError,
)
from proxy.models.families import guess_family
from proxy.models.format_file import load_format
from proxy.models.sources import HOW_TO_GIVE, load_source
from proxy.profile import Profile, build_profile
from proxy.prompt.template import ChatTemplate
from proxy.settings import DEFAULT_MODEL, ModelSettings, Settings

log = logging.getLogger("callwright")

ClientFactory = Callable[[str, str | None, float], httpx.AsyncClient]

_RETRY_SETUP_SECONDS = 10.0
_OWN_TO_A_MODEL = ("model", "template", "format", "bos_token", "eos_token")


@dataclass(frozen=True)
class Target:
    """Where a turn goes."""

    server: Server
    backend: Backend
    model: str
    profile: Profile
    settings: ModelSettings

    def completion(self, prompt: str, media: tuple[Media, ...] = ()) -> Completion:
        profile = self.profile
        return Completion(
            self.model,
            prompt,
            profile.info,
            stop=profile.format.stops,
            special_tokens=profile.special_tokens,
            lacks_bos=profile.lacks_bos,
            media=media,
        )


@dataclass(frozen=True)
class _Known:
    signature: str
    since: float
    profile: "asyncio.Task[Profile]"

    def holds(self, signature: str) -> bool:
        if signature != self.signature:
            return False
        if not self.profile.done() or (error := self.profile.exception()) is None:
            return True
        # Setting up can mean a download, so a failure is not retried for every request.
        recent = time.monotonic() - self.since < _RETRY_SETUP_SECONDS
        return recent and isinstance(error, ConfigError)


class Registry:
    def __init__(self, settings: Settings, client_factory: ClientFactory = open_client) -> None:
        self.settings = settings
        self._client_factory = client_factory
        self._servers: dict[tuple[str | None, ...], Server] = {}
        self._known: dict[tuple[int, str], _Known] = {}
        shared = settings.model_dump(include=set(ModelSettings.model_fields))
        self._named: dict[str, ModelSettings] = {}
        for name, entry in settings.models.items():
            inherited = {key: value for key, value in shared.items() if key not in _OWN_TO_A_MODEL}
            if entry.backend and entry.backend != settings.backend:  # a key is for its own server
                inherited = {key: inherited[key] for key in inherited if "backend" not in key}
            own = entry.model_dump(exclude_unset=True, exclude={"aliases"})
            own["sampling"] = settings.sampling | entry.sampling
            self._named[name] = ModelSettings(**inherited | own)
        self._names = {
            alias.lower(): name
            for name, entry in settings.models.items()
            for alias in (name, *entry.aliases)
        }
        self._fallback = self._names.get((settings.model or "").lower())  # for unknown names
        if len(self._named) == 1 and not settings.model:
            self._fallback = next(iter(self._named))
        # With only named models, the embedded default is not started behind the user's back.
        has_default = (
            settings.backend or not settings.models or (settings.model and not self._fallback)
        )
        self._default = settings if has_default else None
        self._bare = settings.model_copy(update=dict.fromkeys(_OWN_TO_A_MODEL))

    @property
    def entries(self) -> list[ModelSettings]:
        return [*([self._default] if self._default else []), *self._named.values()]

    @property
    def link(self) -> Link | None:
        """The backend that other routes are relayed to."""
        remote = next((entry for entry in self.entries if entry.backend), None)
        return self._server(remote).link if remote else None

    def check_settings(self) -> None:
        """Raise at the start for mistakes that no backend can make good."""
        tables = {f"models.{name}.": entry for name, entry in self._named.items()}
        for table, entry in (({"": self._default} if self._default else {}) | tables).items():
            if not entry.backend:
                require_local_extra()
            for key, check in (("format", _check_format), ("template", self._check_template)):
                try:
                    check(entry)
                except ConfigError as error:
                    raise ConfigError(f"{table}{key}: {error.message}") from error

    def _check_template(self, entry: ModelSettings) -> None:
        if not entry.template:
            return
        info = load_source(entry.template)
        if not info.templates and not (entry.guess_template and guess_family(info)):
            raise ConfigError(f"{entry.template} holds no chat template. {HOW_TO_GIVE}")
        for source in info.templates.values():
            ChatTemplate(source, info, self.settings.render_timeout)

    def _server(self, entry: ModelSettings) -> Server:
        key = (
            entry.backend,
            entry.backend_kind,
            entry.backend_api_key if entry.backend else entry.model,
        )
        if key not in self._servers:
            if entry.backend:
                timeout = self.settings.backend_timeout
                client = self._client_factory(entry.backend, entry.backend_api_key, timeout)
                self._servers[key] = Server(Link(entry.backend, client), entry.backend_kind)
            else:
                self._servers[key] = Server(None, "", Embedded(entry.model or DEFAULT_MODEL))
        return self._servers[key]

    async def resolve(self, name: str) -> Target:
        """A client's `name` only ever picks among configured models and those a server lists."""
        configured = self._names.get(name.lower())
        if configured is None and self._default is None:
            if not self._fallback:
                names = ", ".join(self._named)
                raise NotFoundError(f"there is no model {name!r}. There are: {names}")
            configured = self._fallback
        entry = self._named[configured] if configured else self.settings
        server = self._server(entry)
        backend, models = await server.current()
        if configured:
            model = _pick(models, entry.model or configured, entry)
        elif (listed := _listed(models, name)) is None:
            if self._fallback and self.settings.model:
                return await self.resolve(self._fallback)
            model = _pick(models, entry.model or name, entry)
        else:
            model = listed
            if entry.model and len(models) > 1 and model != _listed(models, entry.model):
                entry = self._bare  # --template was meant for --model
        return await self._target(server, backend, entry, model, models)

    async def _target(
        self,
        server: Server,
        backend: Backend,
        entry: ModelSettings,
        model: str,
        models: dict[str, str],
    ) -> Target:
        signature = f"{backend.kind} {models.get(model)}"
        known = self._known.get((id(entry), model))
        if known is None or not known.holds(signature):
            task = asyncio.create_task(self._find_profile(backend, entry, model))
            task.add_done_callback(ignore_result)
            known = self._known[id(entry), model] = _Known(signature, time.monotonic(), task)
        return Target(server, backend, model, await asyncio.shield(known.profile), entry)

    async def _find_profile(self, backend: Backend, entry: ModelSettings, model: str) -> Profile:
        served = await backend.describe(model)
        abilities = await backend.abilities(model)
        timeout = self.settings.render_timeout
        profile = await asyncio.to_thread(build_profile, served, entry, timeout, abilities)
        log.info(
            "server: %s | model: %s | template: %s | format: %s (%s) | context: %s",
            f"{backend.kind} at {entry.backend}" if entry.backend else backend.kind,
            model,
            profile.info.source,
            profile.format.name,
            profile.builder.prober.detection.method,
            profile.info.context or "unknown",
        )
        for warning in profile.warnings:
            log.warning("%s: %s", model, warning)
        return profile

    async def names(self) -> list[str]:
        names = [
            alias
            for name, entry in self.settings.models.items()
            for alias in (name, *entry.aliases)
        ]
        if self._default:
            try:
                names += (await self._server(self._default).current())[1]
            except CallwrightError:
                if not names:
                    raise
        return list(dict.fromkeys(names))

    async def check(self) -> None:
        """Raise unless some model can be served. Of a server's many models, none is loaded."""
        checks = [self._check(entry) for entry in self.entries]
        errors = await asyncio.gather(*checks, return_exceptions=True)
        if all(errors):
            raise next(error for error in errors if error)

    async def _check(self, entry: ModelSettings) -> None:
        server = self._server(entry)
        backend, models = await server.current()
        if entry is self._default and not models and not entry.model:
            raise NotReadyError("the backend has no model")
        if len(models) == 1 or (entry is self._default and entry.model and not self._fallback):
            await self._target(
                server, backend, entry, _pick(models, entry.model or "", entry), models
            )

    async def close(self) -> None:
        for server in self._servers.values():
            if server.link:
                await server.link.client.aclose()


def _check_format(entry: ModelSettings) -> None:
    if entry.format:
        load_format(entry.format)


def _listed(models: dict[str, str], name: str) -> str | None:
    spellings = (name.lower(), f"{name.lower()}:latest")
    return name if name in models else next((m for m in models if m.lower() in spellings), None)


def _pick(models: dict[str, str], name: str, entry: ModelSettings) -> str:
    """A backend with one model answers to any name, since clients hard-code them."""
    if model := _listed(models, name) or (next(iter(models)) if len(models) == 1 else None):
        return model
    if not models and entry.model:  # some servers list nothing
        return entry.model
    raise NotFoundError(
        f"the backend has no model {name!r}. It has: {', '.join(models) or 'none'}. "
        "Use one of these names, or set a default with --model."
    )
