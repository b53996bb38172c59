"""Builds each model's profile once, and again when its server or the model has changed."""

import asyncio
import logging
import time
from dataclasses import dataclass, replace

from proxy.backends.base import Backend, Completion, Served
from proxy.backends.probe import control_tokens_arrive
from proxy.backends.server import ignore_result
from proxy.errors import ConfigError, RefusedError
from proxy.models.abilities import Abilities
from proxy.models.generation_config import recommended_sampling
from proxy.models.info import ModelInfo
from proxy.models.profile import Concern, Profile, build_profile
from proxy.settings import ModelSettings

log = logging.getLogger("callwright")

_RETRY_SETUP_SECONDS = 10.0


@dataclass(frozen=True)
class Place:
    """One model on one server, under one table of settings."""

    backend: Backend
    model: str
    served: Served
    settings: ModelSettings


@dataclass(frozen=True)
class _Built:
    told: tuple[ModelInfo, Abilities]  # what the profile was made from
    profile: Profile
    awaits_probe: bool = False  # it assumes that control tokens are dropped


@dataclass(frozen=True)
class _Known:
    place: Place
    since: float
    building: "asyncio.Task[_Built]"

    @property
    def built(self) -> _Built | None:
        if not self.building.done() or self.building.exception():
            return None
        return self.building.result()

    def holds_for(self, place: Place) -> bool:
        if place.backend is not self.place.backend or place.served != self.place.served:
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
        self._known: dict[tuple[int, str], _Known] = {}

    def peek(self, place: Place) -> Profile | None:
        """The profile, if it is ready."""
        known = self._known.get(_key(place))
        if known is None or not known.holds_for(place) or known.built is None:
            return None
        return known.built.profile

    async def get(self, place: Place, *, may_generate: bool) -> Profile:
        """A probe that generates would load the model, so it waits for the model's first turn."""
        known = self._known.get(_key(place))
        if known is None or not known.holds_for(place):
            known = self._start(place, known, may_generate)
        built = await asyncio.shield(known.building)
        if not (built.awaits_probe and may_generate):
            return built.profile
        if self._known[_key(place)] is known:  # or another turn has begun the probe
            self._start(place, known, may_generate)
        return await self.get(place, may_generate=may_generate)

    def _start(self, place: Place, earlier: _Known | None, may_generate: bool) -> _Known:
        before = earlier.built if earlier else None
        building = asyncio.create_task(self._build(place, before, may_generate))
        building.add_done_callback(ignore_result)
        known = self._known[_key(place)] = _Known(place, time.monotonic(), building)
        return known

    async def _build(self, place: Place, before: _Built | None, may_generate: bool) -> _Built:
        info = await place.backend.describe(place.model)
        abilities = await place.backend.abilities(place.model)
        if before and before.told == (info, abilities):
            profile = before.profile
        else:
            profile = await asyncio.to_thread(self._profile, info, abilities, place.settings)
        if _can_probe(profile):
            if not may_generate:
                return _Built((info, abilities), profile, awaits_probe=True)
            if await _probe(place, profile):
                info = replace(info, drops_control_tokens=False)
                profile = await asyncio.to_thread(self._profile, info, abilities, place.settings)
        if before is None or before.awaits_probe or profile is not before.profile:
            _announce(place, profile)
        return _Built((info, abilities), profile)

    def _profile(self, info: ModelInfo, abilities: Abilities, settings: ModelSettings) -> Profile:
        if info.ignores_generation_config:
            recommended = recommended_sampling(settings.template or info.location)
            info = replace(info, sampling={**recommended, **info.sampling})
        return build_profile(info, settings, self._render_timeout, abilities)


def _key(place: Place) -> tuple[int, str]:
    return id(place.settings), place.model


def _can_probe(profile: Profile) -> bool:
    """Only a format that needs control tokens is worth a request."""
    needs_them = any(caveat.concern is Concern.DROPPED_TOKENS for caveat in profile.caveats)
    return needs_them and profile.abilities.constraints


async def _probe(place: Place, profile: Profile) -> bool:
    model = Completion(place.model, "", profile.info, abilities=profile.abilities)
    try:
        return await control_tokens_arrive(place.backend, model)
    except RefusedError:
        return False


def _announce(place: Place, profile: Profile) -> None:
    kind, url = place.backend.kind, place.settings.backend
    log.info(
        "server: %s | model: %s | template: %s | format: %s (%s) | context: %s",
        f"{kind} at {url}" if url else kind,
        place.model,
        profile.info.source,
        profile.format.name,
        profile.builder.prober.detection.method,
        profile.info.context or "unknown",
    )
    for warning in profile.warnings:
        log.warning("%s: %s", place.model, warning)
