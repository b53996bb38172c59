"""What the inspector says of one turn, against what the backend and the client got."""

import json

import pytest

from proxy.prompt.truncation import RESULT_NOTE
from tests.fake_server import Reply
from tests.proxy.observe.causes import LONG_RUN, NO_TOOLS_TEMPLATE
from tests.proxy.observe.reading import latest, notes, output, part, prompts
from tests.samples import (
    BREW,
    MINT,
    STRICT_BREW,
    THINKING_TEMPLATE,
    called,
    hermes,
    result,
    tool,
    user,
)
from tests.serving import wait_for

FORECAST = tool("forecast", {"days": {"type": "integer"}, "unit": {"type": "string"}}, ["days"])
PLAIN = {"type": "", "namespace": ""}
PIXEL = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGA"
    "hKmMIQAAAABJRU5ErkJggg=="
)


def test_it_shows_what_the_client_got_and_why_that_differs(inspected):
    call = hermes("forecast", {"days": "3", "unit": None})
    written = f"<think>Days.</think>Wait.\n{hermes('forecast', {'days': 1})}\n{call}"
    client = inspected(written, server={"template": THINKING_TEMPLATE})
    response = client.send_chat(tools=[FORECAST])
    message, turn = response.json()["choices"][0]["message"], latest(client)
    calls = [{"id": each["id"], **each["function"], **PLAIN} for each in message["tool_calls"]]
    got = {"text": message["content"], "reasoning": "Days.", "calls": calls, "finish": "tool_calls"}
    assert (turn["id"], turn["choices"]) == (response.headers["x-request-id"], [got])
    assert calls[1]["arguments"] == '{"days": 3}'
    assert [(note["kind"], note["call"]) for note in turn["notes"]] == [("repaired", 1)] * 2
    assert ["'days'" in text for text in notes(turn, "repaired")] == [True, False]
    assert output(turn["steps"][0]) == written
    assert turn["steps"][0]["output"][0] == ["reasoning", "<think>Days.</think>"]
    assert turn["steps"][0]["output"][-1][0] == "call"
    assert part(client, turn, "reply").content == response.content


@pytest.mark.parametrize(
    ("path", "fields", "finish"),
    [
        ("/v1/messages", {"messages": [user("Hi.")], "max_tokens": 99}, "tool_use"),
        ("/v1/responses", {"input": "Hi."}, "completed"),
        ("/api/chat", {"messages": [user("Hi.")]}, "stop"),
    ],
)
def test_the_finish_reason_is_the_dialects_own(inspected, path, fields, finish, stream):
    schema = BREW["function"]["parameters"]
    tools = {
        "/v1/messages": {"name": "brew", "input_schema": schema},
        "/v1/responses": {"type": "function", "name": "brew", "parameters": schema},
    }
    client = inspected(hermes("brew", MINT))
    body = {"model": "tiny", "tools": [tools.get(path, BREW)], "stream": stream, **fields}
    response = client.post(path, json=body)
    turn = latest(client)
    assert (turn["title"], turn["choices"][0]["finish"]) == ("Called brew", finish)
    assert f'"{finish}"' in response.text
    assert part(client, turn, "reply").content == response.content


def test_a_failed_mend_shows_each_prompt_and_each_rejection(inspected):
    client = inspected(hermes("brew", {"tea": "mint"}), '"many"', "{}")
    client.chat()
    turn = latest(client)
    assert prompts(client, turn) == [seen.prompt for seen in client.backend.seen]
    schemas = [json.loads(step["settings"]).get("schema") for step in turn["steps"]]
    assert schemas == [seen.schema for seen in client.backend.seen]
    assert [note["step"] for note in turn["notes"] if note["kind"] == "rejected"] == [1, 2, 3]
    assert '"many"' in notes(turn, "rejected")[0]
    assert (turn["flags"], turn["reason"]) == (["unmended"], "A call went out faulty.")


def test_a_coercion_in_a_mended_call_has_its_reason(inspected):
    client = inspected(hermes("brew", {"tea": "mint"}), '"2"')
    assert client.chat().calls == [("brew", MINT)]
    turn = latest(client)
    assert turn["flags"] == ["mended", "repaired"]
    assert "'2'" in notes(turn, "repaired")[0]


@pytest.mark.parametrize("lead", ["on", "off"])
def test_a_prompt_that_does_not_extend_the_first_is_shown_as_it_was_sent(inspected, lead):
    script = ["<tool_call>[]</tool_call>", "No need."]
    client = inspected(*script, server={"template": NO_TOOLS_TEMPLATE}, lead=lead)
    client.chat()
    sent = [seen.prompt for seen in client.backend.seen]
    assert not sent[-1].startswith(sent[0])
    assert prompts(client, latest(client)) == sent


def test_each_choice_has_its_own_steps_notes_and_ending(inspected):
    client = inspected("Plain.", hermes("brew", {"tea": "mint", "cups": "2"}))
    client.send_chat(n=2)
    turn = latest(client)
    assert [choice["finish"] for choice in turn["choices"]] == ["stop", "tool_calls"]
    assert [step["choice"] for step in turn["steps"]] == [0, 1]
    assert [(note["choice"], note["step"], note["call"]) for note in turn["notes"]] == [(1, 1, 0)]


@pytest.mark.parametrize("fragments", [False, True])
def test_a_call_to_an_unknown_tool_is_trouble(inspected, fragments):
    client = inspected(hermes("ring") + hermes("fly"), stream_arguments=fragments)
    client.chat(stream=True)
    turn = latest(client)
    assert [(note["kind"], note["call"]) for note in turn["notes"]] == [("unknown_tool", 1)]


def test_a_broken_stream_keeps_its_status_and_a_whole_reply_gives_only_the_error(inspected):
    client = inspected(Reply("Some words", ending="error"))
    streamed = client.chat(stream=True)
    turn = latest(client)
    assert (turn["status"], turn["choices"][0]["text"]) == (200, streamed.text)
    assert (turn["error"], turn["choices"][0]["finish"]) == (streamed.error, "")
    assert turn["steps"][0]["finish"] is None
    client.chat()
    turn = latest(client)
    assert (turn["status"], turn["choices"], turn["title"]) == (502, [], "The turn failed")


def test_a_strict_tool_that_cannot_be_mended_shows_no_call(inspected):
    client = inspected(hermes("brew", {"tea": "mint"}), "{}")
    error = client.chat(tools=[STRICT_BREW]).error
    turn = latest(client)
    assert (turn["calls"], turn["reason"]) == ([], error)


def test_a_running_turn_shows_its_output_so_far_until_its_client_leaves(inspected):
    client = inspected(Reply("Some words", ending="hang"))

    def has_written():
        listed = client.get("/inspector/turns").json()["rows"]
        turn = listed and client.get(f"/inspector/turns/{listed[0]['id']}").json()
        return turn and turn["steps"] and output(turn["steps"][0]) == "Some words" and turn

    with client.open_request():
        turn = wait_for(has_written)
        assert (turn["running"], turn["status"], turn["choices"]) == (True, None, [])
        assert prompts(client, turn) == [client.backend.seen[0].prompt]
    turn = latest(client)
    assert (turn["title"], turn["status"], turn["flags"]) == ("The client left", None, ["left"])


def test_counts_that_the_server_did_not_report_are_guesses(inspected):
    client = inspected("Well. END and more", kind="openai")
    usage = client.chat().usage
    tokens = latest(client)["tokens"]
    assert (tokens["prompt"], tokens["prompt_guessed"]) == (usage["prompt_tokens"], False)
    assert not tokens["completion_guessed"]
    client.chat(stop="END")
    tokens = latest(client)["tokens"]
    assert (tokens["prompt_guessed"], tokens["completion_guessed"]) == (True, True)


def test_it_shows_unseen_images_and_unknown_blocks(inspected):
    client = inspected()
    image = {"type": "image_url", "image_url": {"url": PIXEL}}
    client.chat(messages=[user([image, {"type": "hologram", "text": "A teapot."}])])
    turn = latest(client)
    assert turn["flags"] == ["unseen", "request"]
    assert "'hologram'" in notes(turn, "request")[0]
    assert any("became notes" in text for text in notes(turn, "prompt"))


def test_it_shows_what_was_read_again_and_why(inspected):
    client = inspected("Hello there.")
    history = [user("Hi. " * 100)]
    client.chat(messages=[{"role": "system", "content": "Monday."}, *history])
    history += [{"role": "assistant", "content": "Hello there."}, user("More.")]
    client.chat(messages=[{"role": "system", "content": "Tuesday."}, *history])
    reread = latest(client)["tokens"]["reread"]
    assert (reread["cause"], reread["tokens"] > 50) == ("system", True)


def test_a_long_request_comes_back_byte_for_byte(inspected):
    client = inspected(server={"context": 200_000})
    fields = json.dumps(client.body(messages=[user("é " * 75_000 + "\ud83d")]), indent="\t")
    body = fields.replace("{", '{"seed": 12345678901234567, "top_p": 1.00,', 1).encode()
    assert client.post("/v1/chat/completions", content=body).status_code == 200
    assert part(client, latest(client), "request").content == body


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        (b'{"messages": [,]}', None),
        (b"[1, 2]", None),
        (b"caf\xe9", None),
        (b"[" * 5000, None),
        (b'{"api_key": "sk-hosted", "model": }', b'{"api_key": "********", "model": }'),
        (b"{'headers': {'x': 'sk-hosted'}}", b"{'headers': \"********\"}"),
    ],
    ids=["broken", "a list", "latin-1", "deep", "a key", "headers"],
)
def test_a_body_that_cannot_be_read_is_kept_but_for_its_keys(inspected, body, shown):
    client = inspected()
    assert client.post("/v1/chat/completions", content=body).status_code == 400
    assert part(client, latest(client), "request").content == (shown or body)


def test_a_search_finds_words_of_results_and_outputs_but_no_key(inspected):
    client = inspected("A Kettle.", "Hello.", api_key="the-secret-key")
    client.headers["x-api-key"] = "the-secret-key"
    history = [called(("k", "ring", {})), result("k", "la " * 200 + "Zebra the-secret-key")]
    client.chat(messages=[*history, called(content="Done."), user("More.")])
    first = latest(client)["id"]
    client.chat()
    found = client.get("/inspector/search", params={"words": "zebra KETTLE secret-k"}).json()
    assert found == [[first], [first], []]


def test_a_prompt_that_the_server_refused_leaves_one_account_of_the_cut(inspected):
    client = inspected(kind="openai", server={"context": 1500}, context_size=4000)
    client.post("/api/chat", json={"model": "tiny", "messages": LONG_RUN})
    turn = latest(client)
    (account,) = notes(turn, "truncated")
    prompt = part(client, turn, "prompts/main").json()["text"]
    assert [step["given_up"] for step in turn["steps"]][-2:] == [True, False]
    assert prompt == client.backend.seen[-1].prompt
    assert f"{prompt.count(RESULT_NOTE)} old tool results" in account
