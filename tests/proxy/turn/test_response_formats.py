"""Answers that have to fit a response format."""

import json

import pytest

from tests.fake_server import Reply
from tests.proxy.turn.answers import RUNG, added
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
    client = proxy('{"tea": "mint"}', json.dumps(MINT))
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
