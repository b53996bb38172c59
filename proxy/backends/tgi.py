"""Text Generation Inference: `POST /generate_stream`."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from proxy.backends import fields, scores
from proxy.backends.base import (
    Completion,
    Finish,
    Logprob,
    ModelSummary,
    Piece,
    ServedModel,
    Token,
    Usage,
)
from proxy.backends.fields import Record
from proxy.backends.options import AS_REPETITION_PENALTY, BASIC, Options, is_off
from proxy.backends.remote import RecordReader, RemoteBackend
from proxy.models.info import Abilities, ModelInfo

_OPTIONS = Options(
    BASIC | {"typical_p", "repetition_penalty", "adapter_id"},
    AS_REPETITION_PENALTY,
    lacks=frozenset({"min_p", "presence_penalty", "logit_bias"}),
    closed=True,
)
_MOST_STOPS = 4
_MOST_ALTERNATIVES = 5  # its default limit, which it does not report
_IMAGE_LINK = "![]("  # with a vision model it would fetch the address that follows


class Tgi(RemoteBackend):
    kind = "tgi"
    path = "/generate_stream"

    async def models(self) -> dict[str, ServedModel]:
        told = await self.link.json("/info")
        signature = str((told.get("model_sha"), told.get("max_total_tokens")))
        return {fields.name(told, "model_id"): ServedModel(signature)}

    async def summaries(self) -> dict[str, ModelSummary]:
        told = await self.link.json("/info")
        summary = ModelSummary({}, fields.size(told, "max_total_tokens"), _abilities(told))
        return {fields.name(told, "model_id"): summary}

    async def describe(self, model: str) -> ModelInfo:
        told = await self.link.json("/info")
        return ModelInfo(
            context=fields.size(told, "max_total_tokens"), location=fields.name(told, "model_id")
        )

    async def abilities(self, model: str) -> Abilities:
        return _abilities(await self.link.json("/info"))

    async def body(self, request: Completion, cap: int) -> Record:
        parameters = _sampling(_OPTIONS.select(request, self.kind))
        parameters.update(max_new_tokens=cap, stop=request.server_stops, details=True)
        if request.schema is not None and _can_constrain(request.schema):
            parameters["grammar"] = {"type": "json", "value": request.schema}
        if request.logprobs:
            parameters["top_n_tokens"] = min(request.logprobs, _MOST_ALTERNATIVES)
        # A client's links are broken already. This is for one that the model wrote.
        inputs = request.without_bos().replace(_IMAGE_LINK, "![ ](")
        return {"inputs": inputs, "parameters": parameters}

    def reader(self, request: Completion) -> RecordReader:
        return partial(_read, request.logprobs)


def _abilities(told: Record) -> Abilities:
    return Abilities(
        constraints=True,
        logprobs=True,
        max_stops=fields.size(told, "max_stop_sequences") or _MOST_STOPS,
        reserved=(_IMAGE_LINK,),
    )


def _can_constrain(schema: Mapping[str, Any]) -> bool:
    """It refuses a schema with no `properties`, and an empty table of them allows only `{}`.

    Such a reply is written freely, and validated like any other.
    """
    return "properties" in schema


def _sampling(options: Record) -> Record:
    """It rejects the values that turn an option off, and samples as soon as one is set."""
    greedy = options.get("temperature") == 0
    unset = {key for key in ("top_p", "typical_p") if options.get(key) == 1}
    if is_off(options.get("top_k")):
        unset.add("top_k")
    if greedy:
        unset = {"temperature", "top_p", "top_k", "typical_p"}
    return {key: options[key] for key in options if key not in unset} | {"do_sample": not greedy}


def _read(wanted: int | None, record: Record) -> Iterator[Piece]:
    # `generated_text` lacks the special tokens. The tokens have them, EOS included.
    details = fields.table(record, "details")
    reason = fields.text(details, "finish_reason")
    token = fields.table(record, "token")
    text = fields.text(token, "text")
    if fields.flag(token, "special") and reason == "eos_token":
        text = ""
    if wanted is not None:
        alternatives = scores.best(map(_score, fields.tables(record, "top_tokens")), wanted)
        yield Token(text, (_score(token, alternatives),))
    elif text:
        yield Token(text)
    if details:
        yield Usage(
            fields.count(details, "input_length"), fields.count(details, "generated_tokens")
        )
        yield Finish("length" if reason == "length" else "stop")


def _score(token: Record, alternatives: Iterable[Logprob] = ()) -> Logprob:
    return scores.score(fields.text(token, "text"), token.get("logprob"), alternatives)
