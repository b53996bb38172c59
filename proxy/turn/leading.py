"""Leading, for small models with no tool training, which hardly ever begin a call by themselves.

Shown several tools, such a model calls them one after the other, whatever was asked. So it is asked
about each tool by itself, beside an entry for "none", and its logprobs weigh that tool. It is then
shown the tools that it weighed highest, and writes its calls as a JSON list under the server's
constraint, which allows every tool. If no tool has enough weight, it replies freely. After the
results it is asked to sum them up, with the tools still on offer, since it cannot tell whether a
task needs more. Every choice is the model's: nothing here looks at the words of a request.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, Literal

from parsers import Call, DamagedCall, Event, Parser
from parsers.detect import GENERIC
from parsers.phases import enter_answer
from parsers.values import ValueEnd, tojson
from proxy.conversation import Conversation, Message, Tool
from proxy.models.profile import Profile
from proxy.schema.constraint import Relaxer
from proxy.turn.job import Turn
from proxy.turn.logprobs import probability_of
from proxy.turn.loops import identity
from proxy.turn.outcome import Outcome, StopCause
from proxy.turn.steps import Ask, BuildPrompt, Note, Plan, Poll, ask_value, continued, with_request

_SMALL = 1_500_000_000  # parameters; larger models follow the generic tool prompt by themselves

_NO_TOOL = {
    "name": "answer_in_words",
    "description": "Reply without a tool, when none of the others fits.",
}
_WHICH_TOOL = "Which tool is needed for this request?"
_NAME_OPENING = '{"name": "'
_NAME_TOKENS = 12
_MOST_WEIGHED = 6  # tools, since each costs a question
_RECENT = 3  # messages in a question: the request, and the exchange that it may refer to
# Such a model spreads much of its weight over names that it makes up, so this much is a clear wish.
_ENOUGH_WEIGHT = 0.3
_CLOSE_TO_THE_BEST = 0.75

# Asked for a tool, it also names one after a greeting. It does know a greeting when it sees one.
_LABEL_REQUEST = "Label each message as a greeting or as a request."
_GREETING, _REQUEST = " greeting", " request"
_LABELLED = {
    "Good evening!": _GREETING,
    "Book a table for two.": _REQUEST,
    "How far is the airport?": _REQUEST,
    "Great, thanks a lot.": _GREETING,
    "Hey, I need a taxi.": _REQUEST,
    "What is your name?": _GREETING,
    "Bonjour, ça va ?": _GREETING,
    "Wann fährt der nächste Zug?": _REQUEST,
    "See you later": _GREETING,
    "My printer is out of ink.": _REQUEST,
}
_LONGEST_GREETING = 80  # characters; a longer message is not worth the question

_SUM_UP = "Now tell the user, in plain words, what you found or did."
# After "the tool calls" it makes up a second one, where the request needs only one.
_LIST_OPENING = "Here is the tool call for exactly what you asked:\n```json\n"
_MARKER = "<tool_call>"  # with it in front, a list reads as the generic format
_REPEATS_THAT_END_A_LIST = 2


def is_led(
    setting: Literal["auto", "on", "off"], profile: Profile, conversation: Conversation
) -> bool:
    if conversation.prefill or not conversation.tools:
        return False
    if setting != "auto":
        return setting == "on"
    size = profile.info.parameters
    return profile.generic and size is not None and size < _SMALL


def after_results(turn: Turn) -> Plan[Turn]:
    """The turn as it is to be run after tool results, which such a model would only parrot."""
    conversation, settings = turn.conversation, turn.settings
    if conversation.messages[-1].role != "tool" or turn.forced:
        return turn
    if settings.loop_guard and _rounds(conversation) >= settings.max_repeats:
        yield from Note("loop_cut", "the model has had its rounds of calls, so it has to answer")
        conversation = replace(conversation, tool_choice="none")
    if conversation.response_schema is None:
        conversation = with_request(conversation, _SUM_UP)
    prompt = yield from BuildPrompt(conversation)
    return replace(turn, conversation=conversation, prompt=prompt, led=False)


def _rounds(conversation: Conversation) -> int:
    """How many replies with calls there have been since the user last spoke."""
    task = takewhile(lambda message: message.role != "user", reversed(conversation.messages))
    return sum(bool(message.calls) for message in task)


def lead_into_calls(turn: Turn) -> Plan[Outcome | None]:
    """The model's calls, or None if it has none to make and is to reply freely."""
    if not turn.tools:
        return None
    if not turn.forced and (yield from _is_greeting(turn)):
        return None
    if wanted := (yield from _wanted_tools(turn)):
        return (yield from _listed_calls(turn, wanted))
    return None


def _wanted_tools(turn: Turn) -> Plan[list[Tool]]:
    """The likeliest first."""
    tools = list(turn.tools.values())
    if turn.forced and len(tools) == 1:
        return tools
    if len(tools) > _MOST_WEIGHED:
        tools = _ranked(turn, (yield from _weigh(turn, tools)))[:_MOST_WEIGHED]
    weight: dict[str, float] = {}
    for tool in tools:
        weight |= yield from _weigh(turn, [tool])
    weights = ", ".join(f"{name} {share:.0%}" for name, share in weight.items())
    best = max(weight.values())
    if best < _ENOUGH_WEIGHT and not turn.forced:
        yield from Note("led_to_no_tool", f"the model weighed no tool highly enough: {weights}")
        return []
    yield from Note("led", f"the model weighed the tools: {weights}")
    return [
        tool for tool in _ranked(turn, weight) if weight[tool.name] >= best * _CLOSE_TO_THE_BEST
    ]


def _ranked(turn: Turn, weight: Mapping[str, float]) -> list[Tool]:
    return [turn.tools[name] for name in sorted(weight, key=weight.__getitem__, reverse=True)]


def _weigh(turn: Turn, tools: Sequence[Tool]) -> Plan[dict[str, float]]:
    """How likely the model is to name each of `tools`, when it may also name none."""
    entries = [{"name": tool.name, "description": tool.description} for tool in tools]
    menu = "\n".join(map(tojson, [*entries, _NO_TOOL]))
    system = Message("system", (f"You can call these tools:\n\n{menu}",))
    question = _aside(turn.conversation, (system, *_recent(turn.conversation)))
    prompt = yield from BuildPrompt(
        replace(with_request(question, _WHICH_TOOL), prefill=_NAME_OPENING)
    )
    written = yield from Poll("weigh a tool", prompt, _NAME_TOKENS, lambda piece: '"' in piece)
    return {tool.name: probability_of([f'{tool.name}"'], written) for tool in tools}


def _recent(conversation: Conversation) -> list[Message]:
    """Each question is read from its start, so it leaves out the older messages and the results."""
    spoken = [
        Message(message.role, message.parts)
        for message in conversation.messages
        if message.role in ("user", "assistant") and not message.calls
    ]
    return spoken[-_RECENT:]


def _is_greeting(turn: Turn) -> Plan[bool]:
    last = turn.conversation.messages[-1]
    if last.role != "user" or last.media or len(last.text) > _LONGEST_GREETING:
        return False
    labelled = [*_LABELLED.items(), (last.text, "")]
    sheet = "\n\n".join(f"Message: {text}\nKind:{label}" for text, label in labelled)
    messages = (Message("system", ("You label messages.",)), Message("user", (_LABEL_REQUEST,)))
    prompt = yield from BuildPrompt(_aside(turn.conversation, messages, sheet))
    written = yield from Poll("label the message", prompt, 1)
    if probability_of([_GREETING], written) <= probability_of([_REQUEST], written):
        return False
    yield from Note("led_to_no_tool", "the model took the message for a greeting")
    return True


def _aside(
    conversation: Conversation, messages: Sequence[Message], opening: str = ""
) -> Conversation:
    """A question to the same model, with none of the client's tools or formats in its prompt."""
    return replace(
        conversation,
        messages=tuple(messages),
        prefill=opening,
        tools=(),
        tool_choice="auto",
        only_tools=None,
        response_schema=None,
    )


def _listed_calls(turn: Turn, wanted: Sequence[Tool]) -> Plan[Outcome | None]:
    shown = tuple(replace(tool, deferred=False) for tool in wanted)
    conversation = replace(turn.conversation, tools=shown)
    prompt = yield from BuildPrompt(conversation)
    prompt = continued(prompt, enter_answer(turn.format, prompt.text) + _LIST_OPENING)
    tools, parallel = list(turn.tools.values()), conversation.parallel_calls
    relaxers = (Relaxer(), Relaxer(bare=True)) if turn.constrains else ()
    constraints = [relaxer.calls(tools, parallel=parallel) for relaxer in relaxers]
    call_list = CallList(turn.schemas)
    written = yield from ask_value(Ask("lead", prompt, until=call_list.feed), constraints)
    call_list.finish(cut=written.cut)
    if call_list.repeats:
        yield from Note("dropped", f"the list repeated a call exactly ({call_list.repeats} times)")
    if not (call_list.calls or written.cut):
        yield from Note("rejected", "the model wrote no list of calls, so it replies freely")
        return None
    ending = StopCause.LIMIT if written.cut else StopCause.ENOUGH
    return Outcome(turn.prompt, ending=ending, held=tuple(call_list.calls))


class CallList:
    """Reads a JSON list of calls as it is written, and leaves out its exact repeats."""

    def __init__(self, schemas: Mapping[str, Any]) -> None:
        self.calls: list[Call | DamagedCall] = []
        self.repeats = 0
        self._repeats_in_a_row = 0
        self._seen: set[Hashable] = set()
        self._end = ValueEnd()
        self._parser = Parser(GENERIC, schemas)
        self._parser.feed(_MARKER)

    @property
    def _is_looping(self) -> bool:
        return self._repeats_in_a_row >= _REPEATS_THAT_END_A_LIST

    def feed(self, piece: str) -> bool:
        """Says whether the rest of the completion is of no use."""
        self._add(self._parser.feed(piece))
        return self._end(piece) or self._is_looping

    def finish(self, *, cut: bool) -> None:
        if not self._is_looping:
            self._add(self._parser.finish("length" if cut else "stop"))

    def _add(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Call):
                self._add_call(event)
            elif isinstance(event, DamagedCall) and event.name and not event.cut:
                self._keep(event)

    def _add_call(self, call: Call) -> None:
        key = identity(call.name, call.arguments)
        if key in self._seen:
            self.repeats += 1
            self._repeats_in_a_row += 1
            return
        self._seen.add(key)
        self._repeats_in_a_row = 0
        self._keep(call)

    def _keep(self, call: Call | DamagedCall) -> None:
        """The list is no part of the reply, so a call has no place in that."""
        self.calls.append(replace(call, start=0, arguments_at=0))
