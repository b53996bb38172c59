"""Finds the backend and the profile for a model's name, and notices when either changes."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from typing import Any

import httpx

from proxy.backends.base import Backend, Completion, ModelSummary, ServedModel, is_named
from proxy.backends.embedded import Embedded
from proxy.backends.link import Link, open_client
from proxy.backends.ollama import turn_context
from proxy.backends.server import Server
from proxy.conversation import Conversation, Media
from proxy.errors import CallwrightError, ConfigError, NotFoundError, NotReadyError
from proxy.models.catalogue import Catalogue
from proxy.models.info import Abilities
from proxy.models.profile import Profile
from proxy.models.profile_cache import Deployment, ProfileCache
from proxy.settings import DEFAULT_MODEL, ModelSettings, Settings

ClientFactory = Callable[[str, str | None, float], httpx.AsyncClient]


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
            abilities=profile.abilities,
            own_options=frozenset(self.settings.sampling),
            reasoning_opener=profile.format.reasoning.open if profile.format.reasoning else "",
            call_opener=profile.call_opener,
        )

    def options(self, conversation: Conversation) -> dict[str, Any]:
        """The client's, over the model's defaults."""
        return {**self.profile.sampling, **conversation.options}

    def context(self, conversation: Conversation) -> int | None:
        if self.backend.ollama_api:
            return turn_context(self.profile.info, self.options(conversation))
        return self.profile.info.context

    async def is_running(self) -> bool:
        """Whether the model is in memory now. Asking loads nothing."""
        return await self.backend.is_loaded(self.completion(""))

    async def read(self, request: Completion, conversation: Conversation) -> None:
        """Have the server read a prompt as it would for `conversation`, and discard its reply."""
        request = replace(
            request,
            max_tokens=1,  # some servers take 0 for no limit
            # Options choose the adapter, the cache's salt and Ollama's runner.
            options=self.options(conversation),
        )
        async with aclosing(self.backend.complete(request)) as pieces:
            async for _ in pieces:
                pass


@dataclass(frozen=True)
class ListedModel:
    """A model that clients can name, as far as it is known without loading it."""

    name: str
    server: Server
    model: str  # the server's own name for it
    entry: Mapping[str, Any]  # the server's own record of it in `/v1/models`, if there is one
    context: int | None  # what a turn gets
    abilities: Abilities | None
    profile: Profile | None
    loaded: bool
    card: Mapping[str, Any] | None = None  # llama-server's second record of it


class Registry:
    def __init__(self, settings: Settings, client_factory: ClientFactory = open_client) -> None:
        self.settings = settings
        self._client_factory = client_factory
        self._catalogue = Catalogue(settings)
        self._profiles = ProfileCache(settings.render_timeout)
        self._servers: dict[tuple[str | None, ...], Server] = {}

    @property
    def entries(self) -> list[ModelSettings]:
        return self._catalogue.entries

    @property
    def relay_server(self) -> Server | None:
        """The server that other routes are relayed to."""
        for entry in self.entries:
            if entry.backend:
                return self._server(entry)
        return None

    @property
    def link(self) -> Link | None:
        server = self.relay_server
        return server.link if server else None

    async def relay_destination(self, name: str) -> tuple[Server | None, str]:
        """The server of the model that a relayed request names, and its own name for the model."""
        if self._catalogue.find(name):
            deployment = await self._locate(name)
            return self._server(deployment.settings), deployment.model
        for server in dict.fromkeys(self._server(entry) for entry in self.entries if entry.backend):
            with suppress(CallwrightError):
                _, models = await server.current()
                if _listed(models, name):
                    return server, name
        if table := self._catalogue.find(name.removesuffix(":latest")):  # Ollama's default tag
            return await self.relay_destination(table)
        return self.relay_server, name

    @property
    def may_have_ollama(self) -> bool:
        """False once every server is known to be another. It asks none of them."""
        return any(self._server(entry).may_be_ollama for entry in self.entries if entry.backend)

    def check_settings(self) -> None:
        """Raise at the start for mistakes that no backend can make good."""
        self._catalogue.check()

    def _server(self, entry: ModelSettings) -> Server:
        if not entry.backend:
            source = entry.model or DEFAULT_MODEL
            if (source,) not in self._servers:
                self._servers[source,] = Server(None, "", Embedded(source))
            return self._servers[source,]
        key = (entry.backend, entry.backend_kind, entry.backend_api_key)
        if key not in self._servers:
            timeout = self.settings.backend_timeout
            client = self._client_factory(entry.backend, entry.backend_api_key, timeout)
            self._servers[key] = Server(Link(entry.backend, client), entry.backend_kind)
        return self._servers[key]

    async def resolve(self, name: str) -> Target:
        """For a turn. It may load the model."""
        return await self._target(await self._locate(name))

    async def resolve_running(self, name: str) -> Target | None:
        """For work that nobody asked for. None if that would load the model."""
        deployment = await self._locate(name)
        if not await self._is_loaded(deployment):
            return None
        return await self._target(deployment)

    async def _is_loaded(self, deployment: Deployment) -> bool:
        """Asked afresh, since the server's list may be from before a swap."""
        summary = (await deployment.backend.summaries()).get(deployment.model)
        return summary is not None and summary.loaded

    async def _on_own_server(self, deployment: Deployment) -> Deployment:
        """Behind llama-swap, a model has a server of its own. This starts it."""
        if not deployment.served.upstream:
            return deployment
        server = self._server(deployment.settings)
        backend, served = await server.upstream(deployment.served.upstream)
        return replace(deployment, backend=backend, served=served)

    async def _prepare(self, deployment: Deployment) -> None:
        """Build the profile ahead of a turn, unless that would load the model."""
        if deployment.served.loads_to_describe or self._profiles.peek(deployment):
            return
        server = self._server(deployment.settings)
        server.recheck()  # its list may be from before a swap
        _, models = await server.current()
        if models.get(deployment.model, deployment.served).loads_to_describe:
            return
        if deployment.served.upstream and not await self._is_loaded(deployment):
            return
        await self._profiles.get(await self._on_own_server(deployment), may_generate=False)

    async def _target(self, deployment: Deployment) -> Target:
        deployment = await self._on_own_server(deployment)
        profile = await self._profiles.get(deployment, may_generate=True)
        server = self._server(deployment.settings)
        return Target(server, deployment.backend, deployment.model, profile, deployment.settings)

    async def _locate(self, name: str) -> Deployment:
        """A client's `name` only ever picks among configured models and those a server lists."""
        catalogue = self._catalogue
        if table := catalogue.find(name):
            return await self._deployment(catalogue.named[table], table)
        if catalogue.default is not None:
            return await self._locate_on_server(catalogue.default, name)
        if catalogue.fallback is None:
            names = ", ".join(catalogue.named)
            raise NotFoundError(f"there is no model {name!r}. There are: {names}")
        return await self._locate(catalogue.fallback)

    async def _locate_on_server(self, default: ModelSettings, name: str) -> Deployment:
        backend, models = await self._server(default).current()
        if model := _listed(models, name):
            settings = default if _is_meant(default, model, models) else self._catalogue.bare
            return Deployment(backend, model, models[model], settings)
        if table := self._catalogue.find(default.model or ""):
            return await self._locate(table)
        return await self._deployment(default, name)

    async def _deployment(self, entry: ModelSettings, name: str) -> Deployment:
        backend, models = await self._server(entry).current()
        named = entry.model
        if named and not _listed(models, named) and (unlisted := backend.unlisted(named)):
            return Deployment(backend, named, unlisted, entry)
        model = _pick(models, entry.model or name, entry)
        return Deployment(backend, model, models.get(model, ServedModel()), entry)

    async def names(self) -> list[str]:
        names = list(self._catalogue.aliases)
        if default := self._catalogue.default:
            try:
                _, models = await self._server(default).current()
                names += models
            except CallwrightError:
                if not names:
                    raise
        return list(dict.fromkeys(names))

    async def listings(self) -> list[ListedModel]:
        """One for each of `names`. It loads no model, and one that fails hides no other."""
        summaries: dict[Server, dict[str, ModelSummary] | None] = {}
        listings = []
        for name in await self.names():
            server = self._server(self._entry(name))
            if server not in summaries:
                summaries[server] = await _summaries(server)
            listing = ListedModel(name, server, name, {}, None, None, None, loaded=False)
            if (told := summaries[server]) is not None:
                with suppress(CallwrightError):
                    listing = self._listing(name, await self._locate(name), told)
            listings.append(listing)
        return listings

    async def listing(self, name: str) -> ListedModel:
        """For any name that `resolve` takes, with the profile if building it loads no model."""
        deployment = await self._locate(name)
        with suppress(ConfigError):
            await self._prepare(deployment)
        return self._listing(name, deployment, await deployment.backend.summaries())

    def _entry(self, name: str) -> ModelSettings:
        table = self._catalogue.find(name)
        return self._catalogue.named[table] if table else self.settings

    def _listing(
        self, name: str, deployment: Deployment, summaries: dict[str, ModelSummary]
    ) -> ListedModel:
        summary = summaries.get(deployment.model, ModelSummary())
        context, abilities = deployment.settings.context_size or summary.context, summary.abilities
        if context and summary.max_context:
            context = min(context, summary.max_context)
        if profile := self._profiles.peek(deployment):
            context = None if profile.relayed else profile.info.context
            abilities = profile.abilities
        server = self._server(deployment.settings)
        return ListedModel(
            name,
            server,
            deployment.model,
            summary.entry,
            context,
            abilities,
            profile,
            summary.loaded,
            summary.card,
        )

    async def check(self) -> None:
        """Raise unless some model can be served. It loads no model."""
        checks = [self._check(entry) for entry in self.entries]
        outcomes = await asyncio.gather(*checks, return_exceptions=True)
        errors = [outcome for outcome in outcomes if outcome is not None]
        if len(errors) == len(outcomes):
            raise errors[0]

    async def _check(self, entry: ModelSettings) -> None:
        _, models = await self._server(entry).current()
        is_default = entry is self._catalogue.default
        if is_default and not models and not entry.model:
            raise NotReadyError("the backend has no model")
        names_its_model = is_default and entry.model and not self._catalogue.fallback
        if len(models) == 1 or names_its_model:
            await self._prepare(await self._deployment(entry, ""))

    async def close(self) -> None:
        for server in self._servers.values():
            if server.link:
                await server.link.client.aclose()


async def _summaries(server: Server) -> dict[str, ModelSummary] | None:
    try:
        backend, _ = await server.current()
        return await backend.summaries()
    except CallwrightError:
        return None


def _listed(models: dict[str, ServedModel], name: str) -> str | None:
    if name in models:
        return name
    for model, served in models.items():
        if any(is_named(each, name) for each in (model, *served.aliases)):
            return model
    return None


def _is_meant(entry: ModelSettings, model: str, models: dict[str, ServedModel]) -> bool:
    """Whether the entry's template and its like are for this one of the server's models."""
    if not entry.model or len(models) == 1:
        return True
    return model == _listed(models, entry.model)


def _pick(models: dict[str, ServedModel], name: str, entry: ModelSettings) -> str:
    if model := _listed(models, name):
        return model
    if len(models) == 1:  # it answers to any name, since clients hard-code them
        return next(iter(models))
    if not models and entry.model:  # some servers list nothing
        return entry.model
    fault = f"the backend has no model {name!r}. It" if name else "no model was named. The backend"
    raise NotFoundError(
        f"{fault} has: {', '.join(models) or 'none'}. "
        "Use one of these names, or set a default with --model."
    )
