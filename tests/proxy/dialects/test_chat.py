"""What goes over the wire in the chat dialect."""

import json

import pytest
from openai import OpenAI
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tests.fake_server import BOS, Reply
from tests.samples import BREW, MINT, TOOLS, called, hermes, result, user
from tests.serving import Answer, events

TWO_CALLS = f"{hermes('brew', MINT)}\n{hermes('ring')}"


def test_the_shape_of_a_stream(proxy):
    response = proxy(TWO_CALLS).send_chat(stream=True, stream_options={"include_usage": True})
    chunks = events(response)
    for chunk in chunks:
        ChatCompletionChunk.model_validate(chunk)
    *deltas, last = [chunk["choices"][0] for chunk in chunks[:-1]]
    assert deltas[0]["delta"] == {"role": "assistant", "content": None}
    calls = [choice["delta"]["tool_calls"][0] for choice in deltas[1:]]
    assert [call["index"] for call in calls] == [0, 0, 1, 1]
    assert [call["function"].get("name") for call in calls] == ["brew", None, "ring", None]
    assert [set(call) for call in calls[:2]] == [
        {"index", "id", "type", "function"},
        {"index", "function"},
    ]
    assert calls[0]["id"] != calls[2]["id"]
    assert [choice["finish_reason"] for choice in deltas] == [None] * 5
    assert (last["delta"], last["finish_reason"]) == ({}, "tool_calls")
    usage = chunks[-1]["usage"]
    assert chunks[-1]["choices"] == []
    assert usage["total_tokens"] == usage["prompt_tokens"] + usage["completion_tokens"]
    assert response.text.endswith("data: [DONE]\n\n")


def test_the_shape_of_a_message(proxy):
    client = proxy("Tea is ready.", hermes("brew", MINT))
    plain, calling = (client.send_chat().json() for _ in range(2))
    ChatCompletion.model_validate(calling)
    assert plain["choices"][0]["message"] == {"role": "assistant", "content": "Tea is ready."}
    message = calling["choices"][0]["message"]
    assert message["content"] is None
    assert message["tool_calls"][0]["function"]["arguments"] == json.dumps(MINT)


def test_length_wins_and_the_cut_call_is_left_out(proxy, stream):
    client = proxy(Reply(TWO_CALLS[:-20], finish="length"))
    assert client.chat(stream=stream) == Answer("", [("brew", MINT)], "length")


def test_a_refusal_before_the_stream_keeps_its_status(proxy):
    response = proxy(Reply("bad sampler", status=400)).send_chat(stream=True)
    assert response.status_code == 400
    assert "bad sampler" in response.json()["error"]["message"]


@pytest.mark.parametrize(("interval", "expected"), [(0.05, True), (0, False)])
def test_keep_alives_fill_a_silence(proxy, interval, expected):
    client = proxy(Reply("Late.", wait=0.3), keep_alive=interval)
    assert (": keep-alive\n\n" in client.send_chat(stream=True).text) == expected


def test_stop_strings_end_the_text_but_not_a_call(proxy, stream):
    note = {"text": "Observation: none"}
    client = proxy(f"{hermes('note', note)}Done. Obser Observation: more")
    answer = client.chat(stop=["Observation:"], stream=stream)
    assert answer == Answer("Done. Obser ", [("note", note)], "tool_calls")


def test_text_held_as_a_possible_stop_is_released_at_the_end(proxy):
    assert proxy("a STO").chat(stop="STOP").text == "a STO"


REFUSED = [
    ({"n": 9}, "max_choices"),
    ({"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
    ({"messages": [user([{"type": "input_audio"}])]}, "audio"),
    ({"tools": [{"type": "web_search"}]}, "hosted"),
    ({"tool_choice": {"type": "function", "function": {"name": ["brew"]}}}, "tool_choice"),
    ({"messages": []}, "messages"),
    ({"messages": [{"role": "robot", "content": "x"}]}, "messages.0.role"),
    ({"messages": [user(5)]}, "messages.0"),
    ({"tools": [{"type": "function"}]}, "tools.0.function"),
    ({"tools": [BREW, BREW]}, "two tools"),
    ({"tool_choice": {"type": "function", "function": {"name": "steep"}}}, "steep"),
    ({"tool_choice": "required", "tools": []}, "no tool"),
    ({"tool_choice": 3}, "tool_choice"),
    ({"temperature": "warm"}, "temperature"),
    ({"grammar": "root ::= x"}, "grammar"),
    ({"response_format": {"type": "json_schema", "schema": 3}}, "schema"),
    ({"chat_template_kwargs": {"messages": []}}, "chat_template_kwargs"),
]


def test_what_cannot_be_honoured_is_refused_by_name(proxy):
    client = proxy()
    for fields, cause in REFUSED:
        response = client.send_chat(**fields)
        assert (response.status_code, client.backend.seen) == (400, []), fields
        assert cause in response.json()["error"]["message"]


def test_requests_as_people_send_them(proxy):
    client = proxy()
    body = json.dumps(client.body(), indent=2).replace("\n", "\r\n").encode("utf-8-sig")
    for path in ("/v1/chat/completions/", "//v1/chat/completions", "/chat/completions"):
        assert (
            client.post(path, content=body).json()["choices"][0]["message"]["content"] == "Hello."
        )
    halved = json.dumps(client.body(messages=[user("half a pair \ud83d")]))
    assert client.post("/v1/chat/completions", content=halved).status_code == 200
    assert "not valid JSON" in client.post("/v1/chat/completions", content=b"{,").text
    assert client.get("/v1/chat/completions").status_code == 405


def test_apply_template(proxy):
    client = proxy()
    start = f"{BOS}<|im_start|>user\nHi.<|im_end|>\n"
    assert client.prompt(tools=[], add_generation_prompt=False) == start
    assert client.prompt(tools=[]) == start + "<|im_start|>assistant\n"
    assert client.backend.seen == []


def test_the_legacy_functions_fields(proxy):
    client = proxy(' {"tea": "mint", "cups": 2}}\n</tool_call>', "Done.")
    fields = {"tools": None, "functions": [BREW["function"]]}
    choice = client.send_chat(**fields, function_call={"name": "brew"}).json()["choices"][0]
    assert choice["finish_reason"] == "function_call"
    assert choice["message"]["function_call"] == {"name": "brew", "arguments": json.dumps(MINT)}
    history = [
        user("Hi."),
        choice["message"],
        {"role": "function", "name": "brew", "content": "Hot."},
    ]
    expected = client.prompt(
        tools=[BREW], messages=[user("Hi."), called(("k", "brew", MINT)), result("k", "Hot.")]
    )
    assert client.prompt(**fields, messages=history) == expected


def test_the_official_sdk_completes_a_loop(proxy):
    client = proxy(hermes("brew", MINT), "Brewed.")
    sdk, messages = OpenAI(base_url=f"{client.url}/v1", api_key="none"), [user("Tea?")]
    with sdk.chat.completions.stream(model="m", messages=messages, tools=TOOLS) as stream:
        message = stream.get_final_completion().choices[0].message
    messages += [message, result(message.tool_calls[0].id, "Hot.")]
    answer = sdk.chat.completions.create(model="m", messages=messages, tools=TOOLS)
    assert answer.choices[0].message.content == "Brewed."
    first, second = (seen.prompt for seen in client.backend.seen)
    assert second.startswith(first + hermes("brew", MINT))


def test_a_server_that_only_names_its_template_gets_the_built_in_one(proxy):
    prompt = proxy(server={"template": "llama3"}).prompt(tools=[])
    assert prompt.endswith("Hi.<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n")


def test_a_context_error_gives_the_sizes_as_llama_server_does(proxy):
    error = proxy("Hello.", server={"context": 20}).send_chat().json()["error"]
    assert error["n_prompt_tokens"] > error["n_ctx"] == 20
