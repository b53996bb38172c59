"""Keeps a model that writes a call's arguments as a string of JSON from doing so again.

Such a string can be read, but its escapes cost tokens, and the next prompt spells the call in
another way than the server has cached it. llama-server's own route rules it out with a grammar.
Ours forbids nothing else, and only a model that has shown the habit gets it.
"""

import re
from weakref import WeakSet

from parsers import Call
from proxy.prompt.builder import PromptBuilder
from proxy.turn.job import Turn
from proxy.turn.outcome import Outcome
from proxy.turn.rewriting import opening, writes_json

_ANY_NAME = "qzname"
_QUOTE = re.compile(r'\s*"')
_QUOTING: WeakSet[PromptBuilder] = WeakSet()  # each stands for a model


def learn_from(turn: Turn, outcome: Outcome) -> None:
    calls = (*(passed.found for passed in outcome.passed), *outcome.held)
    starts = (call.arguments_at for call in calls if isinstance(call, Call) and call.arguments_at)
    if writes_json(turn.format) and any(_QUOTE.match(outcome.reply, at) for at in starts):
        _QUOTING.add(turn.profile.builder)


def grammar_for(turn: Turn) -> str | None:
    """In llama.cpp's notation: any text in which a call's header is followed by a brace."""
    if not (turn.profile.abilities.grammars and turn.tools and turn.profile.builder in _QUOTING):
        return None
    before, _, after = opening(turn, _ANY_NAME).partition(_ANY_NAME)
    if not (before and after):
        return None
    rules = ["root ::= s0"]
    for matched, char in enumerate(before + after):
        code = f"\\U{ord(char):08x}"
        otherwise = matched if matched == len(before) else 0  # the name is any text
        rules.append(f"s{matched} ::= ([{code}] s{matched + 1} | [^{code}] s{otherwise})?")
    rules.append(f's{len(before + after)} ::= [ \\n]? "{{" s0')
    return "\n".join(rules)
