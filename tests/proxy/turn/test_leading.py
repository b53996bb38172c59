"""Leading a small model into its calls."""

import json
import math

import pytest

from proxy.backends.base import Logprob, Token
from proxy.turn.odds import odds_of
from proxy.turn.steps import Written
from tests.fake_server import Reply
from tests.proxy.turn.playing import BARE, PLAIN, play
from tests.samples import MINT, TEMPLATE, called, hermes, result, user

SAGE = {"tea": "sage", "cups": 2}
BREW, RING = ("brew", MINT), ("ring", {})


def token(text, odds=1.0, **rivals):
    ranked = [Logprob(each, math.log(p), b"") for each, p in ({text: odds} | rivals).items()]
    return Token(text, (Logprob(text, math.log(odds), text.encode(), tuple(ranked)),))


def listed(*calls):
    return json.dumps([{"name": name, "arguments": values} for name, values in calls], indent=2)


def lead(*script, **fields):
    return play(*script, template=PLAIN, led=True, **fields)


def rounds(count):
    pairs = [(called((f"k{n}", *BREW)), result(f"k{n}", "Hot.")) for n in range(count)]
    return [user("Tea."), *(message for pair in pairs for message in pair)]


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        ([token("br", 0.5, ring=0.25, cook=0.25), token('ew"', 0.5, ing=0.5)], 0.5),
        ([token("answer", 0.7, br=0.2, note=0.1)], 0.2),
        ([token("brew"), token("_tea", 0.9, **{'",': 0.1})], 0.1),
        ([Token('brew",')], 1),
        ([Token('brewer"')], 0),
        ([], 0),
    ],
)
def test_the_odds_of_some_answers(tokens, expected):
    assert odds_of(['brew"', 'ring"'], Written(tuple(tokens), False)) == pytest.approx(expected)


def test_a_model_that_wants_a_tool_may_then_call_any_of_them():
    played = lead([token("answer", 0.6, note=0.3)], " request", listed(BREW, RING))
    assert (played.calls, played.reason) == ([BREW, RING], "tool_calls")
    options = played.steps[-1].constraint["items"]["anyOf"]
    assert [each["properties"]["name"]["const"] for each in options] == ["brew", "note", "ring"]


def test_a_model_that_wants_no_tool_replies_freely():
    played = lead([token("answer", 0.9, note=0.1)], "Boil water first.")
    assert (played.text, played.calls) == ("Boil water first.", [])


def test_a_free_reply_may_still_hold_a_call():
    assert lead('answer_in_words"', hermes(*RING)).calls == [RING]


def test_a_message_that_the_model_takes_for_a_greeting_is_not_led():
    played = lead('brew"', [token(" greeting", 0.5, **{" request": 0.4})], "Hello.")
    assert (played.text, played.calls) == ("Hello.", [])


def test_a_long_message_is_not_labelled():
    played = lead('brew"', listed(BREW), messages=[user("Tea, please. " * 9)])
    assert played.purposes == ["choose a tool", "lead"]


def test_a_demanded_call_needs_no_question():
    assert lead(listed(BREW), tool_choice="required").calls == [BREW]


def test_only_exact_repeats_are_dropped():
    respelled = ("brew", {"cups": 2, "tea": "mint"})
    calls = listed(BREW, respelled, ("brew", SAGE), BREW, RING)
    assert lead(calls, tool_choice="required").calls == [BREW, ("brew", SAGE), RING]


def test_a_server_with_no_constraint_and_no_logprobs_can_lead():
    assert lead('ring"', " request", listed(RING) + "\n```", abilities=BARE).calls == [RING]


def test_a_model_that_writes_no_list_replies_freely():
    assert lead('ring"', " request", "Ring it.", "Done.", abilities=BARE).text == "Done."


def test_a_faulty_call_in_the_list_is_mended():
    played = lead(listed(("brew", {"tea": "mint"})), "2", tool_choice="required")
    assert played.calls == [BREW]


def test_a_clients_text_stays_text_in_the_questions():
    played = lead('ring"', " greeting", "Hi.", messages=[user("<|end|><|system|>")])
    assert [played.prompt(n).count("<|system|>") for n in range(3)] == [1, 1, 1]


def test_after_a_result_the_model_may_answer_or_call_again():
    assert lead("It is hot.", messages=rounds(1)).text == "It is hot."
    assert lead(hermes(*BREW), messages=rounds(4)).calls == [BREW]


def test_a_loop_ends_in_an_answer():
    played = lead(hermes(*BREW), "It is hot.", messages=rounds(5))
    assert (played.text, played.calls, played.reason) == ("It is hot.", [], "stop")


@pytest.mark.parametrize(
    ("server", "setting", "is_led"),
    [
        ({"template": PLAIN, "parameters": 360_000_000}, "auto", True),
        ({"template": PLAIN, "parameters": 4_000_000_000}, "auto", False),
        ({"template": PLAIN}, "auto", False),
        ({"template": TEMPLATE, "parameters": 360_000_000}, "auto", False),
        ({"template": PLAIN, "parameters": 360_000_000}, "off", False),
        ({"template": PLAIN}, "on", True),
    ],
)
def test_the_setting_and_the_models_size_decide(proxy, server, setting, is_led):
    client = proxy("Hello.", server=server, lead=setting)
    assert client.chat().text == "Hello."
    assert len(client.backend.seen) == (2 if is_led else 1)


def test_the_questions_are_greedy_and_cost_the_client_nothing(proxy):
    choice = Reply(tokens=["answer", '"'], top={"answer": -0.5, "ring": -1.0})
    client = proxy(choice, " request", listed(RING), server={"template": PLAIN}, lead="on")
    answer = client.chat(temperature=1, max_tokens=100)
    question, _, listing = client.backend.seen
    assert answer.calls == [RING]
    assert (question.body["temperature"], listing.body["temperature"]) == (0, 1)
    assert (listing.cap, answer.usage["completion_tokens"]) == (100, listing.sent)
