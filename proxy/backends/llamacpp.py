"""llama-server, alone or as a router: `POST /completion`."""

from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing
from dataclasses import replace
from itertools import pairwise
from typing import Any
from urllib.parse import urlencode

from cachetools import LRUCache

from proxy.backends import fields, scores
from proxy.backends.base import (
    TOKENS_FOR_MEDIA,
    Completion,
    Finish,
    ModelSummary,
    Piece,
    PromptProgress,
    ServedModel,
    Timings,
    Token,
    Usage,
)
from proxy.backends.fields import Record
from proxy.backends.link import Link
from proxy.backends.options import AS_REPEAT_PENALTY, EXOTIC, USUAL, Options
from proxy.backends.remote import RecordReader, RemoteBackend, by_id, entry_of
from proxy.backends.slots import Slots
from proxy.conversation import MediaKind
from proxy.errors import ContextOverflowError, RefusedError
from proxy.models.families import FAMILIES, family_name
from proxy.models.info import Abilities, ModelInfo, ReasoningTags, ServerDefaults

_OWN_OPTIONS = {
    *("repeat_penalty", "samplers", "backend_sampling", "ignore_eos", "lora", "id_slot"),
    *("cache_prompt", "n_cache_reuse", "n_keep", "n_discard", "n_indent", "t_max_predict_ms"),
    *("speculative.n_max", "speculative.n_min", "speculative.p_min", "grammar"),
}
_OPTIONS = Options(USUAL | EXOTIC | _OWN_OPTIONS, AS_REPEAT_PENALTY)
_ABILITIES = Abilities(
    constraints=True,
    logprobs=True,
    counts_cached=True,
    personal=True,
    keeps_prompts=True,
    grammars=True,
    no_empty_reply=(("grammar", r"root ::= [ \t\r\n]{0,4} [^ \t\r\n] .*"),),
)
_MODALITIES: dict[str, MediaKind] = {"vision": "image", "audio": "audio"}
_OLD_MARKER = "<__media__>"  # before each process drew its own
_TEMPLATES = {"default": "chat_template", "tool_use": "chat_template_tool_use"}
_STAND_IN_SIZE = 300  # the ChatML that it reports for a model with no template is shorter
_OTHER_FAMILIES = ("<|eot_id|>", "<|END_OF_TURN_TOKEN|>")
_ANY_TOKENS = "(<[0]> | !<[0]>)*"
_FILLER = "~"
_OVERWHELMING = 10_000  # as a bias on a logit
_PROBE_BUDGET = 16  # more than any opening of reasoning takes
_LONGEST_MESSAGE = 512  # tokens


class LlamaCpp(RemoteBackend):
    kind = "llamacpp"
    path = "/completion"
    clamps_cap = True

    def __init__(self, link: Link) -> None:
        super().__init__(link)
        self._router = False
        self.slots = Slots(self)
        self._reasoning_flags: LRUCache[tuple[str, str], ServerDefaults] = LRUCache(64)

    async def _listed(self) -> dict[str, Record]:
        return by_id(await self.link.maybe_json("/v1/models"))

    async def _props(self, model: str) -> Record:
        """On a router this loads the model, which a turn is about to need."""
        return await self.link.json("/props?" + urlencode({"model": model}), slow=True)

    async def _props_if_loaded(self, model: str) -> Record:
        query = urlencode({"model": model, "autoload": "false"})
        return await self.link.maybe_json(f"/props?{query}")

    async def models(self) -> dict[str, ServedModel]:
        props = await self.link.json("/props")
        listed = await self._listed()
        self._router = props.get("role") == "router"
        if self._router:
            return {name: await self._routed(name, entry) for name, entry in listed.items()}
        name = next(iter(listed), None) or fields.text(props, "model_alias") or "default"
        asleep = fields.flag(props, "is_sleeping")
        return {name: ServedModel(_signature(props), _aliases(listed.get(name, {})), asleep)}

    async def _routed(self, name: str, entry: Record) -> ServedModel:
        """Only a loaded model shows its template, and its file may have been replaced."""
        loaded = _is_loaded(entry)
        signature = str(fields.table(entry, "status").get("args"))
        if loaded:
            signature += _signature(await self._props_if_loaded(name))
        return ServedModel(signature, _aliases(entry), loads_to_describe=not loaded)

    async def summaries(self) -> dict[str, ModelSummary]:
        listing = await self.link.maybe_json("/v1/models")
        listed = by_id(listing)
        if self._router:
            return {name: _routed_summary(entry) for name, entry in listed.items()}
        props = await self.link.json("/props")
        awake = not props.get("is_sleeping")
        card = next(iter(fields.tables(listing, "models")), None)
        summary = ModelSummary({}, _context(props), _abilities(props), awake, card)
        return {name: replace(summary, entry=listed.get(name, {})) for name in await self.models()}

    async def describe(self, model: str) -> ModelInfo:
        props = await self._props(model)
        entry = entry_of(model, await self._listed())
        info = ModelInfo(
            source="llama-server",
            templates=_templates(props),
            bos=fields.text(props, "bos_token"),
            eos=fields.text(props, "eos_token"),
            adds_bos=await self._adds_bos(model),
            parameters=fields.size(fields.table(entry, "meta"), "n_params"),
            context=_context(props),
            server_build=fields.text(props, "build_info"),
        )
        # For `--chat-template llama3` and its like, the server reports only that name.
        if name := family_name(info.templates.get("default", "")):
            return replace(info, templates={}).over(FAMILIES[name].info(name))
        return info

    async def _adds_bos(self, model: str) -> bool | None:
        """It reports a BOS token whether or not it adds one."""
        plain = await self._tokens(model, "a", add_special=False)
        if not plain:
            return None
        return (await self._tokens(model, "a", add_special=True))[:1] != plain[:1]

    async def abilities(self, model: str) -> Abilities:
        return _abilities(await self._props(model))

    async def apply_template(self, model: str, request: Mapping[str, Any]) -> str | None:
        told = await self.link.maybe_json("/apply-template", {**request, "model": model})
        return fields.text(told, "prompt") or None

    async def reasoning_flags(self, model: str, tags: ReasoningTags) -> ServerDefaults:
        """Asked once for each process, since it takes a slot from whatever is cached there."""
        props = await self._props(model)
        defaults = fields.table(fields.table(props, "default_generation_settings"), "params")
        if "backend_sampling" not in defaults:
            return ServerDefaults()
        process = model, _marker(props)
        if process not in self._reasoning_flags:
            self._reasoning_flags[process] = await self._probe_reasoning(model, tags)
        return self._reasoning_flags[process]

    async def _probe_reasoning(self, model: str, tags: ReasoningTags) -> ServerDefaults:
        """No route tells of `--reasoning-budget`, but a budget turns `backend_sampling` off.

        The reply repeats that setting. With `n_probs`, it never takes effect.
        """
        body = {"model": model, "prompt": "a", "n_predict": 1, "n_probs": 1}
        body |= {"backend_sampling": True, **_budget_fields(ReasoningTags("a", ("b",)))}
        try:
            reply = await self.link.json("/completion", body, slow=True)
        except RefusedError:
            return ServerDefaults()
        used = fields.table(reply, "generation_settings")
        has_budget = used.get("backend_sampling") is False and not used.get("grammar")
        return ServerDefaults(
            limits_reasoning=has_budget,
            budget_message=await self._budget_message(model, tags) if has_budget else "",
            reasoning_format=fields.text(used, "reasoning_format"),
        )

    async def _budget_message(self, model: str, tags: ReasoningTags) -> str:
        """Only its chat route knows `--reasoning-budget-message`, so it is made to write it there.

        The model has to open its reasoning, and then to write a filler until a budget is spent.
        """
        filler = await self._tokens(model, _FILLER, add_special=False)
        close = tags.ends[0].strip()
        body = {
            "model": model,
            "messages": [{"role": "user", "content": "a"}],
            "grammar": _beginning_with(await self._tokens(model, tags.start, add_special=False)),
            "logit_bias": [[token, _OVERWHELMING] for token in filler[-1:]],
            "temperature": 0,
            "reasoning_budget_tokens": _PROBE_BUDGET,
            "max_tokens": _LONGEST_MESSAGE,
            "stop": [close],
            "verbose": True,  # for the text as it was written
        }
        try:
            reply = await self.link.json("/v1/chat/completions", body, slow=True)
        except (RefusedError, ContextOverflowError):
            return ""
        raw = fields.table(reply, "__verbose")
        if raw.get("stopping_word") != close:
            return ""
        return fields.text(raw, "content").partition(_FILLER)[2].lstrip(_FILLER).rstrip()

    async def is_loaded(self, request: Completion) -> bool:
        if not await self.link.is_running():
            return False
        props = await self._props_if_loaded(request.model)
        return bool(props) and not props.get("is_sleeping")

    async def _tokens(self, model: str, text: str, *, add_special: bool) -> list[int]:
        body = {"model": model, "content": text, "add_special": add_special}
        return fields.items(await self.link.maybe_json("/tokenize", body), "tokens", int)

    async def count(self, request: Completion) -> int | None:
        text = request.without_bos()
        if request.media:  # `/tokenize` would spell the marker out
            text = text.replace(request.abilities.media_marker, "")
        tokens = await self._tokens(request.model, text, add_special=True)
        if not tokens:
            return None
        return len(tokens) + len(request.media) * TOKENS_FOR_MEDIA

    def route(self, request: Completion) -> str:
        if self._router and not request.may_load:
            return self.path + "?autoload=false"
        return self.path

    def complete(self, request: Completion) -> AsyncGenerator[Piece, None]:
        tags = request.reasoning_tags
        has_grammar = request.schema is not None or "grammar" in request.options
        if tags and tags.opened and not has_grammar and not request.options.get("ignore_eos"):
            return self._complete_from_start_tag(request, tags.start)
        return super().complete(request)

    async def _complete_from_start_tag(
        self, request: Completion, tag: str
    ) -> AsyncGenerator[Piece, None]:
        """Its budget counts only from a tag that the model writes, so a grammar makes it do so."""
        tokens = await self._tokens(request.model, tag, add_special=False)
        moved = len(tokens)
        request = replace(
            request,
            prompt=request.prompt.removesuffix(tag),
            options={**request.options, "grammar": _beginning_with(tokens)},
            max_tokens=request.max_tokens and request.max_tokens + moved,
        )
        unwritten = tag
        async with aclosing(super().complete(request)) as pieces:
            async for piece in pieces:
                if isinstance(piece, Usage):
                    written = max(piece.completion - moved, 0)
                    yield replace(piece, prompt=piece.prompt + moved, completion=written)
                elif isinstance(piece, Token) and unwritten:
                    rest, unwritten = piece.text[len(unwritten) :], unwritten[len(piece.text) :]
                    if rest:
                        yield replace(piece, text=rest)
                else:
                    yield piece

    async def body(self, request: Completion, cap: int) -> Record:
        body = {
            **_OPTIONS.select(request, self.kind),
            "model": request.model,
            "prompt": request.without_bos(),
            "stream": True,
            "stop": request.server_stops,
            # It drops any other control token, and a stop string cannot see a dropped one.
            "preserved_tokens": request.special_tokens,
            # This tells the cache's hits at once, and a reply that we end has no last record.
            "return_progress": True,
        }
        if request.max_tokens is not None:  # or the server's own `-n` holds
            body["n_predict"] = cap
        if request.reasoning_tags and request.schema is None:
            body |= _budget_fields(request.reasoning_tags)
        if request.reports_timings:
            body["timings_per_token"] = True
        if request.media:
            body["prompt"] = await self._prompt_with_media(request)
        if request.schema is not None:
            body["json_schema"] = request.schema
        if request.logprobs is not None:
            body["n_probs"] = max(request.logprobs, 1)
        return body

    async def _prompt_with_media(self, request: Completion) -> Record:
        # The server may have started again, with another marker, since the prompt was made.
        marker = _marker(await self._props(request.model))
        text = request.without_bos().replace(request.abilities.media_marker, marker)
        return {"prompt_string": text, "multimodal_data": [each.data for each in request.media]}

    def reader(self, request: Completion) -> RecordReader:
        wanted = request.logprobs
        counted = False
        pauses: list[int] = []

        def read(record: Record) -> Iterator[Piece]:
            nonlocal counted
            if request.reports_timings and "timings" in record:
                yield Timings(_timings(record))
            if "prompt_progress" in record:
                progress, counted = fields.table(record, "prompt_progress"), True
                self.slots.observe(request.model, pauses, progress)
                yield Usage(fields.count(progress, "total"), 0, fields.count(progress, "cache"))
                if request.reports_progress:
                    yield PromptProgress.of(progress)
                return
            if not counted and (size := fields.count(record, "tokens_evaluated")):
                counted = True
                yield Usage(size)
            text = fields.text(record, "content")
            if wanted is not None and record.get("completion_probabilities"):
                entries = fields.tables(record, "completion_probabilities")
                yield Token(text, scores.from_entries(entries, wanted))
            elif text:
                yield Token(text)
            if fields.flag(record, "stop"):
                yield from _ending(record)

        return read


def _beginning_with(tokens: list[int]) -> str:
    """A grammar that leaves the rest free."""
    return " ".join(("root ::=", *(f"<[{token}]>" for token in tokens), _ANY_TOKENS))


def _budget_fields(tags: ReasoningTags) -> Record:
    return {
        "reasoning_budget_start_tag": tags.start,
        "reasoning_budget_end_tags": tags.ends,
        "reasoning_budget_message": tags.message,  # without the field, it has no tokens to force
    }


def _timings(record: Record) -> dict[str, float]:
    told = fields.table(record, "timings")
    return {key: value for key, value in told.items() if type(value) in (int, float)}


def _ending(record: Record) -> Iterator[Piece]:
    told = fields.table(record, "timings")
    # `tokens_cached` is the size of the cache, not the hits. A count of -1 means none.
    cached = 0 if told.get("cache_n") == -1 else fields.count(told, "cache_n")
    yield Usage(
        fields.count(record, "tokens_evaluated"), fields.count(record, "tokens_predicted"), cached
    )
    at_limit = fields.text(record, "stop_type") == "limit"
    truncated = fields.flag(record, "truncated")
    yield Finish("length" if at_limit or truncated else "stop", _timings(record))


def _signature(props: Record) -> str:
    keys = ("build_info", "model_path", "modalities", "media_marker", *_TEMPLATES.values())
    return str([_context(props), *map(props.get, keys)])


def _context(props: Record) -> int | None:
    return fields.size(fields.table(props, "default_generation_settings"), "n_ctx")


def _aliases(entry: Record) -> tuple[str, ...]:
    return tuple(fields.texts(entry, "aliases"))


def _marker(props: Record) -> str:
    return fields.text(props, "media_marker") or _OLD_MARKER


def _templates(props: Record) -> dict[str, str]:
    templates = {
        name: text for name, key in _TEMPLATES.items() if (text := fields.text(props, key))
    }
    default = templates.get("default", "")
    plain_chatml = "<|im_start|>" in default and len(default) < _STAND_IN_SIZE
    if plain_chatml and props.get("eos_token") in _OTHER_FAMILIES:
        return {}
    return templates


def _abilities(props: Record) -> Abilities:
    modalities = fields.table(props, "modalities")
    media = frozenset(kind for key, kind in _MODALITIES.items() if fields.flag(modalities, key))
    if not media:
        return _ABILITIES
    marker = _marker(props)
    return replace(_ABILITIES, media=media, media_marker=marker, reserved=(marker,))


def _is_loaded(entry: Record) -> bool:
    return fields.text(fields.table(entry, "status"), "value") in ("loaded", "")


def _routed_summary(entry: Record) -> ModelSummary:
    inputs = fields.texts(fields.table(entry, "architecture"), "input_modalities")
    media = frozenset(kind for kind in _MODALITIES.values() if kind in inputs)
    context = fields.size(fields.table(entry, "meta"), "n_ctx") or _context_to_come(entry)
    return ModelSummary(entry, context, replace(_ABILITIES, media=media), _is_loaded(entry))


def _context_to_come(entry: Record) -> int | None:
    """From the flags that the router will start the model with. Given slots divide the context."""
    arguments = fields.texts(fields.table(entry, "status"), "args")
    numbers = {flag: int(value) for flag, value in pairwise(arguments) if value.isdecimal()}
    context = numbers.get("--ctx-size", 0)
    if "--kv-unified" not in arguments:
        context //= numbers.get("--parallel") or 1
    return context or None
