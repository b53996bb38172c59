"""Leading, for small models with no tool training, which hardly ever begin a call by themselves.

Shown several tools, such a model calls them one after the other, whatever was asked. So it is asked
about each tool by itself, beside an entry for "none", and its logprobs weigh that tool. It is then
shown the tools that it weighed highest, and writes its calls as a JSON list under the server's
constraint, which allows every tool. If no tool has enough weight, it replies freely. After the
results it is asked to sum them up, with the tools still on offer, since it cannot tell whether a
task needs more. Every choice is the model's: nothing here looks at the words of a request.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Literal

from parsers.phases import enter_answer
from parsers.values import tojson
from proxy.conversation import Conversation, Message, Tool
from proxy.models.profile import Profile
from proxy.schema.constraint import Relaxer
from proxy.turn.listing import Listing
from proxy.turn.odds import odds_of
from proxy.turn.outcome import Ending, Outcome
from proxy.turn.requests import with_request
from proxy.turn.steps import Ask, Note, Plan, Poll, Render, continued
from proxy.turn.terms import Terms
from proxy.turn.values import ask_value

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
_ENOUGH_ODDS = 0.3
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


def is_led(
    setting: Literal["auto", "on", "off"], profile: Profile, conversation: Conversation
) -> bool:
    if conversation.prefill or not conversation.tools:
        return False
    if setting != "auto":
        return setting == "on"
    size = profile.info.parameters
    return profile.generic and size is not None and size < _SMALL


def after_results(terms: Terms) -> Plan[Terms]:
    """The terms for a turn that may follow tool results, which such a model would only parrot."""
    conversation, settings = terms.conversation, terms.settings
    if conversation.messages[-1].role != "tool" or terms.forced:
        return terms
    if settings.loop_guard and _rounds(conversation) >= settings.max_repeats:
        yield from Note("stopped", "the model has had its rounds of calls, so it has to answer")
        conversation = replace(conversation, tool_choice="none")
    if conversation.response_schema is None:
        conversation = with_request(conversation, _SUM_UP)
    prompt = yield from Render(conversation)
    return replace(terms, conversation=conversation, prompt=prompt, led=False)


def _rounds(conversation: Conversation) -> int:
    """How many replies with calls there have been since the user last spoke."""
    task = takewhile(lambda message: message.role != "user", reversed(conversation.messages))
    return sum(bool(message.calls) for message in task)


def lead_into_calls(terms: Terms) -> Plan[Outcome | None]:
    """The model's calls, or None if it has none to make and is to reply freely."""
    if not terms.tools:
        return None
    if not terms.forced and (yield from _is_greeting(terms)):
        return None
    if wanted := (yield from _wanted_tools(terms)):
        return (yield from _listed_calls(terms, wanted))
    return None


def _wanted_tools(terms: Terms) -> Plan[list[Tool]]:
    """The likeliest first."""
    tools = list(terms.tools.values())
    if terms.forced and len(tools) == 1:
        return tools
    if len(tools) > _MOST_WEIGHED:
        tools = _ranked(terms, (yield from _odds_among(terms, tools)))[:_MOST_WEIGHED]
    odds: dict[str, float] = {}
    for tool in tools:
        odds |= yield from _odds_among(terms, [tool])
    weights = ", ".join(f"{name} {share:.0%}" for name, share in odds.items())
    yield from Note("continued", f"the model weighed the tools: {weights}")
    best = max(odds.values())
    if best < _ENOUGH_ODDS and not terms.forced:
        return []
    return [tool for tool in _ranked(terms, odds) if odds[tool.name] >= best * _CLOSE_TO_THE_BEST]


def _ranked(terms: Terms, odds: Mapping[str, float]) -> list[Tool]:
    return [terms.tools[name] for name in sorted(odds, key=odds.__getitem__, reverse=True)]


def _odds_among(terms: Terms, tools: Sequence[Tool]) -> Plan[dict[str, float]]:
    """How likely the model is to name each of `tools`, when it may also name none."""
    entries = [{"name": tool.name, "description": tool.description} for tool in tools]
    menu = "\n".join(map(tojson, [*entries, _NO_TOOL]))
    system = Message("system", (f"You can call these tools:\n\n{menu}",))
    question = _aside(terms.conversation, (system, *_recent(terms.conversation)))
    prompt = yield from Render(replace(with_request(question, _WHICH_TOOL), prefill=_NAME_OPENING))
    written = yield from Poll("weigh a tool", prompt, _NAME_TOKENS, lambda piece: '"' in piece)
    return {tool.name: odds_of([f'{tool.name}"'], written) for tool in tools}


def _recent(conversation: Conversation) -> list[Message]:
    """Each question is read from its start, so it leaves out the older messages and the results."""
    spoken = [
        Message(message.role, message.parts)
        for message in conversation.messages
        if message.role in ("user", "assistant") and not message.calls
    ]
    return spoken[-_RECENT:]


def _is_greeting(terms: Terms) -> Plan[bool]:
    last = terms.conversation.messages[-1]
    if last.role != "user" or last.media or len(last.text) > _LONGEST_GREETING:
        return False
    labelled = [*_LABELLED.items(), (last.text, "")]
    sheet = "\n\n".join(f"Message: {text}\nKind:{label}" for text, label in labelled)
    messages = (Message("system", ("You label messages.",)), Message("user", (_LABEL_REQUEST,)))
    prompt = yield from Render(_aside(terms.conversation, messages, sheet))
    written = yield from Poll("label the message", prompt, 1)
    if odds_of([_GREETING], written) <= odds_of([_REQUEST], written):
        return False
    yield from Note("continued", "the model takes the message for a greeting, so it replies freely")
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


def _listed_calls(terms: Terms, wanted: Sequence[Tool]) -> Plan[Outcome | None]:
    shown = tuple(replace(tool, deferred=False) for tool in wanted)
    conversation = replace(terms.conversation, tools=shown)
    prompt = yield from Render(conversation)
    prompt = continued(prompt, enter_answer(terms.format, prompt.text) + _LIST_OPENING)
    tools, parallel = list(terms.tools.values()), conversation.parallel_calls
    relaxers = (Relaxer(), Relaxer(bare=True)) if terms.constrains else ()
    constraints = [relaxer.calls(tools, parallel=parallel) for relaxer in relaxers]
    listing = Listing(terms.schemas)
    written = yield from ask_value(Ask("lead", prompt, until=listing.feed), constraints)
    listing.finish(cut=written.cut)
    if listing.repeats:
        yield from Note("dropped", f"the list repeated a call exactly ({listing.repeats} times)")
    if not (listing.calls or written.cut):
        yield from Note("rejected", "the model wrote no list of calls, so it replies freely")
        return None
    ending = Ending.LIMIT if written.cut else Ending.ENOUGH
    return Outcome(terms.prompt, ending=ending, held=tuple(listing.calls))
