"""Builds each model's profile once, and again when its server or the model has changed."""

import asyncio
import json
import logging
import time
from contextlib import aclosing
from dataclasses import dataclass, replace

from cachetools import LRUCache

from proxy.backends.base import Backend, Completion, ServedModel, Token
from proxy.backends.server import ignore_result
from proxy.errors import ConfigError, RefusedError
from proxy.models.info import Abilities, ModelInfo, ServerDefaults
from proxy.models.profile import Concern, Profile, build_profile
from proxy.models.server_defaults import HasChatFlags, probe_defaults
from proxy.models.sources import recommended_sampling
from proxy.settings import ModelSettings

log = logging.getLogger("callwright")

_RETRY_SETUP_SECONDS = 10.0
_MOST_PROFILES = 64

_ONE_VALUE = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"]}
_ENOUGH_TOKENS = 64


@dataclass(frozen=True)
class Deployment:
    """One model on one server, under one table of settings."""

    backend: Backend
    model: str
    served: ServedModel
    settings: ModelSettings


@dataclass(frozen=True)
class _BuiltProfile:
    told: tuple[ModelInfo, Abilities]  # what the profile was made from
    plain: Profile  # without the server's defaults
    profile: Profile
    awaits_probe: bool = False  # it assumes that control tokens are dropped


@dataclass(frozen=True)
class _ProfileTask:
    deployment: Deployment
    since: float
    building: "asyncio.Task[_BuiltProfile]"

    @property
    def built(self) -> _BuiltProfile | None:
        if not self.building.done() or self.building.exception():
            return None
        return self.building.result()

    def holds_for(self, deployment: Deployment) -> bool:
        if (
            deployment.backend is not self.deployment.backend
            or deployment.served != self.deployment.served
        ):
            return False
        if not self.building.done():
            return True
        error = self.building.exception()
        if isinstance(error, ConfigError):
            # Setting up can mean a download, so a failure is not retried for every request.
            return time.monotonic() - self.since < _RETRY_SETUP_SECONDS
        return error is None


class ProfileCache:
    def __init__(self, render_timeout: float) -> None:
        self._render_timeout = render_timeout
        self._known: LRUCache[tuple[int, str], _ProfileTask] = LRUCache(_MOST_PROFILES)

    def peek(self, deployment: Deployment) -> Profile | None:
        """The profile, if it is ready. Of a model behind llama-swap, the last that it had."""
        known = self._known.get(_key(deployment))
        if known is None or known.built is None:
            return None
        if deployment.served.upstream or known.holds_for(deployment):
            return known.built.profile
        return None

    async def get(self, deployment: Deployment, *, may_generate: bool) -> Profile:
        """A probe that generates would load the model, so it waits for the model's first turn."""
        known = self._known.get(_key(deployment))
        if known is None or not known.holds_for(deployment):
            known = self._start(deployment, known, may_generate)
        built = await asyncio.shield(known.building)
        if not (built.awaits_probe and may_generate):
            return built.profile
        if self._known.get(_key(deployment)) is known:  # or another turn has begun the probe
            self._start(deployment, known, may_generate)
        return await self.get(deployment, may_generate=may_generate)

    def _start(
        self, deployment: Deployment, earlier: _ProfileTask | None, may_generate: bool
    ) -> _ProfileTask:
        before = earlier.built if earlier else None
        building = asyncio.create_task(self._build(deployment, before, may_generate))
        building.add_done_callback(ignore_result)
        known = self._known[_key(deployment)] = _ProfileTask(deployment, time.monotonic(), building)
        return known

    async def _build(
        self, deployment: Deployment, before: _BuiltProfile | None, may_generate: bool
    ) -> _BuiltProfile:
        info = await deployment.backend.describe(deployment.model)
        abilities = await deployment.backend.abilities(deployment.model)
        if before and before.told == (info, abilities):
            profile = before.plain
        else:
            profile = await asyncio.to_thread(self._profile, info, abilities, deployment.settings)
        if _can_probe(profile):
            if not may_generate:
                return _BuiltProfile((info, abilities), profile, profile, awaits_probe=True)
            if await _probe(deployment, profile):
                info = replace(info, drops_control_tokens=False)
                profile = await asyncio.to_thread(
                    self._profile, info, abilities, deployment.settings
                )
        plain, profile = (
            profile,
            profile.with_defaults(await self._defaults(deployment, info, profile)),
        )
        if before and not before.awaits_probe and before.profile == profile:
            return before
        _announce(deployment, profile)
        return _BuiltProfile((info, abilities), plain, profile)

    async def _defaults(
        self, deployment: Deployment, served: ModelInfo, profile: Profile
    ) -> ServerDefaults:
        if not isinstance(deployment.backend, HasChatFlags) or not served.templates:
            return ServerDefaults()
        if deployment.settings.template or deployment.settings.format:
            try:  # the flags show only in the server's own template
                profile = await asyncio.to_thread(
                    self._profile, served, profile.abilities, ModelSettings()
                )
            except ConfigError:
                return ServerDefaults()
        return await probe_defaults(deployment.backend, deployment.model, profile)

    def _profile(self, info: ModelInfo, abilities: Abilities, settings: ModelSettings) -> Profile:
        if info.ignores_generation_config:
            recommended = recommended_sampling(settings.template or info.location)
            info = replace(info, sampling={**recommended, **info.sampling})
        return build_profile(info, settings, self._render_timeout, abilities)


def _key(deployment: Deployment) -> tuple[int, str]:
    return id(deployment.settings), deployment.model


def _can_probe(profile: Profile) -> bool:
    """Only a format that needs control tokens is worth a request."""
    needs_them = any(caveat.concern is Concern.DROPPED_TOKENS for caveat in profile.caveats)
    return needs_them and profile.abilities.constraints


async def _probe(deployment: Deployment, profile: Profile) -> bool:
    """With the default options of a turn, some of which Ollama loads the model by."""
    model = Completion(
        deployment.model, "", profile.info, options=profile.sampling, abilities=profile.abilities
    )
    try:
        return await control_tokens_arrive(deployment.backend, model)
    except RefusedError:
        return False


def _announce(deployment: Deployment, profile: Profile) -> None:
    kind, url = deployment.backend.kind, deployment.settings.backend
    log.info(
        "server: %s | model: %s | template: %s | format: %s (%s) | context: %s",
        f"{kind} at {url}" if url else kind,
        deployment.model,
        profile.info.source,
        profile.format.name,
        profile.builder.analysis.detection.method,
        profile.info.context or "unknown",
    )
    if variables := profile.server_defaults.variables:
        log.info("%s: the server's flags set %s", deployment.model, json.dumps(variables))
    for warning in profile.warnings:
        log.warning("%s: %s", deployment.model, warning)


async def control_tokens_arrive(backend: Backend, model: Completion) -> bool:
    """Under a schema that allows one value, the model has to write that value and then end.

    The token that ends it is a control token, so a server that prints them prints this one.
    """
    request = replace(
        model,
        prompt="JSON:",
        info=replace(model.info, eos=""),  # or the adapter would take it out
        schema=_ONE_VALUE | {"additionalProperties": False},
        max_tokens=_ENOUGH_TOKENS,
        options={**model.options, "temperature": 0},
        stop=(),
    )
    async with aclosing(backend.complete(request)) as pieces:
        written = "".join([piece.text async for piece in pieces if isinstance(piece, Token)])
    ending = written.partition("}")[2]
    return any(token in ending for token in model.info.control_tokens)
