"""Puts a history in order, so that each result stands with its own call.

Clients leave ids out, repeat them, split a reply into a message for each call, and put other
messages between a call and its result. `Conversation` says what holds afterwards.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from proxy.conversation import Message, ToolCall, join_messages


def pair_results(messages: Iterable[Message]) -> tuple[Message, ...]:
    pairing = _Pairing()
    ordered: list[Message] = []
    replies: list[Message] = []
    for is_reply, run in groupby(messages, lambda message: message.role == "assistant"):
        if is_reply:
            replies = list(run)
        else:
            ordered += pairing.step(replies, list(run))
            replies = []
    return (*ordered, *map(pairing.with_ids, replies))


class _Pairing:
    def __init__(self) -> None:
        self._tools: dict[str, str] = {}  # the tool of each call so far, by the call's id
        self._calls = 0

    def step(self, replies: list[Message], later: list[Message]) -> Iterator[Message]:
        """A run of assistant messages, and all that follows it until the model speaks again."""
        results = {at: message for at, message in enumerate(later) if message.role == "tool"}
        if results:
            replies = _joined_from_first_call(replies)
        sent_calls = replies[-1].calls if replies else ()
        answered = self._match(sent_calls, results)
        replies = [self.with_ids(reply) for reply in replies]
        yield from replies
        for at in sorted(answered):
            yield _answering(replies[-1].calls[answered[at]], results[at])
        for at, message in enumerate(later):
            if at not in results:
                yield message
            elif at not in answered:
                name = message.name or self._tools.get(message.call_id, "")
                yield replace(message, name=name, stray=True)

    def with_ids(self, reply: Message) -> Message:
        """A call whose id is missing, or is that of another in the reply, gets one by its place."""
        sent = {call.id for call in reply.calls}
        calls: dict[str, ToolCall] = {}
        for call in reply.calls:
            self._calls += 1
            if not call.id or call.id in calls:
                call = replace(call, id=_unused(f"call_{self._calls}", sent))
            calls[call.id] = call
            self._tools[call.id] = call.name
        if calls.keys() == sent:
            return reply
        return replace(reply, calls=tuple(calls.values()))

    def _match(self, calls: Sequence[ToolCall], results: dict[int, Message]) -> dict[int, int]:
        """The index of each result's call. The surest signs go first, and equals pair in order."""
        matcher = _Matcher(calls)
        with_id = {at: result for at, result in results.items() if result.call_id}
        matcher.pair(with_id, lambda call_id, tool: (call_id, tool))
        matcher.pair(with_id, lambda call_id, tool: call_id)
        # An id that names no call tells nothing if the calls have none, or if each call has one
        # such result, as from a client with ids of its own. Else it is another call's.
        known = {call.id for call in calls}
        ids_are_foreign = "" in known or (not matcher.answered and len(results) == len(calls))
        without_id = {
            at: result
            for at, result in results.items()
            if not result.call_id or (ids_are_foreign and not self._is_known(result.call_id, known))
        }
        matcher.pair(without_id, lambda call_id, tool: tool)
        nameless = {at: result for at, result in without_id.items() if not result.name}
        matcher.pair(nameless, lambda call_id, tool: None)
        return matcher.answered

    def _is_known(self, call_id: str, in_reply: set[str]) -> bool:
        return call_id in in_reply or call_id in self._tools


class _Matcher:
    def __init__(self, calls: Sequence[ToolCall]) -> None:
        self.answered: dict[int, int] = {}
        self._open = dict(enumerate(calls))

    def pair(self, results: dict[int, Message], key: Callable[[str, str], Hashable]) -> None:
        """Give each result the first open call whose id and tool make the same key."""
        if not self._open:
            return
        waiting: defaultdict[Hashable, deque[int]] = defaultdict(deque)
        for index, call in self._open.items():
            waiting[key(call.id, call.name)].append(index)
        for at, result in results.items():
            indexes = waiting[key(result.call_id, result.name)]
            if indexes and at not in self.answered:
                self.answered[at] = indexes.popleft()
                del self._open[self.answered[at]]


def _joined_from_first_call(replies: list[Message]) -> list[Message]:
    """No result has come since that call, so what follows it is still the same reply."""
    for at, reply in enumerate(replies):
        if reply.calls:
            return [*replies[:at], join_messages(replies[at:])]
    return replies


def _answering(call: ToolCall, result: Message) -> Message:
    return result if result.call_id == call.id else replace(result, call_id=call.id)


def _unused(call_id: str, taken: set[str]) -> str:
    while call_id in taken:
        call_id += "x"
    return call_id
