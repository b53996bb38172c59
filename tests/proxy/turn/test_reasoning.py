"""Reasoning that has to be closed for the model."""

import pytest

from parsers import PRESETS
from proxy.backends.base import Token
from tests.fake_server import KINDS, Reply, count
from tests.proxy.turn.playing import Cut, play, written
from tests.samples import MINT, OPEN_THINKING_TEMPLATE, THINKING_TEMPLATE, hermes, user

THOUGHT = "Hmm." * 100  # each is one token
OPENINGS = pytest.mark.parametrize(
    ("template", "opener"),
    [(THINKING_TEMPLATE, "<think>"), (OPEN_THINKING_TEMPLATE, "")],
    ids=["model opens", "template opens"],
)


@OPENINGS
@pytest.mark.parametrize("closer", ["", "\n"])
def test_a_reply_that_ends_inside_its_reasoning_goes_on(template, opener, closer):
    played = play(f"{opener}I will brew.{closer}", hermes("brew", MINT), template=template)
    assert (played.reasoning.strip(), played.calls) == ("I will brew.", [("brew", MINT)])
    assert played.prompt(1).rstrip().endswith("</think>")


@OPENINGS
def test_a_model_that_then_writes_nothing_ends_its_turn(template, opener):
    played = play(f"{opener}Well.", "", template=template)
    assert (played.reasoning, played.text, played.reason) == ("Well.", "", "stop")


@OPENINGS
def test_reasoning_is_closed_at_its_budget(template, opener):
    played = play(opener + THOUGHT, "\n\nTea.", template=template, thinking_token_budget=10)
    assert played.text == "Tea."
    assert 7 <= played.reasoning.count("Hmm") <= 10
    assert played.prompt(1).rstrip().removesuffix("</think>").rstrip().endswith(played.reasoning)


@pytest.mark.parametrize(
    ("opener", "closer"), [("<think>\n", "\n</think>\n\n"), ("<think>", "</think>")]
)
def test_the_closer_is_laid_out_as_the_model_laid_out_the_opener(opener, closer):
    played = play(opener + THOUGHT, "Tea.", template=THINKING_TEMPLATE, thinking_token_budget=10)
    assert played.prompt(1).endswith(opener + played.reasoning + closer)


@OPENINGS
def test_a_budget_does_not_cut_the_answer(template, opener):
    played = play(f"{opener}So.</think>{THOUGHT}", template=template, thinking_token_budget=10)
    assert (played.reasoning, played.text) == ("So.", THOUGHT)


@OPENINGS
def test_a_budget_of_nothing_skips_the_reasoning(template, opener):
    played = play("Tea.", template=template, thinking_token_budget=0)
    assert played.text == "Tea."
    assert played.prompt(0).rstrip().endswith("</think>")


@OPENINGS
def test_a_forced_call_keeps_room_for_itself(template, opener):
    script = (opener + THOUGHT, 'ring", "arguments": {}}</tool_call>')
    played = play(*script, template=template, tool_choice="required", max_tokens=60)
    assert played.calls == [("ring", {})]
    assert played.reasoning.count("Hmm") <= 20


@OPENINGS
def test_a_response_format_keeps_room_for_itself(template, opener):
    fields = {"tools": [], "response_format": {"type": "json_object"}, "max_tokens": 60}
    played = play(opener + THOUGHT, '{"a": 1}', template=template, **fields)
    assert played.text == '{"a": 1}'
    assert played.reasoning.count("Hmm") <= 20


@pytest.mark.parametrize("name", [name for name, fmt in PRESETS.items() if fmt.reasoning])
def test_the_budget_holds_in_every_format_with_reasoning(name):
    fmt = PRESETS[name]
    script = (fmt.reasoning.open + THOUGHT, written(fmt, ("brew", MINT)))
    played = play(*script, format=name, thinking_token_budget=20)
    assert (played.text, played.calls) == ("", [("brew", MINT)])
    assert 0 < played.reasoning.count("Hmm") <= 20


@pytest.mark.parametrize(("limit", "thoughts"), [(100, 50), (1000, 744), (4000, 3600)])
def test_reasoning_leaves_a_reserve_for_the_answer(limit, thoughts):
    played = play(
        "Hmm." * limit,
        "Tea.",
        template=OPEN_THINKING_TEMPLATE,
        max_tokens=limit,
        settings={"loop_guard": False},
    )
    assert (played.reasoning.count("Hmm"), played.text) == (thoughts, "Tea.")
    assert played.notes == ["long_reasoning_closed"]


def test_a_tiny_limit_has_no_reserve():
    played = play(Cut("Hmm." * 20), template=OPEN_THINKING_TEMPLATE, max_tokens=20)
    assert (played.reasoning, played.reason) == ("Hmm." * 20, "length")


def test_a_model_that_reasons_again_is_put_into_its_answer():
    thought = PRESETS["gpt-oss"].reasoning.open + THOUGHT
    played = play(thought, thought, "Tea.", format="gpt-oss", thinking_token_budget=20)
    assert played.text == "Tea."
    assert played.prompt(2).endswith(PRESETS["gpt-oss"].content.open)


def test_the_reserve_holds_on_a_server_that_sends_several_tokens_at_once():
    tokens = [Token("So then, ")] * 330
    played = play(tokens, "Tea.", template=OPEN_THINKING_TEMPLATE, max_tokens=1000)
    assert played.text == "Tea."
    assert 2200 < len(played.reasoning) < 2300


def test_a_budget_of_nothing_adds_nothing_to_a_prefill():
    messages = [user("Go."), {"role": "assistant", "content": "Tea"}]
    fields = {"messages": messages, "continue_final_message": True, "thinking_token_budget": 0}
    assert play(" it is.", template=THINKING_TEMPLATE, **fields).prompt(0).endswith("Tea")


def test_reasoning_after_a_call_is_not_closed_at_the_cost_of_the_call():
    fmt = PRESETS["gpt-oss"]
    call = written(fmt, ("brew", MINT)).removesuffix("<|call|>") + "<|end|><|start|>assistant"
    played = play(call + fmt.reasoning.open + THOUGHT, format="gpt-oss", thinking_token_budget=60)
    assert (played.calls, played.reason) == ([("brew", MINT)], "tool_calls")


CONTEXT = 1000


def within_context(*texts):
    """Completions that end where the context is full."""

    def reply(text, seen):
        room = (CONTEXT - count(seen.prompt)) * 4
        return Reply(text[:room], finish="length" if len(text) > room else "stop")

    return [lambda seen, text=text: reply(text, seen) for text in texts]


def thinker(proxy, *script, kind="llamacpp"):
    server = {"template": OPEN_THINKING_TEMPLATE, "context": CONTEXT}
    return proxy(*script, kind=kind, server=server, loop_guard=False, warm_cache=False)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "openai"])
def test_reasoning_that_fills_the_context_leaves_room_for_a_call(proxy, kind):
    script = within_context("Hmm." * CONTEXT, hermes("brew", MINT))
    client = thinker(proxy, *script * 2, kind=kind)
    for fields in ({}, {"max_tokens": 32000, "stream": True}):
        answer = client.chat(**fields)
        assert (answer.calls, answer.finish) == ([("brew", MINT)], "tool_calls")
        assert 200 < CONTEXT - count(client.backend.seen[-1].prompt) < 300


def test_a_server_that_tells_the_prompts_size_at_once_is_stopped_in_time(proxy):
    client = thinker(proxy, *within_context("Hmm." * CONTEXT, "Tea."))
    assert client.chat().reasoning in client.backend.seen[-1].prompt


@pytest.mark.parametrize("kind", ["llamacpp", "ollama"])
@pytest.mark.parametrize(
    ("reply", "finish"),
    [
        (Reply("Hmm." * 400 + "</think>Tea."), "stop"),
        (Reply("Hmm." * 400, finish="length"), "length"),
        (*within_context("So.</think>" + "Tea." * CONTEXT), "length"),
    ],
    ids=["it fits", "the server's own limit", "the answer fills it"],
)
def test_what_only_looks_like_reasoning_that_fills_the_context(proxy, kind, reply, finish):
    client = thinker(proxy, reply, kind=kind)
    assert (client.chat().finish, len(client.backend.seen)) == (finish, 1)


def test_closed_reasoning_does_not_count_as_prompt(proxy):
    client = thinker(proxy, THOUGHT * 4, "Tea.", kind="ollama")
    counted = client.chat(thinking_token_budget=300).usage["prompt_tokens"]
    assert counted == pytest.approx(count(client.backend.seen[0].prompt), abs=3)
