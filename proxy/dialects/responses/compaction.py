"""`/v1/responses/compact`: the model sums a conversation up, and the client goes on from that."""

import time
from dataclasses import replace

from proxy.conversation import INSTRUCTING_ROLES, Conversation, Message
from proxy.dialects.base import new_id
from proxy.dialects.content import as_list, type_of
from proxy.dialects.fields import JsonObject
from proxy.dialects.responses.store import pack
from proxy.dialects.responses.writer import ResponseShape, ResponsesWriter, usage_object
from proxy.dialects.wire import dumps
from proxy.errors import GuaranteeError
from proxy.events import Done

_ASK_FOR_SUMMARY = (
    "Summarise our conversation so far. The summary will replace it, so it must hold all that is "
    "needed to go on: what was asked, what was decided, what has been done and found, with exact "
    "names and numbers, and what remains to do. Write only the summary."
)
# With no limit, an eighth of the context would be kept free, and agents compact later than that.
_SUMMARY_TOKENS = 2048
_REASONING_TOKENS = 512
# The user's latest messages stay word for word, within this share of the input, or these bytes.
_KEPT_SHARE = 1 / 4
_KEPT_BYTES = 2048


def asking_for_summary(conversation: Conversation) -> Conversation:
    """A conversation is compacted when it is nearly too long, so it may have to be cut first."""
    return replace(
        conversation,
        messages=(*conversation.messages, Message("user", (_ASK_FOR_SUMMARY,))),
        tool_choice="none",
        only_tools=None,
        response_schema=None,
        max_tokens=_SUMMARY_TOKENS,
        reasoning_budget=_REASONING_TOKENS,
        stream=False,
        reports_progress=False,
        reports_timings=False,
        reasoning_in_text=False,
        truncate=True,
        storable=False,
    )


def kept_messages(items: list[JsonObject]) -> list[JsonObject]:
    """Those of a conversation's items that stand before its summary."""
    room = max(len(dumps(items)) * _KEPT_SHARE, _KEPT_BYTES)
    kept = []
    for item in reversed(items):
        role = str(item.get("role") or "user").lower()
        if type_of(item, "message") != "message" or role == "assistant":
            continue
        if role == "user":
            room -= len(dumps(item))
        if role in INSTRUCTING_ROLES or room >= 0:
            kept.append(_output_message(role, item.get("content") or []))
    return kept[::-1]


def _output_message(role: str, content: object) -> JsonObject:
    return {
        "id": new_id("msg_"),
        "type": "message",
        "status": "completed",
        "role": role,
        "content": list(map(_output_part, as_list(content))),
    }


def _output_part(part: object) -> object:
    if not isinstance(part, dict):
        return {"type": "input_text", "text": part}
    if part.get("type") == "input_image":
        return {"image_url": None, "detail": "auto"} | part
    return part


class CompactionWriter(ResponsesWriter):
    def __init__(self, conversation: Conversation, *, kept: list[JsonObject]) -> None:
        super().__init__(conversation, shape=ResponseShape({}, {}, False), pending=None)
        self._kept = kept

    def reply(self, done: Done) -> JsonObject:
        summary = self.joined("text").strip()
        if not summary:  # the client would throw its history away for nothing
            raise GuaranteeError("the model wrote no summary, so nothing was compacted")
        item = {"id": new_id("cmp_"), "type": "compaction", "encrypted_content": pack(summary)}
        return {
            "id": new_id("resp_"),
            "object": "response.compaction",
            "created_at": int(time.time()),
            "output": [*self._kept, item],
            "usage": usage_object(done),
        }
