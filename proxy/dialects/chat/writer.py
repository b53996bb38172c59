"""Writes a chat completion, whole or in chunks."""

import time
from dataclasses import asdict, dataclass

from proxy.backends.base import PromptProgress, Usage
from proxy.conversation import Conversation, ToolCall
from proxy.dialects.base import Block, Writer, new_id, sse
from proxy.dialects.fields import JsonObject
from proxy.dialects.openai import custom_input, final_timings, logprob_entries, openai_error
from proxy.dialects.wire import dumps
from proxy.errors import CallwrightError
from proxy.events import ChoiceEnd, Done, Reason, ScoredText, SentCall

_CHUNK = "chat.completion.chunk"


@dataclass(frozen=True)
class ChatReplyShape:
    legacy: bool  # the request had `functions`, so a call goes out as `function_call`
    with_usage: bool
    custom_tools: frozenset[str]


class ChatWriter(Writer):
    def __init__(self, conversation: Conversation, *, shape: ChatReplyShape) -> None:
        super().__init__(conversation)
        self._shape = shape
        self._id = new_id("chatcmpl-")
        self._created = int(time.time())
        self._choice_index = 0
        self._call_index = -1
        self._earlier_choices: list[JsonObject] = []
        self._before_delta = b""

    def start(self) -> bytes:
        # All that stays the same from token to token is encoded once.
        head = dumps(self._head(_CHUNK)).removesuffix(b"}")
        self._before_delta = b'data: %b,"choices":[{"index":%d,"delta":' % (
            head,
            self._choice_index,
        )
        return (
            b'%b{"role":"assistant","content":null},"finish_reason":null}]}\n\n'
            % self._before_delta
        )

    def progress(self, event: PromptProgress) -> bytes:
        return self._full_chunk({"delta": {"content": None}}, prompt_progress=asdict(event))

    def open(self, block: Block) -> bytes:
        if block.kind != "call":
            return b""
        self._call_index += 1
        if self._is_custom(block):
            return b""
        function = {"name": block.name, "arguments": ""}
        return self._call_chunk({"id": block.call_id, "type": "function", "function": function})

    def delta(self, block: Block, text: str) -> bytes:
        if block.kind == "text":
            return self._chunk({"content": text})
        if block.kind == "reasoning":
            return self._chunk({"reasoning_content": text, "reasoning": text})
        if self._is_custom(block):  # its text is inside a JSON string, so it goes out whole
            return b""
        return self._call_chunk({"function": {"arguments": text}})

    def scored(self, block: Block, event: ScoredText) -> bytes:
        logprobs = {"content": logprob_entries(event.logprobs), "refusal": None}
        return self._full_chunk({"delta": {"content": event.text}, "logprobs": logprobs})

    def close(self, block: Block) -> bytes:
        if self._is_custom(block):
            return self._call_chunk(self._call(block))
        return b""

    def next_choice(self, ended: ChoiceEnd) -> bytes:
        ending = b""
        if self.streams:
            ending = self._last_chunk(ended.reason)
        else:
            self._earlier_choices.append(self._choice(ended.reason))
        self.blocks = []
        self._choice_index += 1
        self._call_index = -1
        return ending + self.start() if self.streams else b""

    def finish(self, done: Done) -> bytes:
        if not self._shape.with_usage:
            return self._last_chunk(done.reason, **final_timings(done)) + b"data: [DONE]\n\n"
        totals = (
            self._head(_CHUNK) | {"choices": [], "usage": _usage(done.usage)} | final_timings(done)
        )
        return self._last_chunk(done.reason) + sse(totals) + b"data: [DONE]\n\n"

    def keep_alive(self) -> bytes:
        return b": keep-alive\n\n"

    def failure(self, error: CallwrightError) -> bytes:
        return sse(openai_error(error))

    def reply(self, done: Done) -> JsonObject:
        choices = [*self._earlier_choices, self._choice(done.reason)]
        body = {"choices": choices, "usage": _usage(done.usage)}
        return self._head("chat.completion") | body | final_timings(done)

    def finish_reason(self, done: Done) -> str:
        return self._reason(done.reason)

    def _head(self, kind: str) -> JsonObject:
        head = {"id": self._id, "object": kind, "created": self._created, "model": self.model}
        if build := self.heading.server_build:
            head["system_fingerprint"] = build
        return head

    def _chunk(self, delta: JsonObject) -> bytes:
        values = (self._before_delta, dumps(delta), self.encoded_timings)
        return b'%b%b,"finish_reason":null}]%b}\n\n' % values

    def _full_chunk(self, choice: JsonObject, **beside: object) -> bytes:
        choice = {"index": self._choice_index, "finish_reason": None} | choice
        return sse(self._head(_CHUNK) | {"choices": [choice]} | self.timings | beside)

    def _last_chunk(self, reason: Reason, **beside: object) -> bytes:
        return self._full_chunk({"delta": {}, "finish_reason": self._reason(reason)}, **beside)

    def _call_chunk(self, call: JsonObject) -> bytes:
        if self._shape.legacy:
            return self._chunk({"function_call": call["function"]})
        return self._chunk({"tool_calls": [{"index": self._call_index} | call]})

    def as_sent(self, call: ToolCall) -> SentCall:
        if call.name in self._shape.custom_tools:
            return SentCall(call.id, call.name, custom_input(call.arguments), "custom")
        return super().as_sent(call)

    def _is_custom(self, block: Block) -> bool:
        return block.name in self._shape.custom_tools

    def _reason(self, reason: Reason) -> str:
        return "function_call" if self._shape.legacy and reason == "tool_calls" else reason

    def _call(self, block: Block) -> JsonObject:
        if self._is_custom(block):
            custom = {"name": block.name, "input": custom_input(block.text)}
            return {"id": block.call_id, "type": "custom", "custom": custom}
        function = {"name": block.name, "arguments": block.text}
        return {"id": block.call_id, "type": "function", "function": function}

    def _choice(self, reason: Reason) -> JsonObject:
        choice = {
            "index": self._choice_index,
            "message": self._message(),
            "finish_reason": self._reason(reason),
        }
        if self.conversation.logprobs is not None:
            scores = (score for block in self.blocks for score in block.logprobs)
            choice["logprobs"] = {"content": logprob_entries(scores), "refusal": None}
        return choice

    def _message(self) -> JsonObject:
        text = self.joined("text")
        message: JsonObject = {"role": "assistant", "content": text}
        if reasoning := self.joined("reasoning"):
            message |= {"reasoning_content": reasoning, "reasoning": reasoning}
        calls = [self._call(block) for block in self.blocks if block.kind == "call"]
        if not calls:
            return message
        message["content"] = text or None
        if self._shape.legacy:
            return message | {"function_call": calls[0]["function"]}
        return message | {"tool_calls": calls}


def _usage(usage: Usage) -> JsonObject:
    return {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.completion,
        "total_tokens": usage.prompt + usage.completion,
        "prompt_tokens_details": {"cached_tokens": usage.cached},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
    }
