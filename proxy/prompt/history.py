"""Adapts the roles of a conversation, and their order, to what a template can render.

No text is lost. A turn is adapted without a look at later ones, so each prompt extends the one
before. The exception is a template that itself moves the system prompt as the history grows.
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
        adapted = self._opened(adapted)
        if generate and self._leaves_no_opening(adapted):
            adapted.append(_GO_ON)
        return list(self._text_apart(self._bridged(adapted)))

    def _named(self, turn: Turn) -> Turn:
        """With the speaker's name in the text, if the template would not show it."""
        is_named_user = turn.role == "user" and bool(turn.name)
        if is_named_user and self._needs.meets(Quirk.NO_NAMES):
            return _with_name_in_text(turn)
        return turn

    def _with_known_roles(self, turns: list[Turn], instructions: str) -> Iterator[Turn]:
        head = _system_prompt(turns)
        body = turns[len(head) :]
        if len(head) > 1 and self._needs.meets(Quirk.NO_SYSTEM_RUNS):
            head = [Turn("system", tuple(turn.text for turn in head))]
        if instructions:
            last = head.pop() if head else Turn("system")
            head.append(replace(last, blocks=(*last.blocks, instructions)))
        no_system = self._against_a_system_prompt(body)
        yield from (self._with_known_role(turn, no_system) for turn in head)
        yield from (self._with_known_role(turn, Quirk.NO_LATE_SYSTEM) for turn in body)

    def _against_a_system_prompt(self, body: Sequence[Turn]) -> Quirk:
        """Some templates print it only with the last message, and only if that is the user's."""
        ends_with_user = any(turn.role == "user" for turn in body[-1:])
        if ends_with_user or Quirk.NO_SYSTEM_IN_A_LOOP not in self._needs.quirks:
            return Quirk.NO_SYSTEM
        return Quirk.NO_SYSTEM_IN_A_LOOP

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
        was_folded_by_us = last.origin is not Origin.CLIENT or turn.origin is Origin.SYSTEM
        if was_folded_by_us:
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
        if self._needs.quirks.beside != "separate":
            yield from turns
            return
        for turn in turns:
            if turn.is_narrated:
                self._needs.meets(Quirk.NO_TEXT_BESIDE_CALLS)
                yield Turn("assistant", turn.blocks, turn.name)
                if Quirk.NO_ASSISTANT_RUNS in self._needs.quirks:
                    yield _GO_ON
                turn = replace(turn, blocks=())
            yield turn

    def _leaves_no_opening(self, turns: Sequence[Turn]) -> bool:
        """Whether the template would not open the model's turn after these."""
        match turns:
            case (*_, Turn(role="assistant", calls=())):
                return self._needs.meets(Quirk.NO_ANSWER_LAST)
            case (*_, Turn(role="assistant")):
                return self._needs.meets(Quirk.NO_CALL_LAST)
        return False


def _with_name_in_text(turn: Turn) -> Turn:
    match turn.blocks:
        case (str(first), *rest):
            return replace(turn, name="", blocks=(f"{turn.name}: {first}", *rest))
    return replace(turn, name="", blocks=(f"{turn.name}: ", *turn.blocks))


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
