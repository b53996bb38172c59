"""Prompts for typed conversations, on a server with given abilities."""

import json
from functools import cache
from itertools import product

import pytest

from parsers.detect import Evidence
from proxy.conversation import Conversation, Message, Tool, ToolCall
from proxy.models.info import Abilities, ModelInfo
from proxy.prompt.builder import PromptBuilder
from proxy.prompt.template import ChatTemplate
from tests.profiles import BOS, EOS
from tests.samples import BREW, SHARED_TEMPLATES, needs_shared

BLIND = Abilities()
TOOLS = (Tool(BREW),)
on_every_template = [
    needs_shared,
    pytest.mark.parametrize(
        "template",
        [path.read_text() for path in SHARED_TEMPLATES],
        ids=[path.stem for path in SHARED_TEMPLATES],
    ),
]


@cache
def builder_of(source, abilities=BLIND, given=None):
    template = ChatTemplate(source, ModelInfo("a test", bos=BOS, eos=EOS), 60)
    return PromptBuilder(template, Evidence(given), {BOS, EOS}, abilities)


def build(source, messages, abilities=BLIND, tools=TOOLS, **fields):
    """The prompt, which has to come from the first attempt."""
    conversation = Conversation(tuple(messages), tools=tuple(tools), **fields)
    prompt = builder_of(source, abilities).build(conversation)
    assert not any("refused" in note for note in prompt.adaptations)
    return prompt


def asked(*parts):
    return Message("user", parts)


def said(*parts):
    return Message("assistant", parts)


def calling(*ids, name="brew", text=""):
    calls = tuple(ToolCall(call_id, name, json.dumps({"tea": "mint"})) for call_id in ids)
    return Message("assistant", (text,) if text else (), calls=calls)


def answered(call_id, *parts):
    return Message("tool", parts, call_id=call_id)


def histories(length):
    """A question, and then each order of the things that can follow it."""

    def steps(key):
        return [
            [asked("More.")],
            [said("Yes.")],
            [Message("system", ("Hurry.",))],
            [calling(key)],
            [calling(key), answered(key, "Hot.")],
            [calling(key, text="Wait."), answered(key, "Hot.")],
        ]

    for chosen in product(*(steps(f"abc123XY{index}") for index in range(length))):
        yield [asked("Tea?"), *(message for step in chosen for message in step)]
