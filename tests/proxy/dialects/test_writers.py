"""Logprobs, choices and timings, written from a turn's events and checked by the SDK's types."""

import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response

from parsers import Reasoning, Text
from proxy.backends.base import Logprob
from proxy.dialects.chat.dialect import CHAT
from proxy.events import ChoiceEnd, Done, ScoredText
from tests.proxy.dialects.exchange import STATELESS, USAGE, call, check_responses_events, play, read
from tests.samples import user

NEVER = Logprob("x", float("-inf"), b"x")
SCORED = [
    Reasoning("Hm."),
    ScoredText("T", (Logprob("T", -0.5, b"T", (NEVER,)),)),
    ScoredText("é", (Logprob("", -1, b"\xc3"), Logprob("é", -2, b"\xa9"))),
]
ENTRIES = [
    {
        "token": "T",
        "logprob": -0.5,
        "bytes": [84],
        "top_logprobs": [{"token": "x", "logprob": -9999, "bytes": [120]}],
    },
    {"token": "", "logprob": -1, "bytes": [0xC3], "top_logprobs": []},
    {"token": "é", "logprob": -2, "bytes": [0xA9], "top_logprobs": []},
]


def completion(events, stream, done=None, **fields):
    body = {"messages": [user("Hi.")], "stream": stream} | fields
    reply = play(CHAT, body, events, done)
    if not stream:
        return ChatCompletion.model_validate(reply)
    state = ChatCompletionStreamState()
    for chunk in reply:
        state.handle_chunk(ChatCompletionChunk.model_validate(chunk))
    return state.current_completion_snapshot


@pytest.mark.parametrize(
    ("fields", "alternatives"),
    [
        ({"logprobs": False}, None),
        ({"logprobs": True}, 0),
        ({"logprobs": True, "top_logprobs": 3}, 3),
        ({"logprobs": 1}, 1),
    ],
)
def test_how_chat_asks_for_logprobs(fields, alternatives):
    assert read(CHAT, messages=[user("Hi.")], **fields).logprobs == alternatives


def test_how_responses_asks_for_logprobs():
    asked = [{}, {"include": ["message.output_text.logprobs"]}, {"top_logprobs": 2}]
    assert [read(STATELESS, input="Hi.", **fields).logprobs for fields in asked] == [None, 0, 2]


def test_logprobs_in_chat(stream):
    (choice,) = completion(SCORED, stream, logprobs=True).choices
    assert choice.message.content == "Té"
    assert choice.logprobs.model_dump()["content"] == ENTRIES


def test_logprobs_in_responses():
    body = {"input": "Hi.", "top_logprobs": 1}
    response = Response.model_validate(play(STATELESS, body, SCORED))
    assert response.output[1].content[0].model_dump()["logprobs"] == ENTRIES
    events = play(STATELESS, body | {"stream": True}, SCORED)
    check_responses_events(events)
    deltas = [event for event in events if event["type"] == "response.output_text.delta"]
    assert [entry for delta in deltas for entry in delta["logprobs"]] == ENTRIES


def test_each_choice_has_its_own_text_calls_and_ending(stream):
    events = [
        *call("brew", {}, "call_a"),
        ChoiceEnd("tool_calls"),
        Text("Mi"),
        ChoiceEnd("length"),
        Text("Now."),
        *call("ring", {}, "call_b"),
    ]
    choices = completion(events, stream, Done("tool_calls", USAGE), n=3).choices
    assert [(each.index, each.message.content, each.finish_reason) for each in choices] == [
        (0, None, "tool_calls"),
        (1, "Mi", "length"),
        (2, "Now.", "tool_calls"),
    ]
    called = [[made.id for made in each.message.tool_calls or ()] for each in choices]
    assert called == [["call_a"], [], ["call_b"]]


@pytest.mark.parametrize("with_usage", [False, True])
def test_timings_stand_in_the_last_record(with_usage):
    body, done = {"messages": [user("Hi.")]}, Done("stop", USAGE, timings={"predicted_ms": 1.5})
    assert play(CHAT, body, [Text("Hi.")], done)["timings"] == done.timings
    body |= {"stream": True, "stream_options": {"include_usage": with_usage}}
    assert play(CHAT, body, [Text("Hi.")], done)[-1]["timings"] == done.timings
