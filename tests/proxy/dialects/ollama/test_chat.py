"""Turns in Ollama's dialect."""

import json

import pytest

from parsers import CallStart, Fragment
from proxy.conversation import Conversation
from proxy.dialects.ollama.writer import OllamaWriter
from proxy.errors import GuaranteeError
from proxy.events import CallEnd
from tests.fake_server import KINDS, Reply
from tests.proxy.dialects.ollama.test_reading import PNG
from tests.samples import MINT, THINKING_TEMPLATE, TOOLS, hermes, user


def ask(client, **fields):
    return client.post("/api/chat", json={"model": "tiny", "messages": [user("Hi.")], **fields})


def records(response):
    """Split as the Python client does, at more than newlines."""
    return [json.loads(line) for line in response.text.splitlines()]


def joined(response, key):
    return "".join(record["message"].get(key, "") for record in records(response))


def calls(response):
    messages = [record["message"] for record in records(response)]
    return [call for message in messages for call in message.get("tool_calls", ())]


@pytest.mark.parametrize("kind", KINDS)
def test_calls_arrive_whole_on_every_backend(proxy, kind):
    reply = f"<think>Tea.</think>Now.\n{hermes('brew', MINT)}\n{hermes('ring')}"
    server = {"template": THINKING_TEMPLATE}
    client = proxy(reply, kind=kind, server=server, stream_arguments=True)
    options = {"num_ctx": 8192, "top_k": -1, "num_predict": -1}  # as Home Assistant and n8n send
    for stream in (None, False):
        response = ask(client, tools=TOOLS, stream=stream, options=options, keep_alive="-1s")
        assert ("ndjson" in response.headers["content-type"]) == (stream is None)
        assert (joined(response, "thinking"), joined(response, "content").strip()) == (
            "Tea.",
            "Now.",
        )
        assert [(call["index"], call["function"]) for call in calls(response)] == [
            (0, {"index": 0, "name": "brew", "arguments": MINT}),
            (1, {"index": 1, "name": "ring", "arguments": {}}),
        ]
        *earlier, last = records(response)
        assert (last["done"], last["done_reason"]) == (True, "stop")
        assert min(last["eval_count"], last["prompt_eval_count"], last["eval_duration"]) > 0
        assert not any(record["done"] or "eval_count" in record for record in earlier)


def test_options_format_think_and_images_reach_the_server(proxy):
    server = {"template": THINKING_TEMPLATE, "modalities": ("vision",)}
    client = proxy('{"a": 1}', kind="ollama", server=server)
    options = {"temperature": 0.5, "num_ctx": 5000, "num_predict": 70, "num_gpu": 1}
    messages = [user("What is it?") | {"images": [PNG]}]
    fields = {"format": "json", "think": False, "keep_alive": "1h"}
    assert (
        joined(ask(client, messages=messages, options=options, **fields), "content") == '{"a": 1}'
    )
    (seen,) = client.backend.seen
    assert options.items() <= seen.options.items()
    assert (seen.body["keep_alive"], seen.schema["type"], seen.media) == ("1h", "object", [PNG])
    assert seen.prompt.endswith("<think></think>")


def test_logprobs_go_with_their_text(proxy, stream):
    response = ask(proxy("Hello there."), logprobs=True, top_logprobs=1, stream=stream)
    scores = [score for record in records(response) for score in record.get("logprobs", ())]
    assert "".join(score["token"] for score in scores) == "Hello there."
    assert all(len(score["top_logprobs"]) == 1 for score in scores)


def test_silence_is_filled_with_records_and_an_error_is_the_last_line(proxy):
    client = proxy(Reply("One\u2028two\x85.", wait=0.2, ending="error"), keep_alive=0.02)
    *written, last = records(ask(client))
    assert written[0]["message"] == {"role": "assistant", "content": ""}
    assert "".join(record["message"]["content"] for record in written) == "One\u2028two\x85."
    assert "out of memory" in last["error"]


def test_an_error_before_the_stream_has_a_status_and_a_text(proxy):
    client = proxy(server={"models": ("a", "b"), "router": True}, api_key="key")
    assert "API key" in ask(client).json()["error"]
    client.headers["authorization"] = "Bearer key"
    unknown = ask(client)
    assert unknown.status_code == 404
    assert "no model 'tiny'" in unknown.json()["error"]
    assert ask(client, model="a", messages="Hi.").json()["error"].startswith("messages:")


def test_loading_succeeds_on_a_server_that_needs_none(proxy):
    client = proxy()
    assert ask(client, messages=[]).json()["done_reason"] == "load"
    assert ask(client, messages=None, keep_alive=0).json()["done_reason"] == "unload"
    assert client.backend.seen == client.backend.others == []


def written_call(arguments):
    writer = OllamaWriter(Conversation((), stream=True))
    events = [CallStart(name="brew", id="call_1"), Fragment(arguments), CallEnd()]
    return b"".join(map(writer.write, events)).decode()


def test_arguments_keep_every_digit_and_stay_on_one_line():
    (line,) = written_call('{\r\n"a": 12345678901234567.89, "b": "\u2028\ud83d"}').splitlines()
    assert '"a": 12345678901234567.89, "b": "\\u2028\\ud83d"}' in line


@pytest.mark.parametrize("arguments", ['{"a": ', "[1]", '{"a": NaN}'])
def test_arguments_that_are_no_object_are_an_error(arguments):
    with pytest.raises(GuaranteeError, match="'brew'"):
        written_call(arguments)
