"""Docker Model Runner, Lemonade and LM Studio.

Each loads its models on demand and completes at `/v1/completions`. None serves a template as
such, but each tells something from which one can be had.
"""

import asyncio
import os
import re
from abc import abstractmethod
from dataclasses import replace
from urllib.parse import quote

from proxy.backends import fields
from proxy.backends.base import Completion, ModelSummary, ServedModel
from proxy.backends.fields import Record
from proxy.backends.link import Link
from proxy.backends.openai import OpenAiCompletions
from proxy.models.families import FAMILIES, guess_family
from proxy.models.gguf import from_metadata
from proxy.models.info import ModelInfo
from proxy.models.sources import load_source

_ENGINES = re.compile(r"/engines(/[^/]+)?$")
_DOCKER_PREFIXES = ("docker.io/", "docker.io/ai/", "ai/")
_EMBEDDERS = ("embedding", "embeddings")  # in LM Studio's newer and older API


class OnDemand(OpenAiCompletions):
    @abstractmethod
    async def loaded(self) -> dict[str, int | None]:
        """The models that are in memory, each with its context if that is told."""

    async def models(self) -> dict[str, ServedModel]:
        loaded = await self.loaded()
        return {
            name: ServedModel(str((loaded.get(name), entry.get("checkpoint"))))
            for name, entry in (await self.listed()).items()
        }

    async def summaries(self) -> dict[str, ModelSummary]:
        loaded = await self.loaded()
        return {
            name: replace(summary, context=loaded.get(name), loaded=name in loaded)
            for name, summary in (await super().summaries()).items()
        }

    async def is_loaded(self, request: Completion) -> bool:
        return await self.link.is_running() and request.model in await self.loaded()


class DockerModelRunner(OnDemand):
    kind = "docker"

    def __init__(self, link: Link) -> None:
        super().__init__(link)
        self._root = Link(_ENGINES.sub("", link.url), link.client)

    async def loaded(self) -> dict[str, int | None]:
        entries = fields.tables(await self._root.maybe_json("/api/ps"), "models")
        return {fields.text(entry, "name"): None for entry in entries}

    async def models(self) -> dict[str, ServedModel]:
        """Its command line takes a name without the registry, and without Docker's own space."""
        return {
            name: ServedModel(str(entry.get("created")), _short_names(name))
            for name, entry in (await self.listed()).items()
        }

    async def describe(self, model: str) -> ModelInfo:
        told = await self._root.maybe_json(f"/models/{quote(model, safe='/:')}")
        config = fields.table(told, "config")
        packaged = fields.table((await self.listed()).get(model, {}), "dmr")
        metadata = {key: _typed(text) for key, text in fields.table(config, "gguf").items()}
        for key in ("tokenizer.ggml.tokens", "tokenizer.ggml.token_type"):  # cut short, if there
            metadata.pop(key, None)
        info = from_metadata(metadata, "Docker Model Runner")
        architecture = fields.text(packaged, "architecture") or fields.text(config, "architecture")
        info = replace(
            info,
            architecture=info.architecture or architecture,
            name=info.name or model,
            context=fields.size(config, "context_size"),
        )
        # It tells the id of the EOS token and not its spelling, which some templates print.
        family = guess_family(replace(info, go_template=info.templates.get("default", "")))
        return replace(info, eos=FAMILIES[family].eos) if family else info


def _short_names(name: str) -> tuple[str, ...]:
    return tuple(name.removeprefix(each) for each in _DOCKER_PREFIXES if name.startswith(each))


def _typed(text: object) -> object:
    """Docker gives each value of a GGUF file's metadata as a string."""
    if text in ("true", "false"):
        return text == "true"
    return int(text) if isinstance(text, str) and text.isdecimal() else text


class Lemonade(OnDemand):
    kind = "lemonade"

    async def loaded(self) -> dict[str, int | None]:
        entries = fields.tables(await self.link.maybe_json("/v1/health"), "all_models_loaded")
        return {fields.text(entry, "model_name"): _lemonade_context(entry) for entry in entries}

    async def describe(self, model: str) -> ModelInfo:
        entry = (await self.listed()).get(model, {})
        path = await self._main_file(model)
        info = await asyncio.to_thread(load_source, path) if path else ModelInfo()
        return replace(
            info,
            context=(await self.loaded()).get(model) or _lemonade_context(entry),
            hub_id=fields.text(entry, "checkpoint").partition(":")[0],
        )

    async def _main_file(self, model: str) -> str | None:
        """Only if it is on this host."""
        route = f"/v1/models/{quote(model, safe='')}/files?include_paths=true"
        for file in fields.tables(await self.link.maybe_json(route), "files"):
            path = fields.text(file, "path")
            if file.get("role") == "main" and path and os.access(path, os.R_OK):
                return path
        return None


def _lemonade_context(entry: Record) -> int | None:
    size = fields.table(entry, "recipe_options").get("ctx_size")
    return size if type(size) is int and size > 0 else None


class LmStudio(OnDemand):
    kind = "lmstudio"

    async def loaded(self) -> dict[str, int | None]:
        return {
            fields.text(instance, "id"): fields.size(
                fields.table(instance, "config"), "context_length"
            )
            for entry in await lm_studio_models(self.link)
            for instance in fields.tables(entry, "loaded_instances")
        }

    async def listed(self) -> dict[str, Record]:
        """Without the embedding model that it comes with, or a sole model would not be one."""
        entries = await lm_studio_models(self.link)
        embedders = [each.get("key") for each in entries if each.get("type") in _EMBEDDERS]
        listed = await super().listed()
        return {name: entry for name, entry in listed.items() if name not in embedders}

    async def describe(self, model: str) -> ModelInfo:
        for entry in await lm_studio_models(self.link):
            key = fields.text(entry, "key")
            instances = [each.get("id") for each in fields.tables(entry, "loaded_instances")]
            if model.partition("@")[0] == key or model in instances:  # `@` names a quantisation
                publisher = fields.text(entry, "publisher")
                return ModelInfo(
                    architecture=fields.text(entry, "architecture"),
                    name=key,
                    context=(await self.loaded()).get(model),
                    hub_id=key if "/" in key else f"{publisher}/{key}",
                )
        return ModelInfo()


async def lm_studio_models(link: Link) -> list[Record]:
    """In the shape of its newer API. Empty if this is another server."""
    entries = fields.tables(await link.maybe_json("/api/v1/models"), "models")
    if entries := [entry for entry in entries if "key" in entry]:
        return entries
    older = fields.tables(await link.maybe_json("/api/v0/models"), "data")
    return [_as_newer(entry) for entry in older if "compatibility_type" in entry or "arch" in entry]


def _as_newer(entry: Record) -> Record:
    config = {"context_length": entry.get("loaded_context_length")}
    instances = (
        [{"id": entry.get("id"), "config": config}] if entry.get("state") == "loaded" else []
    )
    return entry | {
        "key": entry.get("id"),
        "architecture": entry.get("arch"),
        "loaded_instances": instances,
    }
