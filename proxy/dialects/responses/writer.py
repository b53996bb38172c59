"""Writes a reply of the Responses API, whole or as events."""

import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, dataclass
from itertools import count

import orjson

from proxy.backends.base import PromptProgress
from proxy.conversation import Conversation, ToolCall
from proxy.dialects.base import Block, Writer, sse
from proxy.dialects.fields import JsonObject
from proxy.dialects.openai import (
    arguments_object,
    custom_input,
    final_timings,
    logprob_entries,
    openai_error,
)
from proxy.dialects.responses.store import (
    PendingResponse,
    item_id,
    new_response_id,
    pack,
    token_of_response,
)
from proxy.dialects.responses.tools import DeclaredTool
from proxy.dialects.wire import dumps
from proxy.errors import CallwrightError, ContextOverflowError
from proxy.events import Done, ScoredText, SentCall
from proxy.store.base import StoreError

_ID_PREFIXES = {"text": "msg", "reasoning": "rs", "call": "fc"}
_EVENTS = {
    "text": "response.output_text",
    "reasoning": "response.reasoning_text",
    "call": "response.function_call_arguments",
}
_DELTA_FIELDS: dict[str, JsonObject] = {
    "text": {"content_index": 0, "logprobs": []},
    "reasoning": {"content_index": 0},
    "call": {},
}


@dataclass(frozen=True)
class ResponseShape:
    echo: JsonObject  # the request's fields that a response repeats
    declared: Mapping[str, DeclaredTool]
    packs_reasoning: bool


class ResponsesWriter(Writer):
    def __init__(
        self, conversation: Conversation, *, shape: ResponseShape, pending: PendingResponse | None
    ) -> None:
        super().__init__(conversation)
        self._shape = shape
        self._pending = pending
        self._is_kept = False
        self._id = new_response_id()
        self._token = token_of_response(self._id)
        self._created = self._completed = int(time.time())
        self._sequence = count()
        self._before_delta = b""  # empty while the open block goes out only whole

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """A stream tells its id at once, so the response has to exist from then on."""
        pending = self._pending
        if pending is None:
            yield
            return
        try:
            with suppress(StoreError):  # `settle` tries again, and reports it
                await pending.announce(self._token, self._response("in_progress"))
            yield
        finally:
            if not self._is_kept:
                with suppress(StoreError):
                    await pending.withdraw(self._token)

    async def settle(self, done: Done) -> None:
        self._completed = int(time.time())
        if self._pending is None:
            return
        try:
            await self._pending.keep(self._token, self.reply(done), done.stored_keys)
            self._is_kept = True
        except StoreError as error:
            self._pending = None  # the reply is good all the same, and says `store: false`
            self.troubles.append(f"the response was not stored: {error.message}")

    def start(self) -> bytes:
        created = self._event("response.created", response=self._response("in_progress"))
        return created + self.keep_alive()

    def keep_alive(self) -> bytes:
        # A real event, because comments do not reset Codex's idle timer.
        return self._event("response.in_progress", response=self._response("in_progress"))

    def progress(self, event: PromptProgress) -> bytes:
        fields = {"response": self._response("in_progress"), "prompt_progress": asdict(event)}
        return self._event("response.in_progress", **fields, **self.timings)

    def open(self, block: Block) -> bytes:
        self._before_delta = b""
        if block.kind != "call":
            self._prepare_deltas(block)
            added = self._added(block, _text_item(block, []))
            return added + self._part_event("response.content_part.added", block)
        declared_as = self._declared(block)
        if declared_as.builtin:  # its item is valid only with its arguments
            return b""
        if not declared_as.custom:  # a custom tool's text is inside a JSON string
            self._prepare_deltas(block)
        return self._added(block, _call_item(block, declared_as))

    def delta(self, block: Block, text: str) -> bytes:
        if not self._before_delta:
            return b""
        values = (self._before_delta, next(self._sequence), dumps(text), self.encoded_timings)
        return b'%b,"sequence_number":%d,"delta":%b%b}\n\n' % values

    def scored(self, block: Block, event: ScoredText) -> bytes:
        fields = {"delta": event.text, "logprobs": logprob_entries(event.logprobs)} | self.timings
        return self._item_event("response.output_text.delta", block, content_index=0, **fields)

    def close(self, block: Block) -> bytes:
        if not block.whole:  # Codex runs any call whose item is done
            return b""
        index = len(self.blocks) - 1
        item = self._item(block, index)
        ending = self._end_call(block, item) if block.kind == "call" else self._end_text(block)
        return ending + self._event("response.output_item.done", output_index=index, item=item)

    def finish(self, done: Done) -> bytes:
        response = self.reply(done)
        return self._event(
            f"response.{response['status']}", response=response, **final_timings(done)
        )

    def failure(self, error: CallwrightError) -> bytes:
        raised, code = b"", error.code
        if not isinstance(error, ContextOverflowError):
            # The SDK raises at an `error` event, and shows its message only from a nested object.
            flat = {"code": error.code, "message": error.message, "param": error.param}
            raised, code = self._event("error", **flat, **openai_error(error)), "server_error"
        cause = {"error": {"code": code, "message": error.message}, "store": False}
        return raised + self._event("response.failed", response=self._response("failed") | cause)

    def streams_error(self, error: CallwrightError) -> bool:
        return isinstance(error, ContextOverflowError)  # Codex compacts only on `response.failed`

    def reply(self, done: Done) -> JsonObject:
        response = self._response(self.finish_reason(done))
        if done.reason == "length":
            response["incomplete_details"] = {"reason": "max_output_tokens"}
        else:
            response["completed_at"] = self._completed
        response["output"] = [self._item(block, at) for at, block in enumerate(self.blocks)]
        response["usage"] = usage_object(done)
        return response

    def finish_reason(self, done: Done) -> str:
        return "incomplete" if done.reason == "length" else "completed"

    def as_sent(self, call: ToolCall) -> SentCall:
        block = Block("call", call.name, call.id)
        block.written.add(call.arguments)
        declared_as = self._declared(block)
        item = _call_item(block, declared_as)
        if "name" in item:
            payload = item["input"] if declared_as.custom else item["arguments"]
        else:
            payload = dumps(_builtin_fields(call.arguments, declared_as)).decode()
        kind = "" if item["type"] == "function_call" else item["type"]
        return SentCall(call.id, declared_as.name, payload, kind, declared_as.namespace)

    def _response(self, status: str) -> JsonObject:
        return {
            "id": self._id,
            "object": "response",
            "created_at": self._created,
            "completed_at": None,
            "status": status,
            "model": self.model,
            "output": [],
            "error": None,
            "incomplete_details": None,
            "usage": None,
            "store": self._pending is not None,
            **self._shape.echo,
        }

    def _declared(self, block: Block) -> DeclaredTool:
        return self._shape.declared.get(block.name) or DeclaredTool(block.name)

    def _item_id(self, block: Block, index: int) -> str:
        return item_id(_ID_PREFIXES[block.kind], self._token, index)

    def _item(self, block: Block, index: int) -> JsonObject:
        status = "completed" if block.whole else "incomplete"
        item = {"id": self._item_id(block, index), "status": status}
        if block.kind == "call":
            return item | _call_item(block, self._declared(block))
        if block.kind == "reasoning" and self._shape.packs_reasoning:
            item["encrypted_content"] = pack(block.text)
        return item | _text_item(block, [_text_part(block)])

    def _event(self, kind: str, **fields: object) -> bytes:
        return sse({"type": kind, "sequence_number": next(self._sequence), **fields}, kind)

    def _place(self, block: Block) -> JsonObject:
        index = len(self.blocks) - 1
        return {"item_id": self._item_id(block, index), "output_index": index}

    def _item_event(self, kind: str, block: Block, **fields: object) -> bytes:
        return self._event(kind, **self._place(block), **fields)

    def _part_event(self, kind: str, block: Block) -> bytes:
        return self._item_event(kind, block, content_index=0, part=_text_part(block))

    def _added(self, block: Block, item: JsonObject) -> bytes:
        index = len(self.blocks) - 1
        item = item | {"id": self._item_id(block, index), "status": "in_progress"}
        return self._event("response.output_item.added", output_index=index, item=item)

    def _prepare_deltas(self, block: Block) -> None:
        """All that stays the same from token to token is encoded once."""
        kind = f"{_EVENTS[block.kind]}.delta"
        same = {"type": kind} | self._place(block) | _DELTA_FIELDS[block.kind]
        self._before_delta = sse(same, kind).removesuffix(b"}\n\n")

    def _end_text(self, block: Block) -> bytes:
        fields: JsonObject = {"content_index": 0, "text": block.text}
        if block.kind == "text":
            fields["logprobs"] = logprob_entries(block.logprobs)
        done = self._item_event(f"{_EVENTS[block.kind]}.done", block, **fields)
        return done + self._part_event("response.content_part.done", block)

    def _end_call(self, block: Block, item: JsonObject) -> bytes:
        declared_as = self._declared(block)
        if declared_as.builtin:
            return self._added(block, item)
        if declared_as.custom:
            kind = "response.custom_tool_call_input"
            delta = self._item_event(f"{kind}.delta", block, delta=item["input"])
            return delta + self._item_event(f"{kind}.done", block, input=item["input"])
        fields = {"name": item["name"], "arguments": block.text}
        return self._item_event("response.function_call_arguments.done", block, **fields)


def usage_object(done: Done) -> JsonObject:
    """An input that was cut counts as a full context, which tells an agent to summarise it."""
    usage = done.usage
    given = max(usage.prompt, done.outgrown_context)
    return {
        "input_tokens": given,
        "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
        "output_tokens": usage.completion,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": given + usage.completion,
    }


def _text_part(block: Block) -> JsonObject:
    if block.kind == "reasoning":
        return {"type": "reasoning_text", "text": block.text}
    logprobs = logprob_entries(block.logprobs)
    return {"type": "output_text", "text": block.text, "annotations": [], "logprobs": logprobs}


def _text_item(block: Block, content: list[JsonObject]) -> JsonObject:
    if block.kind == "reasoning":
        return {"type": "reasoning", "summary": [], "content": content}
    return {"type": "message", "role": "assistant", "content": content}


def _call_item(block: Block, declared_as: DeclaredTool) -> JsonObject:
    """A call in the shape of its tool.

    Arguments that do not make a built-in tool's item go out as a function's, just as they were
    written, so that the client can tell the model what is wrong.
    """
    if fields := _builtin_fields(block.text, declared_as):
        return {"type": f"{declared_as.name}_call", "call_id": block.call_id} | fields
    item = {"call_id": block.call_id, "name": declared_as.name}
    if declared_as.namespace:
        item["namespace"] = declared_as.namespace
    if declared_as.custom:
        return item | {"type": "custom_tool_call", "input": custom_input(block.text)}
    return item | {"type": "function_call", "arguments": block.text}


def _builtin_fields(text: str, declared_as: DeclaredTool) -> JsonObject | None:
    builtin = declared_as.builtin
    arguments = arguments_object(text) if builtin else None
    if builtin is None or arguments is None:
        return None
    fields = builtin.fields(arguments)
    if fields and not builtin.fixed:
        # As written, so that no number changes, but on one line, as an event's data must be.
        fields[builtin.key] = orjson.Fragment(text.replace("\n", " ").replace("\r", " "))
    return fields
