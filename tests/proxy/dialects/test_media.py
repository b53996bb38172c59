"""Pictures and sounds: only inline data goes on, and none in the past ends a conversation."""

import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.conversation import Media
from proxy.dialects.chat.dialect import CHAT
from proxy.dialects.media import Unusable, inline
from proxy.dialects.messages.dialect import MESSAGES
from proxy.errors import RequestError
from proxy.settings import Settings
from tests.proxy.dialects.exchange import (
    PNG,
    PNG_URL,
    STATELESS,
    WAV,
    assistant,
    read,
    tool_result,
    tool_use,
)
from tests.samples import called, result, user

PICTURE = Media("image", "image/png", PNG)
ADDRESS = "https://pictures.invalid/cat.png"


def chat_image(url):
    return {"type": "image_url", "image_url": {"url": url}}


def responses_image(url):
    return {"type": "input_image", "image_url": url}


def messages_image(url):
    source = {"type": "url", "url": url}
    if url.startswith("data:"):
        source = {"type": "base64", "media_type": "image/png", "data": url.partition(",")[2]}
    return {"type": "image", "source": source}


def chat_result(block):
    return [called(("t1", "look", {})), result("t1", [block])]


def responses_result(block):
    asked = {"type": "function_call", "call_id": "t1", "name": "look", "arguments": "{}"}
    return [asked, {"type": "function_call_output", "call_id": "t1", "output": [block]}]


def messages_result(block):
    return [assistant([tool_use("look")]), user([tool_result([block])])]


each_dialect = pytest.mark.parametrize(
    ("dialect", "key", "image", "with_result"),
    [
        (CHAT, "messages", chat_image, chat_result),
        (STATELESS, "input", responses_image, responses_result),
        (MESSAGES, "messages", messages_image, messages_result),
    ],
    ids=["chat", "responses", "messages"],
)


@each_dialect
def test_an_image_keeps_its_place_in_a_message_and_a_result(dialect, key, image, with_result):
    words = [{"type": "text", "text": text} for text in ("Is", "red?")]
    history = [user([words[0], image(PNG_URL), words[1]]), *with_result(image(PNG_URL))]
    asked, _, answered = read(dialect, **{key: history}).messages
    assert asked.parts == ("Is", PICTURE, "red?")
    assert (answered.role, answered.parts) == ("tool", (PICTURE,))


@each_dialect
def test_an_address_is_refused_only_in_the_message_to_be_answered(dialect, key, image, with_result):
    remote = user([{"type": "text", "text": "See."}, image(ADDRESS)])
    with pytest.raises(RequestError, match="inline"):
        read(dialect, **{key: [remote]})
    for history in (
        [remote, assistant("No."), user("Why?")],
        [remote, user("Never mind.")],
        [user("Look."), *with_result(image(ADDRESS))],
    ):
        conversation = read(dialect, **{key: history})
        assert "[image left out" in str(conversation.messages)
        assert ADDRESS not in str(conversation)
        assert len(conversation.notes) == 1


def test_a_sound_is_read():
    block = {"type": "input_audio", "input_audio": {"data": WAV, "format": "wav"}}
    (message,) = read(CHAT, messages=[user([block])]).messages
    assert message.parts == (Media("audio", "audio/wav", WAV),)


@pytest.mark.parametrize(
    "source",
    [
        PNG,
        PNG.rstrip("="),
        PNG.replace("/", "_").replace("+", "-"),
        f" {PNG[:8]}\r\n{PNG[8:]}\n",
        f"DATA:image/jpeg;charset=utf-8;BASE64,{PNG}",
        "data:;base64," + PNG.replace("=", "%3D"),
    ],
)
def test_every_usual_spelling_gives_the_same_picture(source):
    assert inline(source) == PICTURE


@pytest.mark.parametrize(
    "source", [ADDRESS, "file:///cat.png", "//host/cat.png", "data:image/png,raw", "é", "=", "", 5]
)
def test_what_is_not_inline_data_is_a_note(source):
    assert isinstance(inline(source), Unusable)


@given(st.text(), st.text())
def test_only_clean_base64_and_a_plain_type_are_ever_passed_on(source, media_type):
    found = inline(source, "image", media_type)
    if isinstance(found, Media):
        assert base64.b64decode(found.data, validate=True)
        assert found.media_type.startswith("image/")


def test_the_size_limit_refuses_a_new_image_and_notes_an_old_one():
    size, message = len(base64.b64decode(PNG)), user([chat_image(PNG_URL)])
    assert read(CHAT, Settings(max_image_bytes=size), messages=[message]).messages[0].media
    small = Settings(max_image_bytes=size - 1)
    with pytest.raises(RequestError, match="max_image_bytes"):
        read(CHAT, small, messages=[message])
    old = read(CHAT, small, messages=[message, assistant("Red."), user("Sure?")]).messages[0]
    assert "max_image_bytes" in old.text
    assert not old.media


def test_old_images_give_way_a_batch_at_a_time():
    limit, history, shown = Settings(max_images=4), [user("Watch.")], []
    for _ in range(9):
        history += chat_result(chat_image(PNG_URL))
        results = read(CHAT, limit, messages=history).messages[2::2]
        shown.append("".join("x" if message.media else "." for message in results))
    assert shown[3:] == ["xxxx", "..xxx", "..xxxx", "....xxx", "....xxxx", "......xxx"]


def test_the_latest_message_keeps_all_its_images_or_is_refused():
    limit, past = Settings(max_images=4), [user([chat_image(PNG_URL)]), assistant("Red.")]
    messages = read(CHAT, limit, messages=[*past, user([chat_image(PNG_URL)] * 4)]).messages
    assert [len(message.media) for message in messages] == [0, 0, 4]
    with pytest.raises(RequestError, match="max_images"):
        read(CHAT, limit, messages=[user([chat_image(PNG_URL)] * 5)])
