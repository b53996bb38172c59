"""Adapts a conversation to what a template can render, and loses none of its text.

No step looks past the turn that it adapts, so each prompt extends the one before.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from parsers import Format, Invocation, write_calls
from parsers.arguments.values import to_json
from parsers.phases import reasoning_pairs
from parsers.spelling import from_json, tojson
from proxy.conversation import Message, ToolCall
from proxy.prompt.guard import Guard
from proxy.prompt.quirks import Quirks
from proxy.prompt.wording import ACKNOWLEDGEMENT, GO_ON, result_text

_INSTRUCTING = ("system", "developer")
_NINE = re.compile(r"[A-Za-z0-9]{9}")
# An id of ours that carries the one the model wrote, which the prompt should have again.
_CARRIED_ID = re.compile(r"call_[0-9a-f]{16}-(\w+)")


def parse_arguments(text: str) -> dict[str, Any]:
    """A past call's arguments. One bad turn must not end the conversation for good."""
    value: Any = text
    for _ in range(2):  # some clients encode twice
        if isinstance(value, str):
            value = from_json(to_json(value.strip() or "{}") or "0")
    return value if isinstance(value, dict) else {} if value is None else {"arguments": text}


@dataclass
class History:
    quirks: Quirks
    format: Format
    guard: Guard
    applied: set[str] = field(default_factory=set)  # the quirks that this conversation met

    def adapt(self, messages: Iterable[Message], instructions: str = "") -> list[dict[str, Any]]:
        """`instructions` are our own, and join the system prompt unguarded."""
        paired = list(self._exchanges([self._plain(message) for message in messages]))
        turns = self._alternating(self._roles(paired, instructions))
        return [self._as_dict(turn) for message in turns for turn in self._text_apart(message)]

    def _lacks(self, quirk: str) -> bool:
        """Whether the template lacks something that this conversation needs."""
        if lacking := not getattr(self.quirks, quirk):
            self.applied.add(quirk)
        return lacking

    def _plain(self, message: Message) -> Message:
        """One guarded text, with the speaker's name in it if the template would not show that."""
        guard = self.guard.text
        text = self.quirks.part_separator.join(message.texts)
        text = self._guard_reply(text) if message.role == "assistant" else guard(text)
        name = guard(message.name)
        if name and message.role == "user" and self._lacks("names"):
            text, name = f"{name}: {text}", ""
        calls = [
            ToolCall(call.id, guard(call.name), self._guard_arguments(call.arguments))
            for call in message.calls
        ]
        parts = (text,) if message.parts or text else ()
        reasoning = guard(message.reasoning)
        return Message(message.role, parts, name, reasoning, tuple(calls), message.call_id)

    def _guard_reply(self, text: str) -> str:
        """A reasoning block left at the start of a past reply is the model's own markup."""
        for pair in reasoning_pairs(self.format)[: bool(self.format.reasoning)]:
            opener, closer = pair.open.strip(), pair.close.strip()
            if text.lstrip().startswith(opener) and closer in text:
                gap, _, rest = text.partition(opener)
                thought, _, answer = rest.partition(closer)
                return gap + opener + self.guard.text(thought) + closer + self.guard.text(answer)
        return self.guard.text(text)

    def _guard_arguments(self, text: str) -> str:
        """A JSON object, spelled as it came if nothing had to change."""
        arguments = parse_arguments(text)
        guarded = self.guard.value(arguments)
        intact = guarded == arguments and to_json(text) == text and from_json(text) == arguments
        return text if intact else tojson(guarded)

    def _exchanges(self, messages: list[Message]) -> Iterator[Message]:
        """Pair each turn's calls with the results that follow it."""
        names: dict[str, str] = {}
        made = at = 0
        while at < len(messages):
            message = messages[at]
            at += 1
            if message.role == "tool":
                name = message.name or names.get(message.call_id, "")
                orphan = replace(message, name=name, call_id=self._id(message.call_id, name, 0))
                yield self._as_text(orphan) if self._lacks("orphans") else self._result(orphan)
            elif not message.calls:
                yield message
            else:
                names |= {call.id: call.name for call in message.calls}
                end = at
                while end < len(messages) and messages[end].role == "tool":
                    end += 1
                yield from self._exchange(message, messages[at:end], made)
                made += len(message.calls)
                at = end

    def _exchange(self, message: Message, results: list[Message], made: int) -> Iterator[Message]:
        split = len(message.calls) > 1 and self._lacks("parallel")
        first = made if self.quirks.ids == "counted" else 0
        calls = [
            replace(call, id=self._id(call.id, call.name, first + index))
            for index, call in enumerate(message.calls)
        ]
        # Clients do send one id twice, or none at all; those pair up in order.
        waiting: dict[str, list[int]] = {}
        for index, call in reversed(list(enumerate(message.calls))):
            waiting.setdefault(call.id, []).append(index)
        answers: dict[int, Message] = {}
        strays = []
        for result in results:
            if waiting.get(result.call_id):
                index = waiting[result.call_id].pop()
                name = result.name or calls[index].name
                answers[index] = self._result(replace(result, name=name, call_id=calls[index].id))
            else:
                strays.append(self._as_text(result))
        if split:
            for index, call in enumerate(calls):
                turn = message if index == 0 else Message("assistant")
                yield self._called(replace(turn, calls=(call,)))
                yield from [answers[index]] if index in answers else []
        else:
            yield self._called(replace(message, calls=tuple(calls)))
            order = list(answers)
            if order != sorted(order) and self._lacks("unordered_results"):
                order.sort()
            yield from (answers[index] for index in order)
        yield from strays

    def _id(self, given: str, name: str, index: int) -> str:
        if carried := _CARRIED_ID.fullmatch(given):
            given = carried[1]
        style = self.quirks.ids
        if style == "given" or (style == "nine" and _NINE.fullmatch(given)):
            return self.guard.text(given)
        self.applied.add("ids")
        if style == "nine":
            return hashlib.sha256(given.encode(errors="replace")).hexdigest()[:9]
        return f"functions.{name}:{index}"

    def _called(self, message: Message) -> Message:
        inline = self.quirks.text_with_calls == "inline" and message.text.strip()
        if not self._lacks("calls") and not inline:
            return message
        self.applied.update(["text_with_calls"] if inline else [])
        calls = [
            Invocation(call.name, from_json(call.arguments), call.id) for call in message.calls
        ]
        gap = (
            "\n"
            if message.text and self.format.separator == "\n" and not self.format.section
            else ""
        )
        text = message.text + gap + write_calls(self.format, calls)
        return replace(message, parts=(text,), calls=())

    def _result(self, message: Message) -> Message:
        return self._as_text(message) if self._lacks("results") else message

    @staticmethod
    def _as_text(result: Message) -> Message:
        # It keeps a call id as a sign that it is no user's own turn.
        return Message("user", (result_text(result.name, result.text),), call_id="result")

    def _roles(self, messages: list[Message], instructions: str) -> Iterator[Message]:
        leading = next(
            (at for at, message in enumerate(messages) if message.role not in _INSTRUCTING),
            len(messages),
        )
        head = messages[:leading]
        if len(head) > 1 and self._lacks("system_runs"):
            head = [Message("system", tuple(message.text for message in head))]
        if instructions:
            last = head.pop() if head else Message("system")
            head.append(replace(last, parts=(*last.parts, instructions)))
        for at, message in enumerate(head + messages[leading:]):
            if message.role == "developer" and self._lacks("developer"):
                message = replace(message, role="system")
            if message.role in _INSTRUCTING and self._lacks(
                "system" if at < len(head) else "late_system"
            ):
                message = Message("user", message.parts, call_id="folded")
            yield message

    def _alternating(self, messages: Iterable[Message]) -> list[Message]:
        turns: list[Message] = []
        spoken = False
        for message in messages:
            last = turns[-1] if turns else None
            if last and self._joins(last, message):
                turns[-1] = Message(
                    last.role,
                    (*last.parts, *message.parts),
                    last.name,
                    "\n\n".join(filter(None, (last.reasoning, message.reasoning))),
                    message.calls,
                    message.call_id,
                )
                continue
            if message.role == "assistant" and not spoken and self._lacks("assistant_first"):
                turns.append(Message("user", (GO_ON,)))
            after_calls = last and (last.role == "tool" or last.calls)
            if message.role == "user" and after_calls and self._lacks("user_after_result"):
                turns.append(Message("assistant", (ACKNOWLEDGEMENT,)))
            spoken |= message.role not in _INSTRUCTING
            turns.append(message)
        if not spoken and self._lacks("assistant_first"):
            turns.append(Message("user", (GO_ON,)))
        return turns

    def _joins(self, last: Message, message: Message) -> bool:
        if last.role != message.role or last.calls:
            return False
        if last.role == "user":
            return bool(last.call_id or message.call_id == "folded") or self._lacks("user_runs")
        return last.role == "assistant" and self._lacks("assistant_runs")

    def _text_apart(self, message: Message) -> Iterator[Message]:
        if message.calls and message.text.strip() and self.quirks.text_with_calls != "native":
            self.applied.add("text_with_calls")
            yield Message("assistant", message.parts, message.name)
            if not self.quirks.assistant_runs:
                yield Message("user", (GO_ON,))
            message = replace(message, parts=())
        yield message

    def _as_dict(self, message: Message) -> dict[str, Any]:
        quirks = self.quirks
        entry: dict[str, Any] = {"role": message.role, "content": message.text}
        if message.calls:
            entry["tool_calls"] = [self._call_dict(call) for call in message.calls]
            if not message.text:
                sent = "empty" if message.parts else "absent"
                blank = sent if sent in quirks.blanks else quirks.blanks[0]
                entry["content"] = "" if blank == "empty" else None
                if blank == "absent":
                    del entry["content"]
        if "content" in entry and self._lacks("strings"):
            entry["content"] = [{"type": "text", "text": message.text}]
        if message.name:
            entry["name"] = message.name
        if message.role == "tool":
            entry["tool_call_id"] = message.call_id
        if message.reasoning:
            keys = ["reasoning_content", "thinking", "reasoning"]
            keys += ["tool_plan"] if quirks.reasoning == "tool_plan" else []
            entry |= dict.fromkeys(keys, message.reasoning)
            if quirks.reasoning == "blocks":
                entry["content"] = [
                    {"type": "thinking", "thinking": message.reasoning},
                    {"type": "text", "text": message.text},
                ]
        return entry

    def _call_dict(self, call: ToolCall) -> dict[str, Any]:
        as_text = self.quirks.arguments == "string"
        arguments = call.arguments if as_text else from_json(call.arguments)
        function = {"name": call.name, "arguments": arguments}
        return {"id": call.id, "type": "function", "function": function}
