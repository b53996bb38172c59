"""Forcing and mending where they meet bare calls, lost markers, the guard and prefills."""

import json

import pytest

from proxy.prompt.guard import BREAK
from tests.fake_server import Reply
from tests.proxy.test_guarantees import BREWED, PLAIN, RUNG, named
from tests.samples import MINT, hermes, tool, user
from tests.serving import events

BROKEN = '{"name": "brew", "parameters": {"tea": "mint" "cups": 2}}'
DROPPING = {"version": "0.30.1", "control": ("[TOOL_CALLS]", "[ARGS]")}


def test_a_forced_call_with_no_marker_may_be_followed_by_text(proxy, stream):
    client = proxy(" {}}\n\nDone.", format="llama3")
    assert client.chat(tool_choice=named("ring"), stream=stream).calls == RUNG.calls
    assert len(client.backend.seen) == 1


def test_a_malformed_call_with_no_marker_is_mended_and_the_next_is_kept(proxy):
    two = BROKEN + '; {"name": "ring", "parameters": {}}'
    client = proxy(BROKEN, json.dumps(MINT), two, json.dumps(MINT), format="llama3")
    assert client.chat() == BREWED
    assert client.chat().calls == BREWED.calls + RUNG.calls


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


def test_a_message_to_a_built_in_tool_is_no_empty_reply(proxy):
    client = proxy("<|channel|>analysis to=browser.open<|message|>{}", "No.", format="gpt-oss")
    assert client.chat().text == "No."


def test_streamed_arguments_do_not_tighten_the_loop_guard(proxy):
    client = proxy(hermes("ring") * 5 + hermes("brew", MINT), stream_arguments=True)
    assert client.chat(stream=True).calls == RUNG.calls * 5 + BREWED.calls


def test_a_custom_tool_is_mended_even_with_streamed_arguments(proxy):
    client = proxy(hermes("patch", {"diff": "+a"}), '{"input": "+a"}', stream_arguments=True)
    body = {"input": "Go.", "tools": [{"type": "custom", "name": "patch"}], "stream": True}
    final = events(client.post("/v1/responses", json=body))[-1]["response"]
    assert final["output"][0]["input"] == "+a"


@pytest.mark.parametrize("script", [['"a": 1}'], ["no", Reply('{"a": 1}')]])
def test_a_formatted_answer_goes_on_from_its_prefill(proxy, script):
    messages = [user("Go."), {"role": "assistant", "content": "{"}]
    fields = {"response_format": {"type": "json_object"}, "continue_final_message": True}
    assert proxy(*script).chat(messages=messages, tools=[], **fields).text == '"a": 1}'


@pytest.mark.parametrize(
    ("request_text", "values"),
    [
        ("Weather in Paris and NYC?", ["Paris", "New York"]),
        ("Weather from Oslo to Lima, then from Lima to Oslo?", ["Oslo, Lima", "Lima, Oslo"]),
    ],
)
def test_a_generic_list_keeps_calls_that_the_request_asks_for(proxy, request_text, values):
    calls = [{"name": "weather", "arguments": {"at": value}} for value in values]
    client = proxy(json.dumps(calls), server={"template": PLAIN})
    answer = client.chat(messages=[user(request_text)], tools=[tool("weather", {"at": {}})])
    assert [arguments["at"] for _, arguments in answer.calls] == values


def test_hosted_tools_are_passed_over_wherever_a_request_has_them(proxy):
    items = [
        {"type": "tool_search_call", "arguments": {"query": "a"}},
        {"type": "local_shell_call_output", "output": "a"},
        user("Go."),
    ]
    tools = [{"type": "file_search"}, {"type": "function", "name": "ring"}]
    body = {
        "input": items,
        "tools": tools,
        "tool_choice": {"type": "allowed_tools", "tools": tools},
    }
    reply = proxy(hermes("ring")).post("/v1/responses", json=body).json()
    assert reply["output"][0]["name"] == "ring"
