"""What the servers' own chat routes offer beside text and calls, on its whole way."""

import json

import pytest

from tests.fake_server import CACHED, EOS, IMITATIONS, Reply, logprob_at
from tests.fakes.base import scored
from tests.samples import MINT, STRICT_BREW, THINKING_TEMPLATE, hermes, user
from tests.serving import records, scores

THOUGHT = ["<think>", "Hm.", "</think>"]
CALL = ["\n", "<tool_call>", '\n{"name": "ring", "arguments": {}}\n', "</tool_call>"]
ELSEWHERE = {
    "/v1/responses": {"input": "Hi."},
    "/v1/messages": {"messages": [user("Hi.")], "max_tokens": 9},
    "/api/chat": {"messages": [user("Hi.")]},
}


def in_every_dialect(client, **fields):
    assert client.send_chat(**fields).status_code == 200
    for path, request in ELSEWHERE.items():
        response = client.post(path, json={"model": "tiny", **request, **fields})
        assert response.status_code == 200, response.text


@pytest.mark.parametrize("kind", [kind for kind in IMITATIONS if kind != "koboldcpp"])
def test_logprobs_are_those_of_the_text_and_not_of_reasoning_or_calls(proxy, kind):
    client = proxy(Reply(tokens=[*THOUGHT, "Ré", "sumé", *CALL, EOS]), kind=kind)
    expected = [("Ré", logprob_at(3), 2), ("sumé", logprob_at(4), 2)]

    def outline(entries):
        return [(each["token"], each["logprob"], len(each["top_logprobs"])) for each in entries]

    for stream in (False, True):
        response = client.send_chat(logprobs=True, top_logprobs=2, stream=stream)
        assert outline(scores(response)) == expected
    asked = {"model": "any", "input": "Hi.", "top_logprobs": 2}
    asked["tools"] = [{"type": "function", "name": "ring", "parameters": {}}]
    asked["include"] = ["message.output_text.logprobs"]
    _, message, _ = client.post("/v1/responses", json=asked).json()["output"]
    assert outline(message["content"][0]["logprobs"]) == expected
    events = records(client.post("/v1/responses", json=asked | {"stream": True}))
    deltas = [event for event in events if event["type"] == "response.output_text.delta"]
    assert outline(entry for delta in deltas for entry in delta["logprobs"]) == expected


@pytest.mark.parametrize(
    "parts", [["\ufffd\ufffd", "\ufffd", "\ufffd"], ["", "", "🦊"]], ids=["as Ollama", "as vLLM"]
)
def test_a_character_of_several_tokens_loses_no_score(proxy, parts, stream):
    def split(record):
        if record["response"] != "🦊":
            return record
        return record | {"logprobs": [scored(part, -1) for part in parts]}

    client = proxy(Reply(tokens=["🦊", "🦊", " ok", "!"], edit=split), kind="ollama")
    tokens = [entry["token"] for entry in scores(client.send_chat(logprobs=True, stream=stream))]
    assert tokens == [*parts, *parts, " ok", "!"]


def test_a_server_with_no_logprobs_says_so_before_a_stream_begins(proxy, stream):
    response = proxy(kind="koboldcpp").send_chat(logprobs=True, stream=stream)
    assert response.status_code == 400
    assert "logprobs" in response.text


def test_each_choice_has_its_own_seed_and_its_own_mending(proxy):
    sage = {"tea": "sage", "cups": 1}
    faulty = hermes("brew", sage | {"cups": "many"})
    replies = iter([hermes("brew", MINT), faulty])
    client = proxy(lambda seen: json.dumps(sage) if seen.schema else next(replies, '"many"}}'))
    reply = client.send_chat(n=2, seed=7, tools=[STRICT_BREW]).json()
    calls = [choice["message"]["tool_calls"][0]["function"] for choice in reply["choices"]]
    assert [json.loads(call["arguments"]) for call in calls] == [MINT, sage]
    first, second, *_ = seen = client.backend.seen
    assert first.options["seed"] != second.options["seed"]
    assert reply["usage"]["completion_tokens"] > first.sent + second.sent
    assert not any("n" in each.body for each in seen)


def test_n_is_limited_in_chat_and_reaches_no_server_from_another_dialect(proxy):
    client = proxy(warm_cache=False)
    assert client.send_chat(n=1000).status_code == 400
    for path, request in ELSEWHERE.items():
        client.post(path, json={"model": "any", "n": 2, **request})
    assert not any(seen.body.keys() & {"n", "n_cmpl"} for seen in client.backend.seen)


def test_llama_servers_own_fields_work_on_another_server(proxy):
    client = proxy("{}", kind="vllm")
    schema = {"type": "object", "properties": {}}
    response = client.send_chat(tools=[], n_predict=7, n_cmpl=2, n_probs=3, json_schema=schema)
    asked = [(seen.cap, seen.logprobs, seen.schema["type"]) for seen in client.backend.seen]
    assert asked == [(7, 3, "object")] * len(response.json()["choices"]) == [(7, 3, "object")] * 2
    client.send_chat(tools=[], n_predict=0)  # its web page warms the cache so
    assert client.backend.seen[-1].cap == 1


def test_a_grammar_reaches_llama_server_or_is_refused(proxy):
    plain = {"grammar": 'root ::= "Hello."', "tools": []}
    client = proxy()
    assert client.chat(**plain).text == "Hello."
    assert client.backend.seen[0].body["grammar"] == plain["grammar"]
    for refused in (
        client.send_chat(**plain | {"tools": [STRICT_BREW]}),
        client.send_chat(**plain, response_format={"type": "json_object"}),
        proxy(kind="ollama").send_chat(**plain),
    ):
        assert (refused.status_code, "grammar" in refused.text) == (400, True)


@pytest.mark.parametrize("kind", ["llamacpp", "ollama"])
def test_timings_cover_every_completion_of_a_turn(proxy, kind, stream):
    response = proxy("one two ", kind=kind).send_chat(n=2, stream=stream)
    timings = records(response)[-1]["timings"]
    assert (timings["predicted_n"], timings["predicted_ms"]) == (4, 500)
    assert timings["predicted_per_second"] == 8


def test_a_reply_that_callwright_ends_still_has_its_timings_and_cached_tokens(proxy):
    reply = proxy("one two six ten ").send_chat(stop="six").json()
    assert reply["choices"][0]["message"]["content"].strip() == "one two"
    assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == CACHED
    assert (reply["timings"]["cache_n"], reply["timings"]["predicted_n"]) == (CACHED, 3)


@pytest.mark.parametrize(
    "default", [{"chat_template_kwargs": {"enable_thinking": False}}, {"reasoning_effort": "none"}]
)
def test_a_models_defaults_hold_in_every_dialect(proxy, default):
    client = proxy(server={"template": THINKING_TEMPLATE}, warm_cache=False, **default)
    in_every_dialect(client)
    assert [seen.prompt.endswith("<think></think>") for seen in client.backend.seen] == [True] * 4


@pytest.mark.parametrize(
    "default", [{"chat_template_kwargs": {"enable_thinking": False}}, {"reasoning_effort": "none"}]
)
@pytest.mark.parametrize(
    "asked", [{"chat_template_kwargs": {"enable_thinking": True}}, {"reasoning_effort": "high"}]
)
def test_what_a_client_asks_for_wins_over_either_default(proxy, default, asked):
    client = proxy(server={"template": THINKING_TEMPLATE}, **default)
    assert not client.prompt(**asked).endswith("<think></think>")


@pytest.mark.parametrize("kind", ["llamacpp", "ollama", "vllm", "openai"])
def test_no_field_for_a_hosted_service_reaches_a_server(proxy, kind):
    client = proxy(kind=kind, warm_cache=False)
    server = {"type": "url", "url": "https://mcp.invalid", "authorization_token": "secret"}
    hosted = {"mcp_servers": [server], "user": "secret", "a_field_to_come": {"key": "secret"}}
    in_every_dialect(client, **hosted)
    assert len(client.backend.seen) == 4
    assert "secret" not in str([(seen.body, seen.headers) for seen in client.backend.seen])
