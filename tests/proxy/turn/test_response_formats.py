"""Answers that have to fit a response format."""

import json

import pytest

from parsers import PRESETS
from tests.fake_server import Reply
from tests.proxy.turn.answers import RUNG, added
from tests.proxy.turn.playing import play, written
from tests.samples import (
    BREW,
    MINT,
    OPEN_THINKING_TEMPLATE,
    hermes,
    user,
)
from tests.serving import Answer

FORMAT = {
    "type": "json_schema",
    "json_schema": {"name": "x", "schema": BREW["function"]["parameters"]},
}
FORMATTED = Answer(json.dumps(MINT), finish="stop")


def test_a_response_format_is_shown_constrained_and_validated(proxy, stream):
    client = proxy("Mint." if stream else '{"tea": "mint"}', json.dumps(MINT))
    assert client.chat(tools=[], response_format=FORMAT, stream=stream) == FORMATTED
    assert '"cups": {"type": "integer"}' in client.backend.seen[0].prompt
    assert all(seen.schema for seen in client.backend.seen)
    assert (
        "'cups'" in proxy('{"tea": ""}').chat(tools=[], response_format=FORMAT, stream=stream).error
    )


def test_with_tools_a_response_format_binds_only_the_answer(proxy, stream):
    fenced = f"```json\n{json.dumps(MINT)}\n```"
    client = proxy(f"Ringing.{hermes('ring')}", fenced, "Two mints.", json.dumps(MINT))
    answers = [client.chat(response_format=FORMAT, stream=stream) for _ in range(3)]
    assert answers == [RUNG, FORMATTED, FORMATTED]
    assert [bool(seen.schema) for seen in client.backend.seen] == [False, False, False, True]


def test_a_response_format_waits_for_the_reasoning(proxy):
    client = proxy(
        "So.</think>Mint.", json.dumps(MINT), server={"template": OPEN_THINKING_TEMPLATE}
    )
    answer = client.chat(tools=[], response_format=FORMAT)
    assert (answer.reasoning, answer.text) == ("So.", FORMATTED.text)
    assert added(client)[1].endswith("So.</think>")


@pytest.mark.parametrize("script", [['"a": 1}'], ["no", Reply('{"a": 1}')]])
def test_a_formatted_answer_goes_on_from_its_prefill(proxy, script):
    messages = [user("Go."), {"role": "assistant", "content": "{"}]
    fields = {"response_format": {"type": "json_object"}, "continue_final_message": True}
    assert proxy(*script).chat(messages=messages, tools=[], **fields).text == '"a": 1}'


@pytest.mark.parametrize("name", ["hermes", "qwen3-coder", "mistral", "kimi-k2"])
@pytest.mark.parametrize(("before", "after"), [("Approved.\n", ""), ("", "\nApproved.")])
def test_prose_that_was_withheld_is_not_replayed(name, before, after):
    fmt = PRESETS[name]
    reply = before + written(fmt, ("brew", MINT)) + after
    played = play(reply, format=name, response_format=FORMAT)
    assert (played.text, played.calls) == ("", [("brew", MINT)])
    assert "mint" in played.ended.said.text
    assert "Approved" not in played.ended.said.text


def test_the_reasoning_before_withheld_prose_is_still_replayed():
    reply = f"So.</think>Approved.{hermes('ring')}"
    played = play(reply, template=OPEN_THINKING_TEMPLATE, response_format=FORMAT)
    assert played.ended.said.text.endswith(f"So.</think>{hermes('ring')}")
