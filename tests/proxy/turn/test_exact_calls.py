"""A good call reaches the client as the model wrote it."""

import pytest

from parsers import PRESETS
from tests.proxy.turn.playing import BARE, PLAIN, Cut, play, written
from tests.samples import MINT, called, hermes, result, tool, user

WEATHER = tool("get_weather", {"city": {"type": "string"}}, ["city"])
EVENT = tool("add_event", {"title": {"type": "string"}}, ["title"])
PRESS = tool("press", {"key": {"type": "string"}}, ["key"])
DOWN, ENTER = ("press", {"key": "down"}), ("press", {"key": "enter"})


def hermes_calls(*calls):
    return "\n".join(hermes(*call) for call in calls)


@pytest.mark.parametrize("fmt", PRESETS.values(), ids=PRESETS)
def test_a_good_call_costs_one_completion(fmt):
    played = play(written(fmt, ("brew", MINT)), format=fmt.name)
    assert (played.calls, played.text, played.reason) == ([("brew", MINT)], "", "tool_calls")


@pytest.mark.parametrize("number", ["12345678901234567.89", "1e999", "-0.0", "1.10"])
def test_coercing_one_argument_leaves_the_others_digit_for_digit(number):
    pay = tool("pay", {"n": {"type": "integer"}, "sum": {"type": "number"}})
    reply = f'<tool_call>{{"name": "pay", "arguments": {{"n": "3", "sum": {number}}}}}</tool_call>'
    assert play(reply, tools=[pay]).arguments == [f'{{"n": 3, "sum": {number}}}']


def test_mending_one_argument_leaves_the_others_digit_for_digit():
    pay = tool("pay", {"n": {"type": "integer"}, "sum": {"type": "number"}})
    reply = '<tool_call>{"name": "pay", "arguments": {"sum": 1e999, "n": "x"}}</tool_call>'
    assert play(reply, "3", tools=[pay]).arguments == ['{"sum": 1e999, "n": 3}']


@pytest.mark.parametrize(
    ("request_text", "cities"),
    [
        ("Weather in Paris, NYC, LA?", ["Paris", "New York", "Los Angeles"]),
        ("Wetter in Paris und München?", ["Paris", "Munich"]),
        ("Oslo and the capital of Peru", ["Oslo", "Lima"]),
        ("Will it rain? If not, add a picnic event to my calendar", ["Bath"]),
    ],
)
def test_a_generic_model_keeps_every_call_whatever_the_words(request_text, cities):
    calls = [("get_weather", {"city": city}) for city in cities]
    fields = {"messages": [user(request_text)], "tools": [WEATHER, EVENT], "template": PLAIN}
    assert play(hermes_calls(*calls), **fields).calls == calls

    def go_on(step):
        return written(PRESETS["generic"], *calls).removeprefix(step.opening)

    assert play(go_on, tool_choice="required", **fields).calls == calls


def test_a_generic_model_may_poll():
    status = ("job_status", {"id": 7})
    polls = [each for n in "abcdef" for each in (called((n, *status)), result(n, "running"))]
    fields = {"messages": [user("Wait for job 7."), *polls], "tools": [tool("job_status")]}
    script = [hermes(*status)] * 2  # it is told of the repeat, and insists
    assert play(*script, template=PLAIN, abilities=BARE, **fields).calls == [status]


def test_a_generic_model_that_writes_an_empty_list_is_asked_for_its_answer():
    played = play("<tool_call>[]</tool_call>", "Good morning.", template=PLAIN)
    assert (played.text, played.reason) == ("Good morning.", "stop")
    assert "The ring tool" not in played.prompt(1)


def test_a_call_to_a_tool_that_was_not_offered_goes_to_the_client():
    played = play(hermes("boil"))
    assert (played.calls, played.notes) == ([("boil", {})], ["unknown_tool"])


@pytest.mark.parametrize("calls", [[DOWN] * 8 + [ENTER], [DOWN] * 8, [DOWN, ENTER] * 7])
def test_repeats_are_released_when_the_model_moves_on(calls):
    played = play(hermes_calls(*calls), tools=[PRESS])
    assert (played.calls, played.reason) == (calls, "tool_calls")


@pytest.mark.parametrize("reply", [Cut(hermes_calls(*[DOWN] * 8)), hermes_calls(*[DOWN] * 99)])
def test_repeats_that_never_end_are_cut_at_the_limit(reply):
    played = play(reply, tools=[PRESS])
    assert (played.calls, played.reason) == ([DOWN] * 5, "length")


def test_a_call_that_the_limit_cut_is_not_sent():
    played = play(Cut(hermes("ring") + hermes("brew", MINT)[:-18]))
    assert (played.calls, played.text, played.reason) == ([("ring", {})], "", "length")
