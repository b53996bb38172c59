"""Writes replies of OpenAI's Responses API."""

import time
from functools import partial
from itertools import count

from parsers.arguments.values import load
from proxy.api.dialect import Dialect, Reading
from proxy.api.fields import (
    Json,
    validate,
)
from proxy.api.openai import openai_error
from proxy.api.responses_input import CUSTOM_KEY, Origin, ResponsesRequest, read_request
from proxy.api.writer import Block, Writer, new_id, sse
from proxy.conversation import Conversation
from proxy.errors import CallwrightError, ContextOverflowError
from proxy.events import Done
from proxy.settings import Settings
from proxy.store.base import Store
from proxy.trace import Trace

_TEXT_EVENTS = {"text": "response.output_text", "reasoning": "response.reasoning_text"}


def read(body: Json) -> Reading:
    request = validate(ResponsesRequest, body)
    conversation, origins = read_request(request)
    return conversation, partial(ResponsesWriter, request=request, origins=origins)


class ResponsesWriter(Writer):
    def __init__(
        self,
        conversation: Conversation,
        trace: Trace,
        *,
        request: ResponsesRequest,
        origins: dict[str, Origin],
    ) -> None:
        super().__init__(conversation, trace)
        self._request = request
        self._origins = origins
        self._id = new_id("resp_")
        self._created = int(time.time())
        self._sequence = count()

    def _event(self, kind: str, **fields: object) -> bytes:
        return sse({"type": kind, "sequence_number": next(self._sequence), **fields}, kind)

    def _item_event(self, kind: str, block: Block, **fields: object) -> bytes:
        return self._event(
            kind, item_id=self._item_id(block), output_index=len(self.blocks) - 1, **fields
        )

    def _response(self, status: str, **fields: object) -> Json:
        request = self._request
        return {
            "id": self._id,
            "object": "response",
            "created_at": self._created,
            "status": status,
            "model": self.model,
            "output": [],
            "error": None,
            "incomplete_details": None,
            "instructions": request.instructions,
            "max_output_tokens": request.max_output_tokens,
            "parallel_tool_calls": request.parallel_tool_calls,
            "temperature": request.temperature,
            "top_p": request.top_p,
            "text": request.text or {"format": {"type": "text"}},
            "tool_choice": request.tool_choice,
            "tools": request.tools,
            **fields,
        }

    def _origin(self, block: Block) -> Origin:
        return self._origins.get(block.name) or Origin(block.name)

    def _item_id(self, block: Block) -> str:
        return {"text": "msg_", "reasoning": "rs_", "call": "fc_"}[
            block.kind
        ] + f"{self._id[5:]}{self.blocks.index(block)}"

    def _item(self, block: Block, *, done: bool) -> Json:
        status = "in_progress" if not done else "completed" if block.whole else "incomplete"
        item: Json = {"id": self._item_id(block), "status": status}
        content = [_part(block, block.text)] if done and block.kind != "call" else []
        if block.kind == "text":
            return item | {"type": "message", "role": "assistant", "content": content}
        if block.kind == "reasoning":
            return item | {"type": "reasoning", "summary": [], "content": content}
        origin = self._origin(block)
        item |= {"call_id": block.call_id, "name": origin.name}
        item |= {"namespace": origin.namespace} if origin.namespace else {}
        if origin.custom:
            return item | {"type": "custom_tool_call", "input": _raw_input(block) if done else ""}
        return item | {"type": "function_call", "arguments": block.text if done else ""}

    def start(self) -> bytes:
        return self._event("response.created", response=self._response("in_progress")) + (
            self.keep_alive()
        )

    def keep_alive(self) -> bytes:
        # A real event, because comments do not reset Codex's idle timer.
        return self._event("response.in_progress", response=self._response("in_progress"))

    def open(self, block: Block) -> bytes:
        index, item = len(self.blocks) - 1, self._item(block, done=False)
        added = self._event("response.output_item.added", output_index=index, item=item)
        if block.kind == "call":
            return added
        part = _part(block, "")
        return added + self._item_event(
            "response.content_part.added", block, content_index=0, part=part
        )

    def delta(self, block: Block, text: str) -> bytes:
        if block.kind != "call":
            return self._text_event(block, "delta", delta=text)
        if self._origin(block).custom:  # its text is inside a JSON string, so it goes out whole
            return b""
        return self._item_event("response.function_call_arguments.delta", block, delta=text)

    def _text_event(self, block: Block, stage: str, **fields: object) -> bytes:
        fields |= {"logprobs": []} if block.kind == "text" else {}
        return self._item_event(
            f"{_TEXT_EVENTS[block.kind]}.{stage}", block, content_index=0, **fields
        )

    def close(self, block: Block) -> bytes:
        if not block.whole:  # Codex runs any call whose item is done
            return b""
        item = self._item(block, done=True)
        if block.kind != "call":
            end = self._text_event(block, "done", text=block.text)
            part = item["content"][0]
            end += self._item_event("response.content_part.done", block, content_index=0, part=part)
        elif "input" in item:
            end = self._item_event(
                "response.custom_tool_call_input.delta", block, delta=item["input"]
            )
            end += self._item_event(
                "response.custom_tool_call_input.done", block, input=item["input"]
            )
        else:
            end = self._item_event(
                "response.function_call_arguments.done",
                block,
                name=item["name"],
                arguments=block.text,
            )
        index = len(self.blocks) - 1
        return end + self._event("response.output_item.done", output_index=index, item=item)

    def finish(self, done: Done) -> bytes:
        response = self.reply(done)
        return self._event(f"response.{response['status']}", response=response)

    def failure(self, error: CallwrightError) -> bytes:
        overflow = isinstance(error, ContextOverflowError)
        # The SDK raises at an `error` event, and shows its message only from a nested object.
        raised = (
            b""
            if overflow
            else self._event(
                "error", code=error.code, message=error.message, param=None, **openai_error(error)
            )
        )
        cause = {"code": error.code if overflow else "server_error", "message": error.message}
        return raised + self._event(
            "response.failed", response=self._response("failed", error=cause)
        )

    def streams_error(self, error: CallwrightError) -> bool:
        return isinstance(error, ContextOverflowError)  # Codex compacts only on `response.failed`

    def reply(self, done: Done) -> Json:
        cut, usage = done.reason == "length", done.usage
        return self._response(
            "incomplete" if cut else "completed",
            incomplete_details={"reason": "max_output_tokens"} if cut else None,
            output=[self._item(block, done=True) for block in self.blocks],
            usage={
                "input_tokens": usage.prompt,
                "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
                "output_tokens": usage.completion,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": usage.prompt + usage.completion,
            },
        )


def _part(block: Block, text: str) -> Json:
    if block.kind == "reasoning":
        return {"type": "reasoning_text", "text": text}
    return {"type": "output_text", "text": text, "annotations": []}


def _raw_input(block: Block) -> str:
    arguments = load(block.text)
    text = arguments.get(CUSTOM_KEY) if isinstance(arguments, dict) else None
    return text if isinstance(text, str) else block.text


class Responses(Dialect):
    def __init__(self, store: Store | None = None, settings: Settings | None = None) -> None:
        self._store = store
        self._settings = settings

    def read(self, body: Json) -> Reading:
        return read(body)

    def error(self, error: CallwrightError) -> Json:
        return openai_error(error)


RESPONSES = Responses()
