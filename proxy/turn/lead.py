"""Leading, for small models with no tool training, which hardly ever begin a call by themselves.

The model is first asked which tool the conversation needs, from a list that has one more entry for
"none". If it gives the tools enough weight, it writes its calls as a JSON list under the server's
constraint, where it may use any of them. Otherwise it replies freely. After the results it is asked
to sum them up, with the tools still on offer, since it cannot tell whether a task needs more. Every
choice is the model's: nothing here looks at the words of a request.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Literal

from parsers.phases import enter_answer
from parsers.values import tojson
from proxy.conversation import Conversation, Message
from proxy.profile import Profile
from proxy.prompt.builder import Prompt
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
# Such a model spreads much of its weight over names that it makes up, so a fifth is a clear wish.
_ENOUGH_ODDS = 0.2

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
_LIST_REQUEST = "Write the tool calls for this request as a JSON list."
_LIST_OPENING = "```json\n"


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
    if terms.forced or (yield from _wants_a_tool(terms)):
        return (yield from _listed_calls(terms))
    return None


def _wants_a_tool(terms: Terms) -> Plan[bool]:
    odds = yield from _odds_of_a_tool(terms)
    yield from Note("continued", f"the model gave the tools {odds:.0%} of its weight")
    if odds < _ENOUGH_ODDS:
        return False
    return not (yield from _is_greeting(terms))


def _odds_of_a_tool(terms: Terms) -> Plan[float]:
    entries = [
        {"name": tool.name, "description": tool.description} for tool in terms.tools.values()
    ]
    menu = "\n".join(map(tojson, [*entries, _NO_TOOL]))
    asked = with_request(terms.conversation, _WHICH_TOOL)
    system = Message("system", (f"You can call these tools:\n\n{menu}",))
    prompt = yield from Render(_aside(asked, (system, *asked.messages), _NAME_OPENING))
    written = yield from Poll("choose a tool", prompt, _NAME_TOKENS, lambda piece: '"' in piece)
    return odds_of([f'{name}"' for name in terms.tools], written)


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


def _aside(conversation: Conversation, messages: Sequence[Message], opening: str) -> Conversation:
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


def _listed_calls(terms: Terms) -> Plan[Outcome | None]:
    conversation = terms.conversation
    prompt = yield from _prompt_for(terms, with_request(conversation, _LIST_REQUEST), _LIST_OPENING)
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


def _prompt_for(terms: Terms, conversation: Conversation, opening: str) -> Plan[Prompt]:
    prompt = yield from Render(conversation)
    return continued(prompt, enter_answer(terms.format, prompt.text) + opening)
