"""Writes a reply to `/api/chat`: one record, or one for each line."""

import json
import time
from collections.abc import Iterable
from datetime import UTC, datetime

import orjson

from proxy.backends.base import Logprob
from proxy.conversation import Conversation
from proxy.dialects.base import Block, Writer
from proxy.dialects.fields import JsonObject, quoted
from proxy.dialects.wire import dumps, refuse_constant
from proxy.errors import CallwrightError, GuaranteeError
from proxy.events import Done, ScoredText

# JSON allows these inside a string, but the Python client ends a line at them.
_LINE_BREAKS = {mark.encode(): json.dumps(mark)[1:-1].encode() for mark in "\x85\u2028\u2029"}


def timestamp(moment: datetime) -> str:
    return moment.isoformat().replace("+00:00", "Z")


def record(model: str, message: JsonObject | None = None, *, done: bool = False) -> JsonObject:
    return {
        "model": model,
        "created_at": timestamp(datetime.now(UTC)),
        "message": {"role": "assistant", "content": "", **(message or {})},
        "done": done,
    }


def error_record(error: CallwrightError) -> JsonObject:
    return {"error": error.message}


def _line(value: JsonObject) -> bytes:
    line = dumps(value)
    if not line.isascii():
        for mark, escape in _LINE_BREAKS.items():
            line = line.replace(mark, escape)
    return line + b"\n"


class OllamaWriter(Writer):
    content_type = "application/x-ndjson"

    def __init__(self, conversation: Conversation) -> None:
        super().__init__(conversation)
        self._calls_sent = 0
        self._started = time.monotonic()

    def start(self) -> bytes:
        return b""

    def open(self, block: Block) -> bytes:
        return b""

    def delta(self, block: Block, text: str) -> bytes:
        if block.kind == "call":  # it goes out whole when it closes
            return b""
        key = "content" if block.kind == "text" else "thinking"
        return _line(record(self.model, {key: text}))

    def scored(self, block: Block, event: ScoredText) -> bytes:
        scores = _scores(event.logprobs)
        return _line(record(self.model, {"content": event.text}) | {"logprobs": scores})

    def close(self, block: Block) -> bytes:
        if block.kind != "call":
            return b""
        call = _call(block, self._calls_sent)
        self._calls_sent += 1
        return _line(record(self.model, {"tool_calls": [call]}))

    def finish(self, done: Done) -> bytes:
        return _line(record(self.model, done=True) | self._totals(done))

    def keep_alive(self) -> bytes:
        """Clients parse every line as JSON."""
        return _line(record(self.model))

    def failure(self, error: CallwrightError) -> bytes:
        return _line(error_record(error))

    def reply(self, done: Done) -> JsonObject:
        message: JsonObject = {"content": self.joined("text")}
        if thinking := self.joined("reasoning"):
            message["thinking"] = thinking
        if calls := [block for block in self.blocks if block.kind == "call"]:
            message["tool_calls"] = [_call(block, index) for index, block in enumerate(calls)]
        whole = record(self.model, message, done=True) | self._totals(done)
        if scores := _scores(score for block in self.blocks for score in block.logprobs):
            whole["logprobs"] = scores
        return whole

    def finish_reason(self, done: Done) -> str:
        return "length" if done.reason == "length" else "stop"

    def _totals(self, done: Done) -> JsonObject:
        """Clients divide by these durations, so ours stand in where the server gives none."""
        total = time.monotonic() - self._started
        reading, writing = done.reading_seconds, done.writing_seconds
        return {
            "done_reason": self.finish_reason(done),
            "total_duration": _nanoseconds(total * 1000),
            "load_duration": _nanoseconds((total - reading - writing) * 1000),
            "prompt_eval_count": done.usage.prompt,
            **({"prompt_eval_cached_count": done.usage.cached} if done.usage.cached else {}),
            "prompt_eval_duration": _nanoseconds(done.timings.get("prompt_ms", reading * 1000)),
            "eval_count": done.usage.completion,
            "eval_duration": _nanoseconds(done.timings.get("predicted_ms", writing * 1000)),
        }


def _nanoseconds(milliseconds: float) -> int:
    return max(round(milliseconds * 1e6), 1)


def _call(block: Block, index: int) -> JsonObject:
    function = {"index": index, "name": block.name, "arguments": _arguments(block)}
    # Open WebUI reads the index beside the function, and Ollama writes it inside.
    return {"id": block.call_id, "index": index, "function": function}


def _arguments(block: Block) -> orjson.Fragment:
    """The model's own text, so that no number is rounded."""
    text = block.text or "{}"
    if not _is_object(text):
        raise GuaranteeError(
            f"the model's call to {quoted(block.name)} has arguments that are no JSON object, "
            "and Ollama's API has no way to carry those"
        )
    on_one_line = text.replace("\n", " ").replace("\r", " ")  # a string holds neither unescaped
    return orjson.Fragment(on_one_line.encode(errors="backslashreplace"))


def _is_object(text: str) -> bool:
    try:
        value = json.loads(text, parse_int=str, parse_constant=refuse_constant)
    except (ValueError, RecursionError):
        return False
    return isinstance(value, dict)


def _scores(logprobs: Iterable[Logprob]) -> list[JsonObject]:
    scores = []
    for entry in logprobs:
        score: JsonObject = {
            "token": entry.token,
            "logprob": entry.logprob,
            "bytes": list(entry.raw),
        }
        if entry.alternatives:
            score["top_logprobs"] = _scores(entry.alternatives)
        scores.append(score)
    return scores
