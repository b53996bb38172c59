"""Adapts the roles of a conversation, and their order, to what a template can render.

No text is lost. No step looks past the turn that it adapts, so each prompt extends the one before.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from proxy.prompt.quirks import Needs, Quirk
from proxy.prompt.turns import Origin, Turn, paragraphs
from proxy.prompt.wording import ACKNOWLEDGEMENT, GO_ON

_GO_ON = Turn("user", (GO_ON,))
_ACKNOWLEDGEMENT = Turn("assistant", (ACKNOWLEDGEMENT,))


class History:
    def __init__(self, needs: Needs) -> None:
        self._needs = needs

    def adapt(self, turns: Iterable[Turn], instructions: str, *, generate: bool) -> list[Turn]:
        """`instructions` are our own, and join the system prompt."""
        named = [self._named(turn) for turn in turns]
        adapted = list(self._with_known_roles(named, instructions))
        adapted = [_merged(run) for run in self._runs(adapted)]
        adapted = list(self._text_apart(self._bridged(self._opened(adapted))))
        if generate and self._leaves_no_opening(adapted):
            if adapted[-1].calls and self._needs.meets(Quirk.NO_USER_AFTER_RESULT):
                adapted.append(_ACKNOWLEDGEMENT)
            adapted.append(_GO_ON)
        return adapted

    def _named(self, turn: Turn) -> Turn:
        """With the speaker's name in the text, if the template would not show it."""
        if turn.role != "user" or not turn.name or not self._needs.meets(Quirk.NO_NAMES):
            return turn
        first, *rest = turn.blocks or ("",)
        if isinstance(first, str):
            return replace(turn, name="", blocks=(f"{turn.name}: {first}", *rest))
        return replace(turn, name="", blocks=(f"{turn.name}: ", *turn.blocks))

    def _with_known_roles(self, turns: list[Turn], instructions: str) -> Iterator[Turn]:
        head = _system_prompt(turns)
        body = turns[len(head) :]
        if len(head) > 1 and self._needs.meets(Quirk.NO_SYSTEM_RUNS):
            head = [Turn("system", tuple(turn.text for turn in head))]
        if instructions:
            last = head.pop() if head else Turn("system")
            head.append(replace(last, blocks=(*last.blocks, instructions)))
        yield from (self._with_known_role(turn, Quirk.NO_SYSTEM) for turn in head)
        yield from (self._with_known_role(turn, Quirk.NO_LATE_SYSTEM) for turn in body)

    def _with_known_role(self, turn: Turn, no_system_here: Quirk) -> Turn:
        if turn.role == "developer" and self._needs.meets(Quirk.NO_DEVELOPER):
            turn = replace(turn, role="system")
        if turn.instructs and self._needs.meets(no_system_here):
            return Turn("user", turn.blocks, origin=Origin.SYSTEM)
        return turn

    def _runs(self, turns: Iterable[Turn]) -> list[list[Turn]]:
        """The turns, grouped into those that have to become one."""
        runs: list[list[Turn]] = []
        for turn in turns:
            if runs and self._joins(runs[-1][-1], turn):
                runs[-1].append(turn)
            else:
                runs.append([turn])
        return runs

    def _joins(self, last: Turn, turn: Turn) -> bool:
        if last.role != turn.role or last.calls:
            return False
        if turn.role == "assistant":
            return self._needs.meets(Quirk.NO_ASSISTANT_RUNS)
        if turn.role != "user":
            return False
        if last.origin is not Origin.CLIENT or turn.origin is Origin.SYSTEM:
            return True
        return self._needs.meets(Quirk.NO_USER_RUNS)

    def _opened(self, turns: list[Turn]) -> list[Turn]:
        """With a user's turn before the assistant first speaks."""
        head = _system_prompt(turns)
        body = turns[len(head) :]
        assistant_is_first = not body or body[0].role == "assistant"
        if assistant_is_first and self._needs.meets(Quirk.NO_ASSISTANT_FIRST):
            return [*head, _GO_ON, *body]
        return turns

    def _bridged(self, turns: Iterable[Turn]) -> Iterator[Turn]:
        """With an assistant's turn between an exchange and the user's next words."""
        in_exchange = False
        for turn in turns:
            interrupts = in_exchange and turn.role == "user"
            if interrupts and self._needs.meets(Quirk.NO_USER_AFTER_RESULT):
                yield _ACKNOWLEDGEMENT
            in_exchange = turn.role == "tool" or bool(turn.calls)
            yield turn

    def _text_apart(self, turns: Iterable[Turn]) -> Iterator[Turn]:
        """With the text beside a call in a turn of its own, if the template has no other room."""
        separates = self._needs.quirks.beside == "separate"
        for turn in turns:
            if separates and turn.calls and turn.text.strip():
                self._needs.meets(Quirk.NO_TEXT_BESIDE_CALLS)
                yield Turn("assistant", turn.blocks, turn.name)
                if Quirk.NO_ASSISTANT_RUNS in self._needs.quirks:
                    yield _GO_ON
                turn = replace(turn, blocks=())
            yield turn

    def _leaves_no_opening(self, turns: Sequence[Turn]) -> bool:
        """Whether the template would not open the model's turn after these."""
        if not turns or turns[-1].role != "assistant":
            return False
        return self._needs.meets(Quirk.NO_CALL_LAST if turns[-1].calls else Quirk.NO_ANSWER_LAST)


def _system_prompt(turns: Iterable[Turn]) -> list[Turn]:
    return list(takewhile(lambda turn: turn.instructs, turns))


def _merged(run: list[Turn]) -> Turn:
    if len(run) == 1:
        return run[0]
    return replace(
        run[-1],
        blocks=tuple(block for turn in run for block in turn.blocks),
        name=run[0].name,
        reasoning=paragraphs(*(turn.reasoning for turn in run)),
    )
