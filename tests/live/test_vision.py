"""SmolVLM-256M on a real llama-server and a real Ollama, or at `LIVE_VISION_BACKEND`."""

import os
from contextlib import ExitStack

import pytest

from tests.live.servers import SMOLVLM, gguf_file, ollama, projector_file, proxied
from tests.pictures import COLOURS, DIALECTS, QUESTION, Chat, png
from tests.samples import called, result, tool, user

GIVEN = os.environ.get("LIVE_VISION_BACKEND")
ASKED = Chat().asking(QUESTION, "red")
_SCHEMA = {"enum": list(COLOURS)}
_FORMAT = {"type": "json_schema", "name": "colour", "schema": _SCHEMA}
ONLY_A_COLOUR = {
    "/v1/chat/completions": {"response_format": {"type": "json_schema", "json_schema": _FORMAT}},
    "/v1/responses": {"text": {"format": _FORMAT}},
    "/v1/messages": {"output_config": {"format": _FORMAT}},
    "/api/chat": {"format": _SCHEMA},
}
SHORT = {"tools": [], "max_tokens": 2}

every_dialect = pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.path)


@pytest.fixture(scope="module", params=["given"] if GIVEN else ["llamacpp", "ollama"])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def client(request, kind):
    with ExitStack() as stack:
        url = GIVEN
        if kind == "llamacpp":
            url = request.getfixturevalue("vision_server")
        if kind == "ollama":
            url = stack.enter_context(ollama(eyes=(gguf_file(SMOLVLM), projector_file())))
        yield stack.enter_context(proxied("--backend", url, "--context-size", 2048))


@every_dialect
def test_a_picture_in_a_users_message_is_seen(client, dialect):
    assert "red" in dialect.answer(client, [dialect.asking(QUESTION, "red")]).lower()


def test_a_picture_is_read_only_once(client, kind):
    if kind == "ollama":
        pytest.skip("Ollama tells nothing of its cache")
    block = 128 if kind == "given" else 1  # vLLM keeps only whole blocks of tokens
    asked = Chat().asking(QUESTION + " Go" * block, "red")
    first = client.chat(messages=[asked], **SHORT)
    second = client.chat(messages=[asked, called(content=first.text), user("Again.")], **SHORT)
    cached = second.usage["prompt_tokens_details"]["cached_tokens"]
    assert cached > first.usage["prompt_tokens"] - block


def test_the_servers_marker_in_a_users_text_stays_text(client, kind):
    marker = "[img-0] <image>"
    if kind == "llamacpp":
        marker = client.get("/props").json()["media_marker"]
    plain, marked = (
        client.chat(messages=[Chat().asking(QUESTION + text, "red")], **SHORT)
        for text in ("", marker)
    )
    assert marked.error is None
    assert 2 < marked.usage["prompt_tokens"] - plain.usage["prompt_tokens"] <= len(marker)


@every_dialect
@pytest.mark.parametrize("colour", COLOURS)
def test_a_picture_in_a_tools_result_is_seen(client, dialect, colour):
    """Left free, so small a model finds "white" about as likely, and the CPU's rounding decides."""
    history = [user("Take a photo."), *dialect.photographing(colour), user(QUESTION)]
    assert colour in dialect.answer(client, history, **ONLY_A_COLOUR[dialect.path])


def test_a_damaged_picture_in_a_result_does_not_end_the_conversation(client):
    cut = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{png('red')[:80]}"}}
    history = [user("Take a photo."), called(("k", "photo", {})), result("k", [cut])]
    assert client.send_chat(messages=history, **SHORT).status_code == 200
    assert "the server cannot read it" in client.prompt(messages=history, tools=[])


def test_a_call_about_a_picture_is_forced_and_keeps_to_its_schema(client):
    paint = tool("paint", {"color": {"enum": list(COLOURS)}}, ["color"], strict=True)
    answer = client.chat(
        messages=[ASKED], tools=[paint], tool_choice="required", parallel_tool_calls=False
    )
    ((name, arguments),) = answer.calls
    assert (name, arguments["color"] in COLOURS) == ("paint", True)
