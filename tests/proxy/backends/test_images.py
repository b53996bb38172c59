"""Pictures and sounds on their whole way, from each dialect to each server that can see."""

import base64
import json
import logging

import pytest

from proxy.backends.base import TOKENS_FOR_MEDIA
from proxy.prompt import wording
from tests.fake_server import MARKER, PLACEHOLDER, Reply
from tests.pictures import DIALECTS, picture, png
from tests.samples import BREW, MINT, STRICT_BREW, TEMPLATE, called, hermes, result, user

RED, BLUE = png("red"), png("blue")
PLACES = {"llamacpp": MARKER, "ollama": "[img-", "vllm": PLACEHOLDER, "sglang": PLACEHOLDER}
# It has room for a picture in a user's message, but not in a result.
SEEING_TEMPLATE = TEMPLATE.replace(
    "{{- message.content or '' -}}",
    """{%- if message.content is string or not message.content -%}{{- message.content or '' -}}
    {%- else -%}{%- for part in message.content -%}
      {{- '<image>' if part.type == 'image' else part.text -}}
    {%- endfor -%}{%- endif -%}""",
)
SEEING = {"template": SEEING_TEMPLATE, "modalities": ("vision",)}
LOOK = [user([picture("red"), {"type": "text", "text": "Brew this."}])]

every_server = pytest.mark.parametrize("kind", PLACES)


@every_server
def test_every_dialect_shows_a_picture_in_a_message_and_in_a_result(proxy, kind):
    client = proxy("Blue.", kind=kind, server=SEEING)
    for dialect in DIALECTS:
        history = [dialect.asking("Is it like this?", "red"), *dialect.photographing("blue")]
        assert dialect.answer(client, history) == "Blue."
        seen = client.backend.seen[-1]
        assert seen.media == [RED, BLUE], dialect.path
        assert seen.prompt.count(PLACES[kind]) == 2
        assert seen.prompt.rindex(PLACES[kind]) > seen.prompt.index("<tool_response>")


@pytest.mark.parametrize("kind", ["vllm", "sglang"])
def test_a_result_with_no_room_for_its_picture_is_followed_by_a_user_turn(proxy, kind):
    history = [user("Look."), called(("k", "ring", {})), result("k", [picture("blue")])]
    prompt = proxy(kind=kind, server=SEEING).prompt(messages=history)
    last_turn = prompt.partition("</tool_response><|im_end|>\n")[2]
    assert last_turn.startswith("<|im_start|>user\n")
    assert PLACEHOLDER in last_turn


@every_server
def test_a_forced_call_is_mended_with_the_picture_in_sight(proxy, kind):
    faulty = '{"tea": "mint", "cups": "many"}}\n</tool_call>'
    client = proxy(
        lambda seen: json.dumps(MINT) if seen.schema else faulty, kind=kind, server=SEEING
    )
    choice = {"type": "function", "function": {"name": "brew"}}
    answer = client.chat(messages=LOOK, tools=[STRICT_BREW], tool_choice=choice)
    assert answer.calls == [("brew", MINT)]
    first, *mendings = client.backend.seen
    assert mendings
    assert all(seen.media == [RED] for seen in (first, *mendings))


@every_server
def test_a_call_about_a_picture_is_answered_in_a_prompt_that_extends_the_first(proxy, kind):
    client = proxy(hermes("brew", MINT), "Done.", kind=kind, server=SEEING)
    assert client.chat(messages=LOOK, tools=[BREW]).calls == [("brew", MINT)]
    history = [*LOOK, called(("k", "brew", MINT)), result("k", [picture("blue")])]
    assert client.chat(messages=history, tools=[BREW]).text == "Done."
    first, second = client.backend.seen[:2]
    assert second.prompt.startswith(first.prompt)
    assert second.media == [RED, BLUE]


@every_server
def test_a_servers_marker_stays_text_wherever_a_client_puts_it(proxy, kind):
    marker = PLACES[kind].replace("[img-", "[img-0]")
    client = proxy(kind=kind, server=SEEING)
    history = [user(marker), called(("k", "note", {"text": marker})), result("k", marker), *LOOK]
    described = {"type": "function", "function": {"name": "note", "description": marker}}
    assert client.chat(messages=history, tools=[described]).text == "Hello."
    prompt = client.backend.seen[0].prompt
    assert prompt.count(marker) == 1
    assert prompt.index(marker) > prompt.index("</tool_response>")


@pytest.mark.parametrize(
    ("kind", "server"),
    [
        ("llamacpp", {"template": SEEING_TEMPLATE}),
        ("tgi", SEEING),
        ("vllm", {"modalities": ("vision",)}),
    ],
    ids=["a blind model", "a blind server", "a template with no placeholder"],
)
def test_a_picture_that_cannot_be_shown_becomes_a_note(proxy, kind, server):
    client = proxy(kind=kind, server=server)
    assert client.chat(messages=LOOK).text == "Hello."
    (seen,) = client.backend.seen
    assert wording.UNSEEN["image"] in seen.prompt
    assert RED not in json.dumps(seen.body)


@every_server
def test_no_address_reaches_a_server(proxy, kind):
    client = proxy(kind=kind, server=SEEING)
    remote = user([{"type": "image_url", "image_url": {"url": "http://pictures.invalid/a.png"}}])
    refused = client.send_chat(messages=[remote])
    assert (refused.status_code, client.backend.seen) == (400, [])
    assert "inline" in refused.text
    assert client.chat(messages=[remote, called(content="No."), *LOOK]).text == "Hello."
    assert client.backend.seen[0].media == [RED]
    assert "pictures.invalid" not in json.dumps(client.backend.seen[0].body)


def unable_to_read(data, status):
    return lambda seen: Reply("Failed to load", status=status) if data in seen.media else "Hello."


@pytest.mark.parametrize(("kind", "status"), [("llamacpp", 400), ("ollama", 500)])
def test_a_past_picture_that_the_server_cannot_read_becomes_a_note(proxy, kind, status, stream):
    client = proxy(unable_to_read(BLUE, status), kind=kind, server=SEEING, warm_cache=False)
    seen = client.backend.seen
    history = [called(("k", "ring", {})), result("k", [picture("blue")]), *LOOK]
    assert client.chat(messages=history, stream=stream).text == "Hello."
    assert seen[-1].media == [RED]
    assert "the server cannot read it" in seen[-1].prompt
    seen.clear()
    client.chat(messages=[*history, called(content="Hello."), user("Go on.")], stream=stream)
    assert [each.media for each in seen] == [[RED]]


def test_a_new_picture_that_the_server_cannot_read_is_the_senders_to_correct(proxy):
    client = proxy(unable_to_read(RED, 500), kind="ollama", server=SEEING)
    for _ in range(2):
        refused = client.send_chat(messages=LOOK)
        assert (refused.status_code, "image/png" in refused.text) == (400, True)
    assert client.chat(messages=[*LOOK, user("Never mind.")]).text == "Hello."


@pytest.mark.parametrize("failures", [1, 2], ids=["once", "for a while"])
def test_a_failure_with_another_cause_costs_no_picture(proxy, failures):
    script = [Reply("out of memory", status=500)] * failures
    client = proxy(*script, "Hello.", server=SEEING, warm_cache=False)
    history = [*LOOK, called(content="Red."), user("Sure?")]
    assert client.send_chat(messages=history).status_code == 502
    assert client.chat(messages=history).text == "Hello."
    assert client.backend.seen[-1].media == [RED]


def test_llama_server_hears_a_sound_beside_a_picture(proxy):
    sound = base64.b64encode(b"RIFF\0\0\0\0WAVEfmt ").decode()
    heard = user([{"type": "input_audio", "input_audio": {"data": sound, "format": "wav"}}])
    messages = [heard, called(content="A bell."), *LOOK]
    client = proxy(server={"modalities": ("vision", "audio")})
    client.chat(messages=messages)
    assert client.backend.seen[0].media == [sound, RED]
    deaf = proxy(server={"modalities": ("vision",)})
    deaf.chat(messages=messages)
    assert deaf.backend.seen[0].media == [RED]
    assert wording.UNSEEN["audio"] in deaf.backend.seen[0].prompt


@every_server
def test_a_count_allows_for_a_picture_and_no_log_holds_it(proxy, kind, caplog):
    caplog.set_level(logging.DEBUG)
    client = proxy(kind=kind, server=SEEING)
    dialect = next(each for each in DIALECTS if each.path == "/v1/messages")
    messages = [dialect.asking("Hi.", "red")]
    counted = client.post("/v1/messages/count_tokens", json={"model": "any", "messages": messages})
    assert 0 < counted.json()["input_tokens"] - TOKENS_FOR_MEDIA < 40
    dialect.answer(client, messages)
    logged = str([vars(record) for record in caplog.records])
    assert "prompt_tokens" in logged
    assert RED[-40:] not in logged
