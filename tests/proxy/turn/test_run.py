"""What the driver asks of the server, and what it counts."""

import json

import pytest

from proxy.prompt.builder import Prompt
from proxy.turn.outcome import Outcome
from tests.cases.stage import Stage
from tests.fake_server import Reply
from tests.proxy.turn.playing import play
from tests.samples import MINT, OPEN_THINKING_TEMPLATE, TEMPLATE, TOOLS, hermes, user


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


def test_a_continuation_has_the_rest_of_the_limit_and_the_prompt_counts_once(proxy):
    alone = proxy("</think>Tea.", server={"template": OPEN_THINKING_TEMPLATE}).chat()
    client = proxy(Reply(tokens=["Hm"] * 9), "Tea.", server={"template": OPEN_THINKING_TEMPLATE})
    answer = client.chat(max_tokens=50)
    assert [seen.cap for seen in client.backend.seen] == [50, 41]
    assert answer.usage["prompt_tokens"] == alone.usage["prompt_tokens"]


def test_a_context_that_the_reply_itself_fills_ends_it_with_length(proxy):
    full = Reply("the request exceeds the available context size", status=400)
    answer = proxy("Hmm.", full, server={"template": OPEN_THINKING_TEMPLATE}).chat()
    assert (answer.reasoning, answer.finish) == ("Hmm.", "length")


def test_a_repaired_call_with_prose_after_it_is_not_replayed_without_the_prose():
    played = play(hermes("brew", MINT | {"cups": "2"}) + "Soon.")
    assert (played.text, played.ended.said) == ("Soon.", None)
