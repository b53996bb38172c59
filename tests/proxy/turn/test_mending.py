"""Mending, from the client's request to the server's."""

import json

import pytest

from parsers import PRESETS, Invocation, write_calls
from tests.fake_server import Reply, count
from tests.proxy.turn.answers import BREWED, RUNG, added
from tests.samples import (
    BREW,
    MINT,
    STRICT_BREW,
    hermes,
    tool,
)
from tests.serving import Answer, events

MANY = hermes("brew", {"tea": "mint", "cups": "many"})
UP_TO_CUPS = MANY.partition(' "many"')[0]
BROKEN = '{"name": "brew", "parameters": {"tea": "mint" "cups": 2}}'


def test_a_coerced_call_costs_one_request(proxy):
    client = proxy(hermes("brew", {"tea": "mint", "cups": "2"}))
    assert (client.chat(), len(client.backend.seen)) == (BREWED, 1)


@pytest.mark.parametrize("faulty", [MANY, hermes("brew", {"tea": "mint"})])
def test_a_faulty_call_is_mended_under_its_schema_and_keeps_its_place(proxy, stream, faulty):
    client = proxy(f"Sure.\n{hermes('ring')}\n{faulty}\n{hermes('ring')}", "2")
    answer = client.chat(stream=stream, stream_options={"include_usage": True}, max_tokens=500)
    assert answer == Answer("Sure.", [("ring", {}), ("brew", MINT), ("ring", {})], "tool_calls")
    first, second = client.backend.seen
    assert second.prompt.endswith(f"{hermes('ring')}\n{UP_TO_CUPS}")
    assert second.schema == {"type": "integer"}
    assert second.cap == 500 - first.sent
    assert answer.usage["completion_tokens"] == first.sent + second.sent


def test_mending_without_a_constraint_opens_the_faulty_key(proxy):
    client = proxy(MANY, " 2}}</tool_call>", kind="openai")
    assert client.chat() == BREWED
    assert added(client)[1] == UP_TO_CUPS


def test_tags_are_mended_in_tags_and_then_as_json(proxy):
    fmt = PRESETS["qwen3-coder"]
    lacking = write_calls(fmt, [Invocation("brew", {"tea": "mint"})])
    rest = "\n</parameter>\n</function>\n</tool_call>"
    client = proxy(lacking, f"2{rest}", lacking, f"many{rest}", json.dumps(MINT), format=fmt.name)
    assert (client.chat(), client.chat()) == (BREWED, BREWED)
    assert added(client)[1].endswith("mint\n</parameter>\n<parameter=cups>\n")
    assert [bool(seen.schema) for seen in client.backend.seen[2:]] == [False, False, True]


@pytest.mark.parametrize(("mend", "requests"), [(True, 4), (False, 1)])
def test_when_mending_fails_only_a_strict_tool_is_an_error(proxy, stream, mend, requests):
    client = proxy(lambda seen: '{"cups": "lots"}' if seen.schema else MANY, mend=mend)
    assert client.chat(stream=stream).calls == [("brew", {"tea": "mint", "cups": "many"})]
    assert len(client.backend.seen) == requests
    answer = client.chat(tools=[STRICT_BREW], stream=stream)
    assert (answer.calls, answer.finish) == ([], None)
    assert "'brew'" in answer.error
    assert "'cups'" in answer.error


def test_an_unreadable_call_that_cannot_be_mended_comes_back_as_text(proxy):
    broken = MANY.replace('"many"', "two")
    assert proxy(broken).chat() == Answer(broken, finish="stop")


def test_the_token_limit_covers_mending(proxy):
    client = proxy(MANY, json.dumps(MINT))
    answer = client.chat(tools=[STRICT_BREW], max_tokens=20)
    assert answer == Answer(finish="length")
    assert answer.usage["completion_tokens"] == 20


def test_keywords_are_relaxed_in_the_constraint_only(proxy):
    fields = {
        "tea": {"type": "string", "pattern": r"\w+-\d", "maxLength": 90000},
        "cups": {"type": "integer", "maximum": 2**53 - 1, "minimum": 1},
    }
    good = {"tea": "mint-1", "cups": 2}
    client = proxy(hermes("brew", {"tea": "mint"}), Reply("no", status=400), json.dumps(good))
    assert client.chat(tools=[tool("brew", fields, strict=True)]).calls == [("brew", good)]
    full, bare = (seen.schema["properties"] for seen in client.backend.seen[1:])
    assert full["tea"] == {"type": "string", "pattern": "^[A-Za-z0-9_]+-[0-9]$"}
    assert full["cups"] == {"type": "integer", "minimum": 1}
    assert bare == {"tea": {"type": "string"}, "cups": {"type": "integer"}}


def test_a_remote_reference_is_never_fetched(proxy):
    client = proxy(hermes("brew", MINT))
    remote = {"tea": {"$ref": f"{client.url}/echo/schema.json"}}
    assert client.chat(tools=[tool("brew", remote)]) == BREWED
    refusal = client.send_chat(tools=[tool("brew", remote, strict=True)])
    assert refusal.status_code == 400
    assert "'brew'" in refusal.text
    assert "'tea'" in refusal.text
    assert client.backend.others == []


def test_stream_arguments_sends_fragments_except_for_strict_tools(proxy):
    client = proxy(hermes("brew", MINT), stream_arguments=True)
    sizes = [
        len(events(client.send_chat(tools=[each], stream=True))) for each in (BREW, STRICT_BREW)
    ]
    assert sizes[0] > 8
    assert sizes[1] == 4
    assert client.chat(stream=True) == BREWED


def test_a_malformed_call_with_no_marker_is_mended_and_the_next_is_kept(proxy):
    two = BROKEN + '; {"name": "ring", "parameters": {}}'
    client = proxy(BROKEN, json.dumps(MINT), two, json.dumps(MINT), format="llama3")
    assert client.chat() == BREWED
    assert client.chat().calls == BREWED.calls + RUNG.calls


def test_a_custom_tool_is_mended_even_with_streamed_arguments(proxy):
    client = proxy(hermes("patch", {"diff": "+a"}), '{"input": "+a"}', stream_arguments=True)
    body = {"input": "Go.", "tools": [{"type": "custom", "name": "patch"}], "stream": True}
    final = events(client.post("/v1/responses", json=body))[-1]["response"]
    assert final["output"][0]["input"] == "+a"


def test_a_try_that_would_come_out_the_same_is_sampled(proxy):
    client = proxy(MANY, " 2}}</tool_call>", kind="openai")
    assert client.chat(temperature=0, seed=5) == BREWED
    first, second = (seen.body for seen in client.backend.seen)
    assert (first["temperature"], second["temperature"]) == (0, 0.7)
    assert first["seed"] != second["seed"]


def test_a_context_that_fills_in_the_middle_of_a_turn_is_no_fault_of_the_request(proxy):
    def fill(seen):
        client.backend.context = count(seen.prompt) + 1
        return MANY

    client = proxy(fill)
    assert client.chat(tools=[STRICT_BREW]) == Answer(finish="length")
