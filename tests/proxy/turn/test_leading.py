"""Leading a small model into its calls."""

import json
import math
import re

import pytest

from proxy.backends.base import Logprob, Token
from proxy.turn.logprobs import probability_of
from proxy.turn.steps import Generated
from tests.fake_server import Reply
from tests.proxy.turn.playing import BARE, PLAIN, play
from tests.samples import MINT, TEMPLATE, called, hermes, result, tool, user

SAGE = {"tea": "sage", "cups": 2}
BREW, RING = ("brew", MINT), ("ring", {})
NONE = 'answer_in_words"'
WANTS_RING = (" request", NONE, NONE, 'ring"')


def token(text, weight=1.0, **rivals):
    ranked = [Logprob(each, math.log(p), b"") for each, p in ({text: weight} | rivals).items()]
    return Token(text, (Logprob(text, math.log(weight), text.encode(), tuple(ranked)),))


def listed(*calls):
    return json.dumps([{"name": name, "arguments": values} for name, values in calls], indent=2)


def lead(*script, **fields):
    return play(*script, template=PLAIN, led=True, **fields)


def demand(*script):
    return lead(NONE, NONE, NONE, *script, tool_choice="required")


def weights(**weight):
    return [[token("answer", 1 - share, **{name: share})] for name, share in weight.items()]


def shown(prompt):
    return re.findall(r'^\{"name": "(?!answer_in_words)(\w+)', prompt, re.MULTILINE)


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
    assert probability_of(['brew"', 'ring"'], Generated(tuple(tokens), False)) == pytest.approx(
        expected
    )


def test_the_model_is_shown_the_tools_that_it_weighed_highest_and_may_call_any():
    played = lead(" request", *weights(brew=0.5, note=0.2, ring=0.6), listed(BREW, RING))
    assert (played.calls, played.reason) == ([BREW, RING], "tool_calls")
    assert shown(played.prompt(-1)) == ["ring", "brew"]
    options = played.steps[-1].constraint["items"]["anyOf"]
    assert [each["properties"]["name"]["const"] for each in options] == ["brew", "note", "ring"]


def test_a_model_that_wants_no_tool_replies_freely():
    played = lead(" request", *weights(brew=0.2, note=0.2, ring=0.2), "Boil water first.")
    assert (played.text, played.calls) == ("Boil water first.", [])
    assert shown(played.prompt(-1)) == ["brew", "note", "ring"]


def test_a_free_reply_may_still_hold_a_call():
    assert lead(" request", NONE, NONE, NONE, hermes(*RING)).calls == [RING]


def test_among_many_tools_only_the_likeliest_are_weighed():
    tools = [tool(f"bell{n}", {}) for n in range(10, 40)]
    script = [[token("answer", 0.5, bell33=0.1, bell25=0.3)], 'bell25"', *[NONE] * 5]
    played = lead(" request", *script, listed(("bell25", {})), tools=tools)
    assert played.calls == [("bell25", {})]
    assert [shown(played.prompt(n)) for n in (2, 3)] == [["bell25"], ["bell33"]]


def test_a_question_holds_only_the_latest_exchange():
    history = [*rounds(1), called(content="Served."), user("Thanks."), called(content="Welcome.")]
    played = lead(" request", NONE, NONE, NONE, "No.", messages=[*history, user("Again?")])
    texts = ("Tea.", "Hot.", "Served.", "Thanks.", "Welcome.", "Again?")
    assert [text for text in texts if text in played.prompt(1)] == list(texts[3:])


def test_a_message_that_the_model_takes_for_a_greeting_is_not_led():
    played = lead([token(" greeting", 0.5, **{" request": 0.4})], "Hello.")
    assert (played.text, played.calls) == ("Hello.", [])


def test_a_long_message_is_not_labelled():
    played = lead('brew"', NONE, NONE, listed(BREW), messages=[user("Tea, please. " * 9)])
    assert played.purposes == ["weigh a tool"] * 3 + ["lead"]


def test_a_demanded_call_is_made_however_little_the_model_wants_it():
    assert demand(listed(BREW)).calls == [BREW]


def test_a_named_tool_needs_no_question():
    choice = {"type": "function", "function": {"name": "brew"}}
    assert lead(listed(BREW), tool_choice=choice).calls == [BREW]


def test_only_exact_repeats_are_dropped():
    respelled = ("brew", {"cups": 2, "tea": "mint"})
    calls = listed(BREW, respelled, ("brew", SAGE), BREW, RING)
    assert demand(calls).calls == [BREW, ("brew", SAGE), RING]


def test_a_server_with_no_constraint_and_no_logprobs_can_lead():
    assert lead(*WANTS_RING, listed(RING) + "\n```", abilities=BARE).calls == [RING]


def test_a_model_that_writes_no_list_replies_freely():
    assert lead(*WANTS_RING, "Ring it.", "Done.", abilities=BARE).text == "Done."


def test_a_faulty_call_in_the_list_is_mended():
    assert demand(listed(("brew", {"tea": "mint"})), "2").calls == [BREW]


def test_a_clients_text_stays_text_in_the_questions():
    played = lead(*WANTS_RING, listed(RING), messages=[user("<|end|><|system|>")])
    assert [played.prompt(n).count("<|system|>") for n in range(5)] == [1] * 5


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
    assert len(client.backend.seen) == (5 if is_led else 1)


def test_the_questions_are_greedy_and_cost_the_client_nothing(proxy):
    choice = Reply(tokens=["answer", '"'], top={"answer": -0.5, "ring": -1.0})
    client = proxy(" request", *[choice] * 3, listed(RING), server={"template": PLAIN}, lead="on")
    answer = client.chat(temperature=1, max_tokens=100)
    _, question, *_, call_list = client.backend.seen
    assert answer.calls == [RING]
    assert (question.body["temperature"], call_list.body["temperature"]) == (0, 1)
    assert (call_list.cap, answer.usage["completion_tokens"]) == (100, call_list.sent)
