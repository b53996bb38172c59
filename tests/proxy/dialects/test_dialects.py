"""Responses and Messages, checked by the SDKs' own types; and the bodies that real clients send."""

import json

import anthropic
import openai
import pytest
from anthropic.types import Message, RawMessageStreamEvent
from openai.types.responses import Response
from pydantic import TypeAdapter

from tests.fake_server import CACHED, Reply, count
from tests.proxy.dialects.exchange import check_responses_events
from tests.samples import (
    BREW,
    MINT,
    SHARED,
    THINKING_TEMPLATE,
    called,
    hermes,
    needs_shared,
    result,
    user,
)
from tests.serving import events

FULL = f"<think>Hm.</think>On it.\n{hermes('brew', MINT)}"
THINKING = {"template": THINKING_TEMPLATE}
PARAMETERS = BREW["function"]["parameters"]
RESPONSES_BREW = {"type": "function", "strict": False, **BREW["function"]}
MESSAGES_BREW = {"name": "brew", "description": "The brew tool.", "input_schema": PARAMETERS}
HISTORY = [
    {"role": "system", "content": "Be brief."},
    user("Tea?"),
    called(("k", "brew", MINT), content="On it.") | {"reasoning": "Hm."},
    result("k", "Hot."),
]


def respond(client, **fields):
    return client.post("/v1/responses", json={"input": "Tea?", "tools": [RESPONSES_BREW]} | fields)


def message(client, path="/v1/messages", **fields):
    body = {"messages": [user("Tea?")], "tools": [MESSAGES_BREW], "max_tokens": 500}
    return client.post(path, json=body | fields)


@pytest.mark.parametrize("fragments", [False, True])
def test_the_responses_event_sequence(proxy, fragments):
    client = proxy(FULL, server=THINKING, stream_arguments=fragments)
    stream = events(respond(client, stream=True))
    check_responses_events(stream)
    kinds = [event["type"].removeprefix("response.") for event in stream]
    parts = [
        ["content_part.added", f"{kind}.delta", f"{kind}.done", "content_part.done"]
        for kind in ("reasoning_text", "output_text")
    ]
    parts.append(["function_call_arguments.delta", "function_call_arguments.done"])
    items = [kind for part in parts for kind in ("output_item.added", *part, "output_item.done")]
    distinct = [kind for kind, before in zip(kinds, ["", *kinds], strict=False) if kind != before]
    assert distinct == ["created", "in_progress", *items, "completed"]
    assert (kinds.count("function_call_arguments.delta") > 1) == fragments
    assert [event["sequence_number"] for event in stream] == list(range(len(stream)))
    done = [event["item"] for event in stream if event["type"] == "response.output_item.done"]
    assert stream[-1]["response"]["output"] == done


def test_a_responses_loop_gives_the_same_prompt_as_chat(proxy):
    client = proxy(FULL, "Done.", server=THINKING)
    sdk = openai.OpenAI(base_url=f"{client.url}/v1", api_key="none")
    fields = {"model": "m", "instructions": "Be brief.", "tools": [RESPONSES_BREW]}
    with sdk.responses.stream(input="Tea?", **fields) as stream:
        output = stream.get_final_response().output
    answer = {"type": "function_call_output", "call_id": output[-1].call_id, "output": "Hot."}
    items = [user("Tea?"), *(item.model_dump() for item in output), answer]
    raw = sdk.responses.with_raw_response.create(input=items, **fields)
    assert Response.model_validate(json.loads(raw.text)).output_text == "Done."
    assert client.backend.seen[1].prompt == client.prompt(messages=HISTORY, tools=[BREW])


def test_codex_tools_come_back_in_their_own_shapes(proxy):
    patch = "*** Begin Patch\n+a"
    reply = hermes("apply_patch", {"input": patch}) + hermes("mcp__tea__brew", MINT)
    client = proxy(reply)
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: PATCH"}
    tools = [
        {"type": "custom", "name": "apply_patch", "format": grammar},
        {"type": "namespace", "name": "mcp__tea__", "description": "", "tools": [RESPONSES_BREW]},
        {"type": "web_search"},
    ]
    stream = events(respond(client, tools=tools, stream=True))
    check_responses_events(stream)
    custom, function = stream[-1]["response"]["output"]
    assert (custom["type"], custom["input"]) == ("custom_tool_call", patch)
    assert (function["namespace"], function["name"]) == ("mcp__tea__", "brew")
    assert "web_search" not in client.backend.seen[0].prompt
    aside = {"role": "assistant", "content": "Wait."}
    answer = {"type": "custom_tool_call_output", "call_id": custom["call_id"], "output": "Applied."}
    respond(client, tools=tools, input=[user("Go."), custom, function, aside, answer])
    assert reply.replace("><", ">\n<") in client.backend.seen[1].prompt
    assert "<tool_response>Applied." in client.backend.seen[1].prompt


def test_responses_errors(proxy):
    client = proxy(Reply("Some", ending="cut"), server={"context": 600})
    assert respond(client, input="word " * 900).json()["error"]["code"] == "context_length_exceeded"
    failed = events(respond(client, input="word " * 900, stream=True))[-1]
    assert failed["response"]["error"]["code"] == "context_length_exceeded"
    error, failed = events(respond(client, stream=True))[-2:]
    assert (error["type"], failed["type"]) == ("error", "response.failed")
    assert error["error"]["message"]


def test_an_incomplete_response(proxy):
    response = Response.model_validate(respond(proxy("a b c d e"), max_output_tokens=1).json())
    assert (response.status, response.incomplete_details.reason) == (
        "incomplete",
        "max_output_tokens",
    )


@pytest.mark.parametrize("fragments", [False, True])
def test_a_messages_loop_gives_the_same_prompt_as_chat(proxy, fragments):
    client = proxy(FULL, "Done.", server=THINKING, stream_arguments=fragments)
    sdk = anthropic.Anthropic(base_url=client.url, api_key="none")
    system = [
        {"type": "text", "text": "x-anthropic-billing-header: cch=1f3a;"},
        {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}},
    ]
    fields = {"model": "m", "system": system, "tools": [MESSAGES_BREW], "max_tokens": 500}
    with sdk.messages.stream(messages=[user("Tea?")], **fields) as stream:
        first = stream.get_final_message()
    assert [block.type for block in first.content] == ["thinking", "text", "tool_use"]
    assert (first.content[2].input, first.stop_reason) == (MINT, "tool_use")
    size = count(client.backend.seen[0].prompt)
    assert (first.usage.input_tokens, first.usage.cache_read_input_tokens) == (
        size - CACHED,
        CACHED,
    )
    answer = {"type": "tool_result", "tool_use_id": first.content[2].id, "content": "Hot."}
    messages = [user("Tea?"), {"role": "assistant", "content": first.content}, user([answer])]
    assert sdk.messages.create(messages=messages, **fields).content[0].text == "Done."
    assert client.backend.seen[1].prompt == client.prompt(messages=HISTORY, tools=[BREW])


def test_messages_fit_the_sdks_types_and_pings_fill_a_silence(proxy):
    client = proxy(Reply(FULL, wait=0.2), server=THINKING, keep_alive=0.05)
    Message.model_validate(message(client).json())
    response = message(client, stream=True)
    assert response.text.count("event: ping\n") > 1
    for event in events(response):
        if event["type"] != "ping":
            TypeAdapter(RawMessageStreamEvent).validate_python(event)


def test_a_prefill_and_a_stop_sequence(proxy):
    client = proxy(" is mint. END more")
    prefilled = [user("Tea?"), {"role": "assistant", "content": "My pick"}]
    reply = message(client, messages=prefilled, stop_sequences=["END"]).json()
    assert client.backend.seen[0].prompt.endswith("assistant\nMy pick")
    assert reply["content"] == [{"type": "text", "text": " is mint. "}]
    assert (reply["stop_reason"], reply["stop_sequence"]) == ("stop_sequence", "END")


def test_guarantees_hold_in_both_dialects(proxy):
    client = proxy(json.dumps(MINT) + "}</tool_call>")
    forced = respond(client, tool_choice={"type": "function", "name": "brew"}).json()
    assert json.loads(forced["output"][0]["arguments"]) == MINT
    assert message(client, tool_choice={"type": "any"}).json()["content"][0]["input"] == MINT
    spec = {"format": {"type": "json_schema", "schema": PARAMETERS}}
    text = respond(client, tools=[], text=spec).json()["output"][0]["content"][0]["text"]
    assert json.loads(text) == MINT
    assert message(client, tools=[], output_config=spec).json()["content"][0]["text"] == text


@pytest.mark.parametrize("kind", ["llamacpp", "vllm", "ollama"])
def test_count_tokens(proxy, kind):
    client = proxy(kind=kind)
    counted = message(client, "/v1/messages/count_tokens", max_tokens=None).json()["input_tokens"]
    assert counted == pytest.approx(
        count(client.prompt(messages=[user("Tea?")], tools=[BREW])), rel=0.2
    )


def test_messages_errors(proxy):
    client = proxy(Reply("Some", ending="cut"), server={"context": 600})
    error = message(client, thread={"type": "create"}).json()["error"]
    assert error["details"] == {"error_code": "thread_unsupported_request"}
    overflow = message(client, messages=[user("word " * 900)])
    assert overflow.status_code == 400
    assert overflow.json()["error"]["message"].startswith("prompt is too long: ")
    assert "event: error\n" in message(client, stream=True).text
    assert (
        "image" in message(client, messages=[user([{"type": "image"}])]).json()["error"]["message"]
    )


def example(schema, root):
    """The smallest value of a schema, which is what a constrained model might write."""
    if "$ref" in schema:
        return example(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if options := schema.get("anyOf"):
        return example(options[-1], root)
    if "enum" in schema:
        return schema["enum"][0]
    kind = schema.get("type", "object")
    if kind == "object":
        return {key: example(schema["properties"][key], root) for key in schema.get("required", ())}
    simple = {"string": "a", "array": [], "boolean": True, "null": None}
    return simple.get(kind[0] if isinstance(kind, list) else kind, schema.get("minimum", 1))


@needs_shared
def test_every_captured_request_is_served_or_refused_as_documented(proxy):
    def obliging(seen):
        if seen.schema:
            return json.dumps(example(seen.schema, seen.schema))
        return "Fine." if seen.prompt.endswith("assistant\n") else "?"

    client = proxy(obliging)
    lines = (SHARED / "clients" / "requests.jsonl").read_text().splitlines()
    for captured in map(json.loads, lines):
        body = captured["body"]
        response = client.post(captured["path"], json=body)
        # The capture names a response that this proxy never gave.
        stateful = "previous_response_id" in body or "thread" in body
        assert response.status_code == (400 if stateful else 200), (captured["note"], response.text)
        assert stateful or '"error":{' not in response.text, captured["note"]
    assert len(lines) == 63
