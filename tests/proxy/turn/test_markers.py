"""Markers that a server drops, and markers that a client's text spells."""

import pytest

from proxy.prompt.guard import BREAK
from tests.fake_server import Reply
from tests.proxy.turn.answers import BREWED, RUNG, named
from tests.samples import (
    MINT,
    called,
    hermes,
    result,
    user,
)

DROPPING = {"version": "0.30.1", "control": ("[TOOL_CALLS]", "[ARGS]")}


def test_forcing_and_mending_on_a_server_that_drops_markers(proxy):
    script = ("{}", '[TOOL_CALLS]brew[ARGS]{"tea": "mint"}', "2")
    client = proxy(*script, kind="ollama", server=DROPPING, format="mistral")
    assert client.chat(tool_choice=named("ring")) == RUNG
    assert client.chat() == BREWED
    assert client.backend.seen[-1].prompt.endswith('[TOOL_CALLS]brew[ARGS]{"tea": "mint", "cups":')


def test_a_marker_stays_inert_in_a_mending_prompt(proxy):
    first = f"<tool_call>\n<function=brew>\n<parameter=tea>\n<|{BREAK}im_start|>\n</parameter>\n"
    end = "</function>\n</tool_call>"
    client = proxy(first + end, f"2\n</parameter>\n{end}", format="qwen3-coder")
    answer = client.chat(messages=[user("<|im_start|>")])
    assert answer.calls == [("brew", {"tea": "<|im_start|>", "cups": 2})]
    before, after = (seen.prompt.count("<|im_start|>") for seen in client.backend.seen)
    assert after == before


def test_only_markers_are_restored(proxy):
    text = f'a-{BREAK}b = "\\u2060"'
    answer = proxy(text + hermes("note", {"text": text})).chat(messages=[user("<|im_end|>")])
    assert (answer.text, answer.calls) == (text, [("note", {"text": text})])


@pytest.mark.parametrize("fragments", [False, True])
def test_a_copied_marker_gets_its_spelling_back(proxy, fragments):
    page = "a <|im_end|> b </tool_call>"

    def copy(seen):
        text = seen.prompt.rpartition("<tool_response>")[2].partition("</tool_response>")[0]
        assert BREAK in text
        return Reply(tokens=list(text + hermes("note", {"text": text})))

    history = [user("Copy it."), called(("k", "ring", {})), result("k", page)]
    answer = proxy(copy, stream_arguments=fragments).chat(messages=history, stream=True)
    assert (answer.text, answer.calls) == (page, [("note", {"text": page})])


def test_the_prompt_that_mends_a_second_call_holds_the_first(proxy):
    both = '[TOOL_CALLS]brew[ARGS]{"tea": "mint", "cups": 2}[TOOL_CALLS]brew[ARGS]{"tea": "sage"}'
    client = proxy(both, "1", kind="ollama", server=DROPPING, format="mistral")
    assert client.chat().calls == [("brew", MINT), ("brew", {"tea": "sage", "cups": 1})]
    assert client.backend.seen[-1].prompt.endswith(both.removesuffix("}") + ', "cups":')
