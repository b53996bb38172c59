"""Leading, for small models with no tool training, which hardly ever begin a call by themselves.

The model first picks from a list of the offered tools, to which one entry for "no tool" is added.
If it picks a tool, it writes its calls as a JSON list under the server's constraint, and may use
any of the tools there. Nothing here looks at the words of a request.
"""

from dataclasses import replace
from typing import Literal

from parsers import Call, Event, Malformed, Parser
from parsers.phases import enter_answer
from parsers.presets import GENERIC
from proxy.conversation import Conversation
from proxy.profile import Profile
from proxy.prompt.builder import Prompt
from proxy.schema.constraint import Relaxer
from proxy.turn.loops import identity
from proxy.turn.outcome import Ending, Outcome
from proxy.turn.requests import with_request
from proxy.turn.steps import Ask, Note, Plan, Render, continued
from proxy.turn.terms import Terms
from proxy.turn.values import ValueEnd, ask_value

_SMALL = 1_500_000_000  # parameters; larger models follow the generic tool prompt by themselves
_LIST_REQUEST = "Write the tool calls for this request as a JSON list."
_LIST_OPENING = "```json\n"
_MARKER = "<tool_call>"  # with it in front, a list reads as the generic format
_REPEATS_THAT_END_A_LIST = 2


def is_led(setting: Literal["auto", "on", "off"], profile: Profile) -> bool:
    if setting != "auto":
        return setting == "on"
    size = profile.info.parameters
    return profile.generic and size is not None and size < _SMALL


def lead_into_calls(terms: Terms) -> Plan[Outcome | None]:
    """The model's calls, or None if it has none to make and is to reply freely."""
    if not terms.tools or terms.conversation.prefill:
        return None
    return (yield from _listed_calls(terms))


def _listed_calls(terms: Terms) -> Plan[Outcome | None]:
    conversation = terms.conversation
    prompt = yield from _prompt_for(terms, with_request(conversation, _LIST_REQUEST), _LIST_OPENING)
    tools, parallel = list(terms.tools.values()), conversation.parallel_calls
    relaxers = (Relaxer(), Relaxer(bare=True)) if terms.constrains else ()
    constraints = [relaxer.calls(tools, parallel=parallel, optional=False) for relaxer in relaxers]
    listing = _Listing(terms)
    written = yield from ask_value(Ask("lead", prompt, until=listing.feed), constraints)
    listing.finish(cut=written.cut)
    if listing.repeats:
        yield from Note("dropped", f"the list repeated a call exactly ({listing.repeats} times)")
    if not (listing.calls or written.cut):
        yield from Note("rejected", "the model wrote no list of calls, so it replies freely")
        return None
    ending = Ending.LIMIT if written.cut else Ending.ENOUGH
    return Outcome(terms.prompt, ending=ending, held=tuple(listing.calls))


def _prompt_for(terms: Terms, conversation: Conversation, opening: str) -> Plan[Prompt]:
    prompt = yield from Render(conversation)
    return continued(prompt, enter_answer(terms.format, prompt.text) + opening)


class _Listing:
    """Reads a list of calls as it is written."""

    def __init__(self, terms: Terms) -> None:
        self.calls: list[Call | Malformed] = []
        self.repeats = 0
        self._repeats_in_a_row = 0
        self._seen: set[object] = set()
        self._end = ValueEnd()
        self._parser = Parser(GENERIC, terms.schemas)
        self._parser.feed(_MARKER)

    def feed(self, piece: str) -> bool:
        self._add(self._parser.feed(piece))
        return self._end(piece) or self._repeats_in_a_row >= _REPEATS_THAT_END_A_LIST

    def finish(self, *, cut: bool) -> None:
        if self._repeats_in_a_row < _REPEATS_THAT_END_A_LIST:
            self._add(self._parser.finish("length" if cut else "stop"))

    def _add(self, events: list[Event]) -> None:
        for event in events:
            is_wreck = isinstance(event, Malformed) and bool(event.name) and not event.cut
            if isinstance(event, Call) and identity(event) in self._seen:
                self.repeats += 1
                self._repeats_in_a_row += 1
            elif isinstance(event, Call):
                self._seen.add(identity(event))
                self._repeats_in_a_row = 0
                self.calls.append(replace(event, start=0, arguments_at=0))
            elif isinstance(event, Malformed) and is_wreck:
                self.calls.append(replace(event, start=0, arguments_at=0))
