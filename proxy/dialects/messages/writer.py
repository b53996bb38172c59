"""Writes a reply of the Messages API, whole or as events."""

import orjson

from proxy.backends.base import Usage
from proxy.dialects.base import Block, Writer, new_id, sse
from proxy.dialects.fields import JsonObject
from proxy.dialects.wire import dumps
from proxy.errors import CallwrightError, ContextOverflowError
from proxy.events import Done

NO_THREADS = "thread_unsupported_request"

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}
_STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}
# There is one of these events for each token, so all but its text is encoded ahead.
_DELTA = (
    b"event: content_block_delta\n"
    b'data: {"type":"content_block_delta","index":%d,"delta":{%b:%b}}\n\n'
)
_DELTA_STARTS = {
    "text": b'"type":"text_delta","text"',
    "reasoning": b'"type":"thinking_delta","thinking"',
    "call": b'"type":"input_json_delta","partial_json"',
}


def error_body(error: CallwrightError) -> JsonObject:
    usual = "invalid_request_error" if error.status < 500 else "api_error"
    body: JsonObject = {"type": _ERROR_TYPES.get(error.status, usual), "message": error.message}
    if isinstance(error, ContextOverflowError):
        detail = error.detail
        if error.tokens and error.limit:
            detail = f"{error.tokens} tokens > {error.limit} maximum"
        body["message"] = f"prompt is too long: {detail}"  # Claude Code compacts on these words
    if error.code == NO_THREADS:  # the SDK then sends everything again
        body["details"] = {"error_code": NO_THREADS}
    return {"type": "error", "error": body}


class MessagesWriter(Writer):
    def start(self) -> bytes:
        # Most servers count the prompt only at the end, where `message_delta` gives their count.
        tokens = self.heading.prompt_tokens
        return _event("message_start", message=self._message(Usage(tokens))) + self.keep_alive()

    def open(self, block: Block) -> bytes:
        index = len(self.blocks) - 1
        return _event("content_block_start", index=index, content_block=_content(block, ""))

    def delta(self, block: Block, text: str) -> bytes:
        return _DELTA % (len(self.blocks) - 1, _DELTA_STARTS[block.kind], dumps(text))

    def close(self, block: Block) -> bytes:
        return _event("content_block_stop", index=len(self.blocks) - 1)

    def finish(self, done: Done) -> bytes:
        ending = _event("message_delta", delta=_ending(done), usage=_usage(done.usage))
        return ending + _event("message_stop")

    def keep_alive(self) -> bytes:
        return _event("ping")

    def failure(self, error: CallwrightError) -> bytes:
        return sse(error_body(error), "error")

    def reply(self, done: Done) -> JsonObject:
        content = [_content(block, block.text) for block in self.blocks]
        return self._message(done.usage) | {"content": content} | _ending(done)

    def finish_reason(self, done: Done) -> str:
        return str(_ending(done)["stop_reason"])

    def _message(self, usage: Usage) -> JsonObject:
        return {
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _usage(usage),
        }


def _event(kind: str, **fields: object) -> bytes:
    return sse({"type": kind, **fields}, kind)


def _usage(usage: Usage) -> JsonObject:
    return {
        "input_tokens": usage.prompt - usage.cached,
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion,
        "output_tokens_details": {"thinking_tokens": usage.reasoning},
    }


def _content(block: Block, text: str) -> JsonObject:
    if block.kind == "text":
        return {"type": "text", "text": text}
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": text, "signature": ""}
    arguments = orjson.Fragment(text or "{}")  # as written, so no number changes
    return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": arguments}


def _ending(done: Done) -> JsonObject:
    if done.reason == "stop" and done.stop_string:
        return {"stop_reason": "stop_sequence", "stop_sequence": done.stop_string}
    return {"stop_reason": _STOP_REASONS[done.reason], "stop_sequence": None}
