"""Adapts past calls and their results to what a template can render.

An exchange is a turn with calls, and the results that directly follow it.
"""

import hashlib
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from parsers import Format, Invocation, write_calls
from proxy.prompt import wording
from proxy.prompt.media import Sight
from proxy.prompt.pacing import checkpoint
from proxy.prompt.quirks import Needs, Quirk
from proxy.prompt.turns import Block, Origin, PastCall, Turn

_NINE = re.compile(r"[A-Za-z0-9]{9}")
# An id of ours that carries the one the model wrote, which the prompt should have again.
_CARRIED_ID = re.compile(r"call_[0-9a-f]{16}-(\w+)")


class Exchanges:
    def __init__(self, needs: Needs, fmt: Format, sight: Sight) -> None:
        self._needs = needs
        self._format = fmt
        self._sight = sight
        self._names: dict[str, str] = {}  # of the calls so far, by the client's id
        self._count = 0  # of the calls so far

    def adapt(self, turns: Iterable[Turn]) -> Iterator[Turn]:
        return self._media_apart(self._paired(deque(turns)))

    def _paired(self, waiting: deque[Turn]) -> Iterator[Turn]:
        while waiting:
            checkpoint()
            turn = waiting.popleft()
            if turn.role == "tool":
                yield self._orphan(turn)
            elif turn.calls:
                results = []
                while waiting and waiting[0].role == "tool":
                    results.append(waiting.popleft())
                yield from self._exchange(turn, results)
            else:
                yield turn

    def _orphan(self, result: Turn) -> Turn:
        name = result.name or self._names.get(result.call_id, "")
        result = replace(result, name=name, call_id=self._id(result.call_id, name, 0))
        if self._needs.meets(Quirk.NO_ORPHANS):
            return _as_user_turn(result)
        return self._result(result)

    def _exchange(self, turn: Turn, results: list[Turn]) -> Iterator[Turn]:
        calls = self._with_template_ids(turn.calls)
        paired, strays = _pair(turn.calls, results)
        answers = {index: self._answer(calls[index], result) for index, result in paired.items()}
        if len(calls) > 1 and self._needs.meets(Quirk.ONE_CALL_A_TURN):
            for index, call in enumerate(calls):
                yield self._calling(replace(turn, calls=(call,)))
                if index in answers:
                    yield answers[index]
                turn = Turn("assistant")  # the text and the reasoning go with the first call
        else:
            yield self._calling(replace(turn, calls=calls))
            order = list(answers)
            if order != sorted(order) and self._needs.meets(Quirk.RESULTS_BY_ORDER):
                order.sort()
            yield from (answers[index] for index in order)
        yield from map(_as_user_turn, strays)

    def _with_template_ids(self, calls: tuple[PastCall, ...]) -> tuple[PastCall, ...]:
        first = self._count if self._needs.quirks.ids == "counted" else 0
        self._count += len(calls)
        self._names.update((call.id, call.name) for call in calls)
        return tuple(
            replace(call, id=self._id(call.id, call.name, index))
            for index, call in enumerate(calls, first)
        )

    def _id(self, given: str, name: str, index: int) -> str:
        if carried := _CARRIED_ID.fullmatch(given):
            given = carried[1]
        style = self._needs.quirks.ids
        if style == "nine" and _NINE.fullmatch(given):
            return given
        if not self._needs.meets(Quirk.OWN_IDS):
            return given
        if style == "nine":
            return hashlib.sha256(given.encode(errors="replace")).hexdigest()[:9]
        return f"functions.{name}:{index}"

    def _calling(self, turn: Turn) -> Turn:
        if self._needs.meets(Quirk.NO_CALLS):
            return self._with_calls_as_text(turn)
        if self._needs.quirks.beside == "inline" and turn.is_narrated:
            self._needs.meets(Quirk.NO_TEXT_BESIDE_CALLS)
            return self._with_calls_as_text(turn)
        return turn

    def _with_calls_as_text(self, turn: Turn) -> Turn:
        calls = [Invocation(call.name, call.arguments, call.id) for call in turn.calls]
        text = before_calls(self._format, turn.text) + write_calls(self._format, calls)
        return replace(turn, blocks=(text,), calls=())

    def _answer(self, call: PastCall, result: Turn) -> Turn:
        return self._result(replace(result, name=result.name or call.name, call_id=call.id))

    def _result(self, result: Turn) -> Turn:
        if self._needs.meets(Quirk.NO_RESULTS):
            return _as_user_turn(result)
        return result

    def _media_apart(self, turns: Iterable[Turn]) -> Iterator[Turn]:
        """Move media for which a result has no room to a user turn after the last result."""
        moved: list[Block] = []
        for turn in turns:
            if moved and turn.role != "tool":
                yield Turn("user", tuple(moved), origin=Origin.RESULT)
                moved = []
            if turn.role == "tool" and not self._has_room(turn):
                self._needs.met.add(Quirk.NO_MEDIA_IN_RESULTS)
                moved += [wording.media_from(turn.name), *turn.media]
                turn = replace(turn, blocks=(turn.text, wording.MEDIA_FOLLOW))
            yield turn
        if moved:
            yield Turn("user", tuple(moved), origin=Origin.RESULT)

    def _has_room(self, result: Turn) -> bool:
        return all(media.kind in self._sight.in_results for media in result.media)


def before_calls(fmt: Format, text: str) -> str:
    """`text`, ready to be followed by calls."""
    each_on_its_own_line = fmt.separator == "\n" and not fmt.section
    if text and each_on_its_own_line:
        return text + "\n"
    return text


def _pair(calls: Iterable[PastCall], results: Iterable[Turn]) -> tuple[dict[int, Turn], list[Turn]]:
    """The results by the index of their call, and those that answer none of the calls.

    Clients do send one id twice, or none at all. Those pair up in order.
    """
    unanswered: defaultdict[str, deque[int]] = defaultdict(deque)
    for index, call in enumerate(calls):
        unanswered[call.id].append(index)
    paired, strays = {}, []
    for result in results:
        if indexes := unanswered[result.call_id]:
            paired[indexes.popleft()] = result
        else:
            strays.append(result)
    return paired, strays


def _as_user_turn(result: Turn) -> Turn:
    marked = wording.result_text(result.name, result.text)
    return Turn("user", (marked, *result.media), origin=Origin.RESULT)
