"""Ollama's `/v1/completions` and `/v1/embeddings`, in the terms of its own routes.

Ollama translates them likewise, but with no place for `num_ctx`, so it would load the model again.
"""

import base64
import struct
import time
from abc import abstractmethod
from contextlib import suppress
from functools import cached_property
from typing import ClassVar, Literal

from pydantic import ConfigDict, Field

from proxy.backends import fields
from proxy.dialects.base import new_id
from proxy.dialects.fields import Fields, JsonObject, validate
from proxy.errors import RequestError

_SAME_OPTIONS = {"temperature", "seed", "frequency_penalty", "presence_penalty"}


class Translation(Fields):
    model_config = ConfigDict(strict=True)

    own_route: ClassVar[str]
    model: str

    @abstractmethod
    def own_request(self) -> JsonObject: ...

    @abstractmethod
    def reply(self, record: JsonObject) -> JsonObject: ...


class TextCompletion(Translation):
    own_route = "/api/generate"

    prompt: str = ""
    suffix: str = ""
    stream: bool = False
    stream_options: JsonObject = Field(default_factory=dict)
    max_tokens: int | None = None
    stop: str | list[str] | None = None
    temperature: float = 1.0
    top_p: float = 0.0
    seed: int | None = None
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0

    def own_request(self) -> JsonObject:
        options = self.model_dump(include=_SAME_OPTIONS) | {
            "top_p": self.top_p or 1.0,
            "num_predict": self.max_tokens,
            "stop": [self.stop] if isinstance(self.stop, str) else self.stop,
        }
        given = {name: value for name, value in options.items() if value is not None}
        return self.model_dump(include={"model", "prompt", "suffix", "stream"}) | {"options": given}

    def reply(self, record: JsonObject) -> JsonObject:
        return self._chunk(record) | {"usage": _usage(record)}

    def chunks(self, record: JsonObject) -> list[JsonObject]:
        if self.stream_options.get("include_usage") and fields.flag(record, "done"):
            return [self._chunk(record), self.reply(record) | {"choices": []}]
        return [self._chunk(record)]

    def _chunk(self, record: JsonObject) -> JsonObject:
        text, reason = fields.text(record, "response"), fields.text(record, "done_reason")
        return {
            "id": self._id,
            "object": "text_completion",
            "created": int(time.time()),
            "model": self.model,
            "system_fingerprint": "fp_ollama",
            "choices": [{"text": text, "index": 0, "finish_reason": reason or None}],
        }

    @cached_property
    def _id(self) -> str:
        return new_id("cmpl-")


def _usage(record: JsonObject) -> JsonObject:
    read, written = fields.count(record, "prompt_eval_count"), fields.count(record, "eval_count")
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    if cached := fields.count(record, "prompt_eval_cached_count"):
        return usage | {"prompt_tokens_details": {"cached_tokens": cached}}
    return usage


class Embeddings(Translation):
    own_route = "/api/embed"

    input: str | list[str] = Field(min_length=1)
    dimensions: int = 0
    encoding_format: Literal["float", "base64"] = "float"

    def own_request(self) -> JsonObject:
        return self.model_dump(exclude={"encoding_format"})

    def reply(self, record: JsonObject) -> JsonObject:
        tokens = fields.count(record, "prompt_eval_count")
        data = [
            {"object": "embedding", "embedding": self._encoded(vector), "index": index}
            for index, vector in enumerate(fields.items(record, "embeddings", list))
        ]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"object": "list", "data": data, "model": self.model, "usage": usage}

    def _encoded(self, vector: list[float]) -> list[float] | str:
        if self.encoding_format == "float":
            return vector
        return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()


TRANSLATIONS: dict[str, type[Translation]] = {
    "/v1/completions": TextCompletion,
    "/v1/embeddings": Embeddings,
}


def read_translation(path: str, body: JsonObject) -> Translation | None:
    """None for a faulty request too, which Ollama refuses in its own words and with no load."""
    with suppress(RequestError):
        return validate(TRANSLATIONS[path], body)
    return None
