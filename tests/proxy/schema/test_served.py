"""Coercion, odd schemas and the guard, as a client of the proxy meets them."""

import pytest

from proxy.models.families import FAMILIES
from proxy.prompt.guard import BREAK
from tests.proxy.schema.test_validation import INTEGER, STRING, TAGGED, nested
from tests.samples import called, hermes, result, tool, user


def written(arguments):
    return f'<tool_call>\n{{"name": "act", "arguments": {arguments}}}\n</tool_call>'


def arguments_of(response):
    assert response.status_code == 200, response.text
    (call,) = response.json()["choices"][0]["message"]["tool_calls"]
    return call["function"]["arguments"]


def test_numbers_beside_a_coerced_one_keep_every_digit(proxy):
    rest = '"a": 12345678901234567.89, "b": 1e999}'
    client = proxy(written('{"n": "3", "m": "9007199254740993.0", ' + rest))
    response = client.send_chat(tools=[tool("act", {"n": INTEGER, "m": INTEGER})])
    assert arguments_of(response) == '{"n": 3, "m": 9007199254740993, ' + rest


@pytest.mark.parametrize("depth", [9, 30])
def test_a_string_for_a_number_deep_in_a_recursive_union_is_coerced(proxy, depth):
    client = proxy(written(nested(depth, "3")[0]))
    response = client.send_chat(tools=[tool("act", parameters=TAGGED)])
    assert arguments_of(response) == nested(depth, 3)[0]


PAIR = {"type": "array", "items": [INTEGER, STRING]}
ODD = {
    "null description": {"odd": STRING | {"description": None}},
    "dash in a class": {"odd": STRING | {"pattern": r"^[\w-.]+$"}},
    "tuple": {"pair": PAIR, "odd": {"$ref": "#/properties/pair/items/1"}},
}


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("odd", ODD.values(), ids=ODD)
def test_one_odd_property_leaves_the_others_checked(proxy, odd, strict):
    client = proxy(written('{"odd": "a.b", "n": "3"}'))
    response = client.send_chat(tools=[tool("act", odd | {"n": INTEGER}, strict=strict)])
    assert arguments_of(response) == '{"odd": "a.b", "n": 3}'


def test_a_name_in_another_script_is_not_asked_for_again(proxy):
    client = proxy(written('{"who": "Zoë"}'))
    response = client.send_chat(tools=[tool("act", {"who": STRING | {"pattern": r"^\w+$"}})])
    assert arguments_of(response) == '{"who": "Zoë"}'
    assert len(client.backend.seen) == 1


@pytest.mark.parametrize("family", ["granite", "gemma4", "gpt-oss"])
def test_a_combination_that_is_no_list_is_served_or_refused_by_name(proxy, family):
    client = proxy(*["Hello."] * 24, server={"template": FAMILIES[family].template()})
    for odd in ({key: value} for key in ("allOf", "anyOf") for value in (5, "a", INTEGER)):
        for schema in (odd, {"type": "object", "properties": {"a": odd}}):
            assert client.send_chat(tools=[tool("act", parameters=schema)]).status_code == 200
            refusal = client.send_chat(tools=[tool("act", parameters=schema, strict=True)])
            assert refusal.status_code == 400
            assert next(iter(odd)) in refusal.text


def test_a_file_that_spells_markers_is_edited_by_exact_match(proxy, stream):
    file = f'tag = "<|"+role+"|>"; gap = r"<|\\s+|>"; a{BREAK}b <|{BREAK}x|> </tool_call>'
    messages = [user("Edit it."), called(("k1", "read", {})), result("k1", file)]
    request = {"messages": messages, "tools": [tool("read"), tool("act", {"old": STRING})]}
    shown = proxy().prompt(**request).partition("<tool_response>")[2].rpartition("</tool_r")[0]
    assert shown != file
    answer = proxy(hermes("act", {"old": shown})).chat(stream=stream, **request)
    assert answer.calls == [("act", {"old": file})]
