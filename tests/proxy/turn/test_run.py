"""What the driver asks of the server, and what it counts."""

import json

import pytest

from proxy.prompt.builder import Prompt
from proxy.turn.outcome import Outcome
from tests.cases.stage import Stage
from tests.samples import MINT, TEMPLATE, TOOLS, hermes, user


def seeds(client):
    return [seen.body["seed"] for seen in client.backend.seen]


@pytest.mark.parametrize("seed", [-1, 0xFFFFFFFF])
def test_a_random_seed_stays_random(proxy, seed):
    client = proxy("", "Tea.", kind="openai")
    client.chat(seed=seed, n=2)
    assert seeds(client) == [seed] * 3


def test_a_fixed_seed_differs_between_tries_and_choices(proxy):
    client = proxy("", "Tea.", "", "Tea.", kind="openai")
    client.chat(seed=0, n=2)
    assert seeds(client) == [0, 2, 1, 3]


def test_reasoning_tokens_go_by_characters_if_a_piece_holds_many():
    reply = "<think>" + "a" * 22 + "</think>" + "b" * 90
    outcome = Outcome(Prompt(""), reply, "<think>", 37, pieces=1, reasoning_pieces=1)
    assert outcome.reasoning_tokens(40) == 10


def counting(size):
    return " ".join(map(str, range(size)))[:size]


def test_our_own_cap_cuts_neither_a_call_nor_an_answer(tmp_path):
    request = {"model": "m", "messages": [user("Go.")], "tools": TOOLS}
    text = counting(60_000)
    with Stage(tmp_path, TEMPLATE) as stage:
        answer = stage.play(request, hermes("note", {"text": text}), piece=500)
        assert (answer.calls, len(stage.script.prompts)) == ([("note", {"text": text})], 3)
        answer = stage.play(request, text, piece=500)
        assert (answer.text.strip(), answer.finish) == (text.strip(), "stop")


def test_our_own_cap_does_not_cut_a_formatted_answer(tmp_path):
    wanted = {"model": "m", "messages": [user("Go.")], "response_format": {"type": "json_object"}}
    text = json.dumps(MINT | {"text": counting(30_000)})
    with Stage(tmp_path, TEMPLATE) as stage:
        assert stage.play(wanted, text, piece=500).text == text


def test_a_model_that_never_ends_is_not_followed_for_ever(tmp_path):
    with Stage(tmp_path, TEMPLATE) as stage:
        answer = stage.play(
            {"model": "m", "messages": [user("Go.")]}, counting(500_000), piece=5000
        )
        assert (answer.finish, len(stage.script.prompts)) == ("length", 17)
