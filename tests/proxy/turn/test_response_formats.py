"""Answers that have to fit a response format."""

import json

import pytest

from parsers import PRESETS
from proxy.errors import GuaranteeError
from proxy.schema.constraint import is_fully_enforced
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
from tests.serving import Answer, events, scores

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


def texts(response):
    deltas = [choice["delta"] for record in events(response) for choice in record["choices"]]
    return [delta["content"] for delta in deltas if delta.get("content")]


def asking(schema):
    wanted = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}
    return {"tools": [], "response_format": wanted, "stream": True}


PIECES = Reply(tokens=[" ", '{"tea":', " ", '"mint", ', '"cups": 2}', "\n"])
SCHEMA = BREW["function"]["parameters"]


def test_an_answer_that_the_constraint_vouches_for_is_streamed(proxy):
    client = proxy(PIECES)
    assert texts(client.send_chat(**asking(SCHEMA))) == ['{"tea":', ' "mint",', ' "cups": 2}']
    assert len(client.backend.seen) == 1


def test_it_is_streamed_with_its_logprobs(proxy):
    response = proxy(PIECES).send_chat(**asking(SCHEMA), logprobs=True)
    assert "".join(score["token"] for score in scores(response)) == FORMATTED.text


def test_it_is_streamed_after_the_reasoning(proxy):
    client = proxy(
        f"So.</think>{FORMATTED.text}", PIECES, server={"template": OPEN_THINKING_TEMPLATE}
    )
    assert len(texts(client.send_chat(**asking(SCHEMA)))) == 3
    assert [bool(seen.schema) for seen in client.backend.seen] == [False, True]


@pytest.mark.parametrize(
    ("script", "kind", "fields"),
    [
        ([PIECES], "openai", asking(SCHEMA)),
        ([PIECES], "llamacpp", asking(SCHEMA | {"minProperties": 1})),
        ([PIECES], "llamacpp", asking(SCHEMA) | {"tools": [BREW]}),
        (
            [Reply("no", status=400), PIECES],
            "llamacpp",
            asking(
                SCHEMA | {"properties": {"tea": {"type": "string", "maxLength": 9}, "cups": {}}}
            ),
        ),
        ([f"```json\n{FORMATTED.text}\n```"], "llamacpp", asking(SCHEMA)),
    ],
    ids=["no constraints", "not enforced", "may call", "refused", "ignored"],
)
def test_any_other_answer_goes_out_whole(proxy, script, kind, fields):
    assert texts(proxy(*script, kind=kind).send_chat(**fields)) == [FORMATTED.text]


@pytest.mark.parametrize("faulty", ['{"tea": "mint"}', '{"tea": "mint", "cups": "2"}'])
def test_a_streamed_answer_that_is_invalid_after_all_ends_in_an_error(proxy, faulty):
    answer = proxy(faulty, FORMATTED.text).chat(**asking(SCHEMA))
    assert (answer.text, answer.finish) == (faulty, None)
    assert "cups" in answer.error


def test_a_streamed_answer_that_the_limit_cuts_ends_in_length(proxy):
    answer = proxy(Reply('{"tea": "mi', finish="length")).chat(**asking(SCHEMA))
    assert answer == Answer('{"tea": "mi', finish="length")


@pytest.mark.parametrize(
    ("member", "is_enforced"),
    [
        ({"type": "string", "maxLength": 20, "description": "Any."}, True),
        ({"type": "string", "enum": ["a"]}, True),
        ({"type": "integer", "minimum": 1}, True),
        ({"anyOf": [{"$ref": "#"}, {"type": "null"}]}, True),
        ({"type": "array", "items": {"type": "object", "additionalProperties": False}}, True),
        ({"type": "string", "maxLength": 9000}, False),
        ({"type": "string", "format": "uuid", "maxLength": 9}, False),
        ({"type": "string", "enum": ["a", "bb"], "maxLength": 1}, False),
        ({"type": "number", "minimum": 1}, False),
        ({"type": "array", "items": {"type": "string", "pattern": "a"}}, False),
        ({"type": "object", "required": ["undeclared"]}, False),
        ({"anyOf": [{"type": "array", "uniqueItems": True}]}, False),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, False),
        (False, False),
    ],
)
def test_which_schemas_a_constraint_enforces(member, is_enforced):
    assert is_fully_enforced({"type": "object", "properties": {"a": member}}) is is_enforced


def test_an_answer_that_leaves_its_prefill_is_an_error():
    messages = [user("Go."), {"role": "assistant", "content": '{"a":'}]
    fields = {"response_format": {"type": "json_object"}, "continue_final_message": True}
    with pytest.raises(GuaranteeError, match="prefill"):
        play("no", '{"b": 1}', messages=messages, tools=[], **fields)


def test_withheld_prose_leaves_the_limit_to_the_answer(proxy):
    client = proxy(Reply(tokens=["So "] * 80), FORMATTED.text)
    assert client.chat(response_format=FORMAT, max_tokens=90) == FORMATTED
    assert client.backend.seen[1].cap == 60


def test_a_short_preamble_and_a_long_answer_are_left_alone():
    fields = {"response_format": FORMAT, "max_tokens": 90}
    assert play("Hmm." * 25 + hermes("ring"), **fields).calls == RUNG.calls
    answer = json.dumps(MINT | {"tea": "mint" * 70})
    assert play(f"\n{answer}", **fields).text == answer


ORDERS = {
    "type": "object",
    "properties": {
        "orders": {"type": "array", "items": {"$ref": "#/$defs/order"}, "minItems": 3},
        "by": {"enum": ["Kim", "Lee"]},
    },
    "required": ["orders", "by"],
    "$defs": {"order": BREW["function"]["parameters"] | {"additionalProperties": False}},
}
ORDERS_FORMAT = {"type": "json_schema", "json_schema": {"name": "x", "schema": ORDERS}}
ORDERED = json.dumps({"orders": [MINT] * 3, "by": "Kim"})


@pytest.mark.parametrize("fence", ["", "```json\n"])
@pytest.mark.parametrize("order", [MINT | {"hot": True}, MINT | {"cups": "many"}])
def test_a_free_answer_is_ended_at_a_fault_that_nothing_later_can_mend(proxy, fence, order):
    client = proxy(fence + json.dumps({"orders": [order] * 20}), ORDERED)
    answer = client.chat(response_format=ORDERS_FORMAT, max_tokens=60)
    assert (answer.text, answer.finish) == (ORDERED, "stop")
    assert 'kind="faulty_answer_cut"} 1.0' in client.get("/metrics").text


@pytest.mark.parametrize(
    "answer",
    [
        {"by": "Lee", "orders": [{"cups": 1, "tea": 'a, "b"}, ['}] * 3},
        {"orders": [MINT | {"cups": "2"}] * 3, "by": "Kim"},
    ],
    ids=["unfinished at each comma", "one that can be converted"],
)
def test_a_sound_free_answer_takes_one_completion(answer):
    assert play(json.dumps(answer), response_format=ORDERS_FORMAT).purposes == ["reply"]


@pytest.mark.parametrize("prose", ['{"by": 1} is wrong, so, ', "{a, b, c} it is, ", "[1, 2], so "])
def test_prose_that_only_begins_like_an_answer_may_lead_to_a_call(prose):
    assert play(prose + hermes("ring"), response_format=ORDERS_FORMAT).calls == RUNG.calls
