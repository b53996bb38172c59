"""Adapts a conversation's roles, calls and results to what a template can render.

No text is lost. A message is adapted without a look at later ones, so each prompt extends the one
before. The exception is a template that itself moves the system prompt as the history grows.
"""

import hashlib
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from parsers import Format, Invocation, write_calls
from parsers.values import from_json
from proxy.conversation import OUR_CALL_ID, Message, Part, ToolCall, join_messages
from proxy.prompt import wording
from proxy.prompt.pacing import safepoint
from proxy.prompt.quirks import MediaSupport, Quirk, QuirksMet

_GO_ON = Message("user", (wording.GO_ON,))
_ACKNOWLEDGEMENT = Message("assistant", (wording.ACKNOWLEDGEMENT,))
_NO_RESULT = Message("tool", (wording.NO_RESULT,))
_NINE = re.compile(r"[A-Za-z0-9]{9}")


class _FoldedResult(Message):
    """A user's message that was a tool's result."""


class _FoldedSystem(Message):
    """A user's message that was a system message."""


class ExchangeAdapter:
    """Adapts exchanges: each is a message with calls, and the results that directly follow it."""

    def __init__(self, needs: QuirksMet, fmt: Format, media_support: MediaSupport) -> None:
        self._needs = needs
        self._format = fmt
        self._media_support = media_support
        self._ids: set[str] = set()  # of the calls so far
        self._count = 0  # of the calls so far

    def adapt(self, messages: Iterable[Message]) -> Iterator[Message]:
        return self._media_apart(self._exchanges(deque(messages)))

    def _exchanges(self, waiting: deque[Message]) -> Iterator[Message]:
        while waiting:
            safepoint()
            message = waiting.popleft()
            if message.role == "tool":
                yield self._stray(message)
            elif message.calls:
                results = []
                while waiting and waiting[0].role == "tool":
                    results.append(waiting.popleft())
                yield from self._exchange(message, results)
            else:
                yield message

    def _stray(self, result: Message) -> Message:
        if self._needs.meets(Quirk.NO_ORPHANS):
            return _as_user_turn(result)
        return self._result(replace(result, call_id=self._id(result.call_id, result.name, 0)))

    def _exchange(self, reply: Message, results: list[Message]) -> Iterator[Message]:
        calls = self._with_template_ids(reply.calls)  # by the client's id
        answers = {result.call_id: result for result in results if not result.stray}
        strays = [result for result in results if result.stray]
        if len(calls) > 1 and self._needs.meets(Quirk.ONE_CALL_A_TURN):
            steps = [{key: call} for key, call in calls.items()]
        else:
            steps = [calls]
        for step in steps:
            yield self._calling(replace(reply, calls=tuple(step.values())))
            before_a_stray = bool(strays) and step is steps[-1]
            answered = answers if step is calls else step.keys() & answers.keys()
            for key in self._result_order(step, answered, before_a_stray):
                yield self._answer(step[key], answers.get(key, _NO_RESULT))
            reply = Message("assistant")  # the text and the reasoning go with the first call
        yield from map(_as_user_turn, strays)

    def _result_order(
        self, calls: Collection[str], answers: Collection[str], before_a_stray: bool
    ) -> list[str]:
        """The ids of the calls that get a result, in the order of those.

        Where only its place tells whose a result is, every call before it needs one too.
        """
        as_sent = list(answers)
        by_place = list(calls)
        while by_place and by_place[-1] not in answers and not before_a_stray:
            by_place.pop()
        if as_sent != by_place and self._needs.meets(Quirk.RESULTS_BY_ORDER):
            return by_place
        return as_sent

    def _with_template_ids(self, calls: Sequence[ToolCall]) -> dict[str, ToolCall]:
        first = self._count if self._needs.quirks.ids == "counted" else 0
        self._count += len(calls)
        renamed = {}
        for index, call in enumerate(calls, first):
            given = call.id
            if given in self._ids and self._needs.meets(Quirk.NO_REPEATED_IDS):
                given = f"{given}_{self._count}"
            self._ids.add(given)
            renamed[call.id] = replace(call, id=self._id(given, call.name, index))
        return renamed

    def _id(self, given: str, name: str, index: int) -> str:
        ours = OUR_CALL_ID.fullmatch(given)
        if ours and (carried := ours[1]):  # the prompt has the id that the model wrote again
            given = carried
        style = self._needs.quirks.ids
        if style == "nine" and _NINE.fullmatch(given):
            return given
        if not self._needs.meets(Quirk.OWN_IDS):
            return given
        if style == "nine":
            return hashlib.sha256(given.encode(errors="replace")).hexdigest()[:9]
        return f"functions.{name}:{index}"

    def _calling(self, message: Message) -> Message:
        if self._needs.meets(Quirk.NO_CALLS):
            return self._with_calls_as_text(message)
        if self._needs.quirks.beside == "inline" and _has_text_beside_calls(message):
            self._needs.meets(Quirk.NO_TEXT_BESIDE_CALLS)
            return self._with_calls_as_text(message)
        return message

    def _with_calls_as_text(self, message: Message) -> Message:
        calls = [
            Invocation(call.name, from_json(call.arguments), call.id) for call in message.calls
        ]
        text = before_calls(self._format, message.text) + write_calls(self._format, calls)
        return replace(message, parts=(text,), calls=())

    def _answer(self, call: ToolCall, result: Message) -> Message:
        return self._result(replace(result, name=result.name or call.name, call_id=call.id))

    def _result(self, result: Message) -> Message:
        if self._needs.meets(Quirk.NO_RESULTS):
            return _as_user_turn(result)
        return result

    def _media_apart(self, messages: Iterable[Message]) -> Iterator[Message]:
        """Move media for which a result has no room to a user turn after the last result."""
        moved: list[Part] = []
        for message in messages:
            if moved and message.role != "tool":
                yield _FoldedResult("user", tuple(moved))
                moved = []
            if message.role == "tool" and not self._has_room(message):
                self._needs.met.add(Quirk.NO_MEDIA_IN_RESULTS)
                moved += [wording.media_from(message.name), *message.media]
                message = replace(message, parts=(message.text, wording.MEDIA_FOLLOW))
            yield message
        if moved:
            yield _FoldedResult("user", tuple(moved))

    def _has_room(self, result: Message) -> bool:
        return all(media.kind in self._media_support.in_results for media in result.media)


def before_calls(fmt: Format, text: str) -> str:
    """`text`, ready to be followed by calls."""
    each_on_its_own_line = fmt.separator == "\n" and not fmt.section
    if text and each_on_its_own_line:
        return text + "\n"
    return text


def _as_user_turn(result: Message) -> Message:
    marked = wording.result_text(result.name, result.text)
    return _FoldedResult("user", (marked, *result.media))


class RoleAdapter:
    """Adapts roles and their order."""

    def __init__(self, needs: QuirksMet) -> None:
        self._needs = needs

    def adapt(
        self, messages: Iterable[Message], instructions: str, *, generate: bool
    ) -> list[Message]:
        """`instructions` are our own, and join the system prompt."""
        named = [self._named(message) for message in messages]
        adapted = list(self._with_known_roles(named, instructions))
        adapted = [join_messages(run, between_thoughts="\n\n") for run in self._runs(adapted)]
        adapted = self._opened(adapted)
        if generate and self._leaves_no_opening(adapted):
            adapted.append(_GO_ON)
        return list(self._text_apart(self._bridged(adapted)))

    def _named(self, message: Message) -> Message:
        """With the speaker's name in the text, if the template would not show it."""
        is_named_user = message.role == "user" and bool(message.name)
        if is_named_user and self._needs.meets(Quirk.NO_NAMES):
            return _with_name_in_text(message)
        return message

    def _with_known_roles(self, messages: list[Message], instructions: str) -> Iterator[Message]:
        head = _system_prompt(messages)
        body = messages[len(head) :]
        if len(head) > 1 and self._needs.meets(Quirk.NO_SYSTEM_RUNS):
            head = [Message("system", tuple(message.text for message in head))]
        if instructions:
            last = head.pop() if head else Message("system")
            head.append(replace(last, parts=(*last.parts, instructions)))
        no_system = self._against_a_system_prompt(body)
        yield from (self._with_known_role(message, no_system) for message in head)
        yield from (self._with_known_role(message, Quirk.NO_LATE_SYSTEM) for message in body)

    def _against_a_system_prompt(self, body: Sequence[Message]) -> Quirk:
        """Some templates print it only with the last message, and only if that is the user's."""
        ends_with_user = any(message.role == "user" for message in body[-1:])
        if ends_with_user or Quirk.NO_SYSTEM_IN_A_LOOP not in self._needs.quirks:
            return Quirk.NO_SYSTEM
        return Quirk.NO_SYSTEM_IN_A_LOOP

    def _with_known_role(self, message: Message, no_system_here: Quirk) -> Message:
        if message.role == "developer" and self._needs.meets(Quirk.NO_DEVELOPER):
            message = replace(message, role="system")
        if message.is_instruction and self._needs.meets(no_system_here):
            return _FoldedSystem("user", message.parts)
        return message

    def _runs(self, messages: Iterable[Message]) -> list[list[Message]]:
        """The turns, grouped into those that have to become one."""
        runs: list[list[Message]] = []
        for message in messages:
            if runs and self._joins(runs[-1][-1], message):
                runs[-1].append(message)
            else:
                runs.append([message])
        return runs

    def _joins(self, last: Message, message: Message) -> bool:
        if last.role != message.role or last.calls:
            return False
        if message.role == "assistant":
            return self._needs.meets(Quirk.NO_ASSISTANT_RUNS)
        if message.role != "user":
            return False
        if isinstance(last, _FoldedResult | _FoldedSystem) or isinstance(message, _FoldedSystem):
            return True
        return self._needs.meets(Quirk.NO_USER_RUNS)

    def _opened(self, messages: list[Message]) -> list[Message]:
        """With a user's turn before the assistant first speaks."""
        head = _system_prompt(messages)
        body = messages[len(head) :]
        assistant_is_first = not body or body[0].role == "assistant"
        if assistant_is_first and self._needs.meets(Quirk.NO_ASSISTANT_FIRST):
            return [*head, _GO_ON, *body]
        return messages

    def _bridged(self, messages: Iterable[Message]) -> Iterator[Message]:
        """With an assistant's turn between an exchange and the user's next words."""
        in_exchange = False
        for message in messages:
            interrupts = in_exchange and message.role == "user"
            if interrupts and self._needs.meets(Quirk.NO_USER_AFTER_RESULT):
                yield _ACKNOWLEDGEMENT
            in_exchange = message.role == "tool" or bool(message.calls)
            yield message

    def _text_apart(self, messages: Iterable[Message]) -> Iterator[Message]:
        """With the text beside a call in a turn of its own, if the template has no other room."""
        if self._needs.quirks.beside != "separate":
            yield from messages
            return
        for message in messages:
            if _has_text_beside_calls(message):
                self._needs.meets(Quirk.NO_TEXT_BESIDE_CALLS)
                yield Message("assistant", message.parts, message.name)
                if Quirk.NO_ASSISTANT_RUNS in self._needs.quirks:
                    yield _GO_ON
                message = replace(message, parts=())
            yield message

    def _leaves_no_opening(self, messages: Sequence[Message]) -> bool:
        """Whether the template would not open the model's turn after these."""
        match messages:
            case (*_, Message(role="assistant", calls=())):
                return self._needs.meets(Quirk.NO_ANSWER_LAST)
            case (*_, Message(role="assistant")):
                return self._needs.meets(Quirk.NO_CALL_LAST)
        return False


def _with_name_in_text(message: Message) -> Message:
    match message.parts:
        case (str(first), *rest):
            return replace(message, name="", parts=(f"{message.name}: {first}", *rest))
    return replace(message, name="", parts=(f"{message.name}: ", *message.parts))


def _system_prompt(messages: Iterable[Message]) -> list[Message]:
    return list(takewhile(lambda message: message.is_instruction, messages))


def _has_text_beside_calls(message: Message) -> bool:
    return bool(message.calls and message.text.strip())
