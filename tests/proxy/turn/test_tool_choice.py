"""`tool_choice` and `parallel_tool_calls`."""

import pytest

from parsers import PRESETS, Invocation, write_calls
from parsers.writer import write_opening
from tests.proxy.turn.answers import BREWED, RUNG, added, named
from tests.proxy.turn.playing import Cut, play
from tests.samples import (
    MINT,
    OPEN_THINKING_TEMPLATE,
    THINKING_TEMPLATE,
    hermes,
)
from tests.serving import Answer


@pytest.mark.parametrize("fmt", PRESETS.values(), ids=PRESETS)
def test_a_forced_call_is_opened_in_the_models_own_format(proxy, fmt):
    def go_on(seen):
        call_id = seen.prompt.partition("[CALL_ID]")[2][:9] or "abc123XYZ"
        whole = write_calls(fmt, [Invocation("brew", MINT, call_id)])
        written = seen.prompt.rpartition("assistant\n")[2]
        return whole.removeprefix(written) if written else "Good morning."

    client = proxy(go_on, kind="openai", format=fmt.name)
    assert client.chat(tool_choice=named("brew")) == BREWED
    assert client.chat(tool_choice="required") == BREWED
    assert len(client.backend.seen) == (4 if fmt.reasoning else 2)
    assert added(client)[-1] == write_opening(fmt, None).rstrip(" ")


@pytest.mark.parametrize(("kind", "choice"), [("llamacpp", ['"ring"']), ("openai", [])])
def test_a_forced_call_names_an_allowed_tool(proxy, kind, choice):
    client = proxy('rings", "arguments": {}}</tool_call>', *choice, "{}}</tool_call>", kind=kind)
    allowed = {"mode": "required", "tools": [named("ring"), named("note")]}
    assert client.chat(tool_choice={"type": "allowed_tools", "allowed_tools": allowed}) == RUNG
    assert "The brew tool" not in client.backend.seen[0].prompt


def test_a_forced_call_that_never_comes_is_an_error(proxy):
    assert proxy("no thanks").send_chat(tool_choice=named("brew")).status_code == 502


def test_a_forced_call_with_no_marker_may_be_followed_by_text(proxy, stream):
    client = proxy(" {}}\n\nDone.", format="llama3")
    assert client.chat(tool_choice=named("ring"), stream=stream).calls == RUNG.calls
    assert len(client.backend.seen) == 1


@pytest.mark.parametrize(
    ("template", "opener"), [(THINKING_TEMPLATE, "<think>"), (OPEN_THINKING_TEMPLATE, "")]
)
def test_a_thinking_model_reasons_before_it_is_forced(proxy, stream, template, opener):
    script = (f"{opener}Polite.</think>\n\nGood morning to you too.", " {}}\n</tool_call>")
    client = proxy(*script, server={"template": template})
    answer = client.chat(tool_choice=named("ring"), stream=stream)
    assert answer == Answer("", RUNG.calls, "tool_calls", "Polite.")
    assert added(client)[1].endswith(
        'Polite.</think>\n\n<tool_call>\n{"name": "ring", "arguments":'
    )


def test_a_thinking_model_that_calls_by_itself_costs_one_request(proxy):
    client = proxy(f"<think>So.</think>{hermes('ring')}", server={"template": THINKING_TEMPLATE})
    assert client.chat(tool_choice="required").calls == RUNG.calls
    assert len(client.backend.seen) == 1


def test_none_gives_an_answer_with_no_markup(proxy, stream):
    client = proxy(f"Hm.{hermes('ring')}", hermes("ring"), "Good morning.")
    assert client.chat(tool_choice="none", stream=stream) == Answer("Hm.", finish="stop")
    assert client.chat(tool_choice="none", stream=stream) == Answer("Good morning.", finish="stop")
    assert "The ring tool" not in client.backend.seen[0].prompt


def test_at_most_one_call(proxy, stream):
    client = proxy(hermes("ring") + hermes("brew", MINT))
    assert client.chat(parallel_tool_calls=False, stream=stream) == RUNG


def test_a_message_to_a_built_in_tool_is_no_empty_reply(proxy):
    client = proxy("<|channel|>analysis to=browser.open<|message|>{}", "No.", format="gpt-oss")
    assert client.chat().text == "No."


def test_none_holds_for_a_request_with_no_tools(proxy, stream):
    client = proxy(f"Hm.{hermes('ring')}")
    assert client.chat(tools=[], tool_choice="none", stream=stream) == Answer("Hm.", finish="stop")


def test_no_call_is_forced_after_the_limit():
    played = play(Cut("Hmm."), template=OPEN_THINKING_TEMPLATE, tool_choice="required")
    assert (played.reason, played.notes) == ("length", [])


def test_a_reply_whose_call_was_ruled_out_is_not_replayed():
    played = play(f"Hm.{hermes('ring')}", tool_choice="none")
    assert (played.text, played.ended.said) == ("Hm.", None)


def test_the_client_does_not_get_the_reasoning_of_a_second_try():
    script = (f"A.</think>{hermes('ring')}", "B.</think>Hello.")
    played = play(*script, template=OPEN_THINKING_TEMPLATE, tool_choice="none")
    assert (played.reasoning, played.text) == ("A.", "Hello.")


def test_allowed_tools_rule_out_the_others_under_auto():
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [named("ring")]}}
    assert play(hermes("brew", MINT) + hermes("ring"), tool_choice=allowed).calls == RUNG.calls
