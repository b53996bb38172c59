"""What Open Responses asks of a server, and a response's life in the store."""

import json

import pytest
from openai.types.responses import CompactedResponse

from tests.fake_server import Reply
from tests.proxy.dialects.exchange import assistant, function
from tests.samples import user
from tests.serving import events, wait_for

NULLABLE = {
    *("completed_at", "incomplete_details", "previous_response_id", "instructions", "error"),
    *("reasoning", "usage", "max_output_tokens", "max_tool_calls", "safety_identifier"),
    "prompt_cache_key",
}
NEVER_NULL = {
    *("id", "object", "created_at", "status", "model", "output", "tools", "tool_choice", "text"),
    *("truncation", "parallel_tool_calls", "top_p", "temperature", "presence_penalty", "store"),
    *("frequency_penalty", "top_logprobs", "background", "service_tier", "metadata"),
}
TALK = [user("We launch on Tuesday."), assistant("Noted, at length. " * 50)]


def respond(client, path="", **fields):
    return client.post(f"/v1/responses{path}", json={"model": "any", "input": "Hi."} | fields)


def objects(response):
    found = [event["response"] for event in events(response) if "response" in event]
    return found or [response.json()]


def test_every_response_object_is_complete(proxy, stream):
    *running, last = objects(respond(proxy("Hello."), stream=stream))
    for response in (*running, last):
        assert response.keys() == NULLABLE | NEVER_NULL
        assert None not in [response[key] for key in NEVER_NULL]
    assert last["completed_at"] >= last["created_at"]
    assert all(response["completed_at"] is None for response in running)


def test_what_a_response_repeats_is_complete(proxy):
    reply = respond(
        proxy("{}"),
        tools=[{"name": "ring"}, {"type": "web_search"}],
        tool_choice={"type": "allowed_tools", "tools": [{"type": "function", "name": "ring"}]},
        text={"format": {"type": "json_schema", "name": "any", "schema": {}}},
        reasoning={"effort": "minimal"},
        temperature=0,
        presence_penalty=0.5,
        prompt_cache_key="tea",
    ).json()
    blanks = dict.fromkeys(("description", "parameters", "strict"))
    assert reply["tools"] == [{"type": "function", "name": "ring", **blanks}]
    assert reply["tool_choice"]["mode"] == "auto"
    assert reply["text"]["format"].items() >= {"description": None, "strict": False}.items()
    assert reply["reasoning"] == {"effort": "low", "summary": None}
    assert (reply["temperature"], reply["presence_penalty"]) == (0, 0.5)
    assert reply["prompt_cache_key"] == "tea"


def test_input_tokens_are_those_of_the_turn(proxy):
    client = proxy("Hello.")
    first = respond(client).json()
    fields = {"previous_response_id": first["id"], "tools": [function("ring")]}
    counted = respond(client, "/input_tokens", **fields).json()
    assert len(client.backend.seen) == 1
    used = respond(client, **fields).json()["usage"]["input_tokens"]
    assert counted == {"object": "response.input_tokens", "input_tokens": used}


def test_a_compaction_stands_for_its_conversation(proxy):
    client = proxy("The launch is on Tuesday.", "Tuesday.")
    rules = {"role": "developer", "content": "Be brief."}
    compacted = respond(client, "/compact", input=[rules, *TALK]).json()
    assert "Noted, at length." in client.backend.seen[0].prompt
    CompactedResponse.model_validate(compacted | {"output": compacted["output"][-1:]})
    assert [item["type"] for item in compacted["output"]] == ["message", "message", "compaction"]
    respond(client, input=[*compacted["output"], user("When?")])
    prompt = client.backend.seen[1].prompt
    for kept in ("Be brief.", "We launch on Tuesday.", "The launch is on Tuesday.", "When?"):
        assert kept in prompt
    assert "at length" not in prompt


def test_long_user_messages_are_compacted_too(proxy):
    talk = [item for step in range(20) for item in (user(f"{step} " * 400), assistant("Yes."))]
    output = respond(proxy("Numbers."), "/compact", input=talk).json()["output"]
    assert len(json.dumps(output)) < len(json.dumps(talk)) / 3
    assert output[-2]["content"][0]["text"].startswith("19 ")


def test_a_conversation_that_nearly_fills_the_context_is_summarised_whole(proxy):
    client = proxy("Numbers.", server={"context": 32768})
    talk = [user("The task."), assistant("Yes.")]
    filler = [user("tea " * 100), assistant("Yes.")]

    def size(items):
        return respond(client, "/input_tokens", input=items).json()["input_tokens"]

    talk += filler * int(32768 * 0.9 / (size(talk + filler) - size(talk)))
    assert "x-callwright-notes" not in respond(client, "/compact", input=talk).headers
    assert "The task." in client.backend.seen[-1].prompt


def test_a_compaction_needs_a_model_and_a_summary(proxy):
    client = proxy("")
    assert respond(client, "/compact", input=TALK, model=None).status_code == 400
    assert respond(client, "/compact", input=TALK).status_code == 502


def test_a_websocket_is_refused_with_the_status_that_clients_fall_back_on(proxy, caplog):
    client = proxy()
    upgrade = {"connection": "Upgrade", "upgrade": "websocket", "sec-websocket-version": "13"}
    assert client.get("/v1/responses", headers=upgrade).status_code == 426
    assert client.get("/v1/responses").status_code == 405
    assert "pip install" not in caplog.text


def first_id(lines):
    line = next(line for line in lines if line.startswith("data: "))
    return json.loads(line[6:])["response"]["id"]


@pytest.mark.parametrize("store", [True, False])
def test_a_response_exists_from_its_first_event_until_it_is_abandoned(proxy, store):
    client = proxy(Reply("Hello there.", ending="hang"))
    body = {"input": "Hi.", "stream": True, "store": store}
    with client.stream("POST", "/v1/responses", json=body) as streamed:
        lines = streamed.iter_lines()
        path = f"/v1/responses/{first_id(lines)}"
        assert client.get(path).json().get("status") == ("in_progress" if store else None)
        assert client.delete(path).status_code == (409 if store else 404)
    wait_for(lambda: client.get(path).status_code == 404)


def test_a_streamed_response_is_whole_at_its_last_event(proxy):
    client = proxy("Hello.")
    last = objects(respond(client, stream=True))[-1]
    path = f"/v1/responses/{last['id']}"
    assert client.get(path).json() == last
    assert [client.delete(path).status_code, client.get(path).status_code] == [200, 404]


def test_a_failed_response_is_not_left_in_progress(proxy):
    client = proxy(Reply("Hello there.", ending="error"))
    last = objects(respond(client, stream=True))[-1]
    assert last["status"] == "failed"
    assert client.get(f"/v1/responses/{last['id']}").status_code == 404
