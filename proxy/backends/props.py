"""KoboldCpp and TabbyAPI: `POST /v1/completions`, with the template and context at `/props`."""

from pathlib import PurePath
from typing import ClassVar

from proxy.backends import fields
from proxy.backends.base import Completion, Served, Summary, estimate_tokens
from proxy.backends.fields import Record
from proxy.backends.openai import OpenAiCompletions
from proxy.errors import ContextOverflowError
from proxy.models.abilities import Abilities
from proxy.models.info import ModelInfo

_KOBOLD_MARGIN = 8  # tokens, since it cuts the prompt before the context is quite full


class _WithProps(OpenAiCompletions):
    title: ClassVar[str]

    async def models(self) -> dict[str, Served]:
        props = await self.link.maybe_json("/props")
        signature = str((props.get("model_path"), _context(props), props.get("chat_template")))
        return {name: Served(signature) for name in await self.listed()}

    async def summaries(self) -> dict[str, Summary]:
        context = _context(await self.link.maybe_json("/props"))
        return {
            name: Summary(entry, context, await self.abilities_of(entry))
            for name, entry in (await self.listed()).items()
        }

    async def describe(self, model: str) -> ModelInfo:
        props = await self.link.maybe_json("/props")
        template = fields.text(props, "chat_template")
        return ModelInfo(
            source=self.title,
            templates={"default": template} if template else {},
            bos=fields.text(props, "bos_token"),
            eos=fields.text(props, "eos_token"),
            context=_context(props),
        )


class KoboldCpp(_WithProps):
    kind = "koboldcpp"
    title = "KoboldCpp"
    clamps_cap = True

    async def abilities_of(self, entry: Record) -> Abilities:
        return Abilities(counts_tokens=True, max_stops=16)

    async def count(self, request: Completion) -> int | None:
        body = {"prompt": request.without_bos()}
        return fields.size(await self.link.maybe_json("/api/extra/tokencount", body), "value")

    async def body(self, request: Completion, cap: int) -> Record:
        """It silently cuts the prompt's start until the cap fits, so the cap has to fit."""
        context = request.info.context
        if not context:
            return await super().body(request, cap)
        tokens = await self.count(request) or estimate_tokens(request.prompt)
        free = context - tokens - _KOBOLD_MARGIN
        if free <= 0:
            raise ContextOverflowError("the prompt does not fit", max(tokens, context), context)
        return await super().body(request, min(cap, free)) | {"max_context_length": context}


class TabbyApi(_WithProps):
    kind = "tabbyapi"
    title = "TabbyAPI"

    async def listed(self) -> dict[str, Record]:
        """For an admin key it lists every model on its disk, though it runs only one."""
        listed = await super().listed()
        if len(listed) <= 1:
            return listed
        folder = fields.text(await self.link.maybe_json("/props"), "model_path")
        running = PurePath(folder.replace("\\", "/")).name
        return {running: listed[running]} if running in listed else listed

    async def abilities_of(self, entry: Record) -> Abilities:
        return Abilities(constraints=True, logprobs=True, counts_tokens=True)

    async def count(self, request: Completion) -> int | None:
        body = {"text": request.without_bos()}
        return fields.size(await self.link.maybe_json("/v1/token/encode", body), "length")

    async def body(self, request: Completion, cap: int) -> Record:
        body = await super().body(request, cap)
        if request.schema is not None:
            body["json_schema"] = request.schema
        return body


def _context(props: Record) -> int | None:
    defaults = fields.table(props, "default_generation_settings")
    return fields.size(defaults, "n_ctx") or fields.size(props, "n_ctx")
