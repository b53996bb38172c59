"""Texts that we write in the model's own format, for it to go on from."""

import secrets
from collections.abc import Sequence
from dataclasses import replace

from parsers import (
    Call,
    DamagedCall,
    Envelope,
    Format,
    Invocation,
    Json,
    Literal,
    Span,
    write_calls,
)
from parsers.phases import enter_calls
from parsers.values import Members, from_json, join_members
from parsers.writer import write_arguments, write_opening
from proxy.prompt.builder import Prompt
from proxy.turn.job import Turn
from proxy.turn.outcome import Outcome, Passed
from proxy.turn.steps import continued


def writes_json(fmt: Format) -> bool:
    return isinstance(fmt.arguments, Json | Envelope)


def opening(turn: Turn, name: str | None, earlier: Sequence[Passed] = ()) -> str:
    """The `earlier` calls, and a new one up to its arguments or, with no `name`, up to that."""
    fmt = turn.format
    before = ""
    if earlier:
        before = open_run(turn, earlier) + fmt.separator
        fmt = replace(fmt, section=None, first_index=fmt.first_index + len(earlier))
    written = write_opening(fmt, turn.guarded(name), _new_id())
    # A final space would split a token that the model knows with its space in front.
    return before + written.rstrip(" ")


def open_run(turn: Turn, calls: Sequence[Passed]) -> str:
    """The `calls`, with room for more after them."""
    return _calls(turn, calls).removesuffix((turn.format.section or Span()).close)


def before_calls(outcome: Outcome) -> Prompt:
    first = outcome.passed[0].found if outcome.passed else outcome.held[0]
    return outcome.up_to(first.start)


def before_arguments(
    turn: Turn, outcome: Outcome, earlier: Sequence[Passed], call: Call | DamagedCall
) -> Prompt:
    """The model's own text up to the call's arguments if that is sound, and otherwise ours."""
    lost_markers = turn.profile.info.drops_control_tokens
    follows_damage = any(passed.rewritten for passed in earlier)
    if not call.arguments_at or lost_markers or follows_damage:
        return continued(before_calls(outcome), opening(turn, call.name, earlier))
    # The parser's offset lies before the padding that the format writes after a header.
    ours = opening(turn, call.name)
    padding = ours[len(ours.rstrip()) :]
    return continued(outcome.up_to(len(outcome.reply[: call.arguments_at].rstrip())), padding)


def arguments_so_far(fmt: Format, sound: Members, key: str) -> str:
    """The `sound` arguments, and then the opening of `key` if there is one."""
    if writes_json(fmt):
        unfinished = sound | {key: ""} if key else sound
        return join_members(unfinished).removesuffix("}").rstrip()
    written = write_arguments(fmt, from_json(join_members(sound)), key or None)
    if isinstance(fmt.arguments, Literal) and not key:
        return written.removesuffix(fmt.arguments.close)
    return written


def final_form(turn: Turn, outcome: Outcome, calls: Sequence[Passed]) -> Prompt:
    """The prompt and the reply, as if the model had written `calls` in the first place."""
    start = before_calls(outcome)
    if outcome.withheld.strip():  # the model must not believe that the client was told this
        start = outcome.after_reasoning(turn.format)
        start = continued(start, enter_calls(turn.format, start.text))
    return continued(start, _calls(turn, calls))


def _calls(turn: Turn, calls: Sequence[Passed]) -> str:
    invocations = []
    for call in calls:
        arguments = from_json(call.arguments)
        if turn.prompt.guarded:  # they hold the client's spelling of any markers
            arguments = turn.guarded(arguments)
        written_id = call.found.id if isinstance(call.found, Call) else ""
        invocations.append(Invocation(turn.guarded(call.name), arguments, written_id or _new_id()))
    return write_calls(turn.format, invocations)


def _new_id() -> str:
    """Nine letters and digits, which is the one shape that every format with ids accepts."""
    return secrets.token_hex(5)[:9]
