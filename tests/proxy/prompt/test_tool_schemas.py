"""Every name, type and description of a tool reaches the model, and nothing needless does."""

import json
from functools import partial

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from proxy.conversation import Conversation, FoundTools, Message, Tool
from proxy.errors import RequestError
from proxy.prompt.quirks import Quirk
from tests.proxy.prompt.building import asked, build, builder_of
from tests.proxy.prompt.schema_facts import (
    PLACE,
    SCHEMAS,
    fields,
    listed,
    lost,
    prompt_with,
    raw_prompt_with,
    typed,
)
from tests.samples import SHARED_TEMPLATES, TEMPLATE, needs_shared


def notation(member):
    """A template that prints each parameter `p`, named `key`, in a way of its own."""
    tool = (
        "{%- macro show(schema) %}{% for key, p in (schema.properties or {}).items() %}"
        f"{member}; {{% endfor %}}{{% endmacro -%}}"
        "{{- 'tool ' + tool.function.name + ', description: ' + tool.function.description -}}"
        "({{ show(tool.function.parameters) }}) required: {{ tool.function.parameters.required }}"
    )
    return TEMPLATE.replace("{{- tool | tojson ~ '\\n' -}}", tool)


WHOLE = "{{ key }}: type {{ p.type }} {{ p.enum }} {{ p.description }} ({{ show(p) }})"
NOTATIONS = {
    "no items": notation(WHOLE),
    "no keywords": notation(f"{{% if key not in ('type', 'description') %}}{WHOLE}{{% endif %}}"),
    "no descriptions": notation("{{ key }}: {{ p.type }}"),
    "no types": notation("{{ key }} {{ p.description }}"),
    "types twice": notation(WHOLE + "{{ p.type }}"),
    "nothing long": notation(WHOLE.replace("show(p)", "show(p) if show(p) | length < 40")),
    "needs both": notation("{{ key + ': ' + p.type + ' ' + p.description }}"),
}


def check(source, schema):
    assert lost(partial(prompt_with, source), schema) == []
    if not lost(partial(raw_prompt_with, source), schema):
        assert prompt_with(source, schema) == raw_prompt_with(source, schema)


@pytest.mark.parametrize("source", NOTATIONS.values(), ids=NOTATIONS)
def test_a_notation_loses_nothing_and_is_left_alone_where_it_would_not(source):
    for schema in SCHEMAS.values():
        check(source, schema)


@needs_shared
@pytest.mark.parametrize("path", SHARED_TEMPLATES, ids=lambda path: path.stem)
def test_nor_does_a_real_template(path):
    source = path.read_text()
    has_a_notation = Quirk.SIMPLE_SCHEMAS in builder_of(source).quirks
    for name in SCHEMAS if has_a_notation else ["cycle"]:
        if Quirk.NO_TOOLS in builder_of(source).quirks:
            assert lost(partial(prompt_with, source), SCHEMAS[name]) == []
        else:
            check(source, SCHEMAS[name])


def test_a_name_is_not_taken_for_shown_because_the_word_stands_elsewhere():
    schema = fields(type=typed("integer"), tea=typed("string", "Its type."))
    prompt = prompt_with(NOTATIONS["no keywords"], schema)
    assert '{"properties": {"type": {"type": "integer"}}, "required": ["type"]}' in prompt
    assert "tea: type string  Its type." in prompt


def test_a_parameter_keeps_the_templates_notation_as_far_as_it_can():
    to = {"anyOf": [{"$ref": "#/$defs/P"}, typed("null")], "description": "Where."}
    schema = fields(to=to, ids=typed("array", items=typed("integer"))) | {"$defs": {"P": PLACE}}
    prompt = prompt_with(NOTATIONS["no items"], schema)
    assert "to: type object  Where. Wplace (Wcity: type string  Wtown ()" in prompt
    assert 'ids: type array  Schema: {"type": "array", "items": {"type": "integer"}}' in prompt
    assert "$defs" not in prompt


def test_a_reference_to_another_parameter_is_followed():
    schema = fields(start=PLACE, end={"$ref": "#/properties/start"})
    assert prompt_with(NOTATIONS["no items"], schema).count("Wcity: type string") == 2


def test_a_tool_with_no_description_or_parameters_does_not_break_the_template():
    prompt = build(NOTATIONS["no items"], [asked("Go.")], tools=[Tool.of("ring", None, None)])
    assert "tool ring, description: ()" in prompt.text


def test_a_tool_that_takes_the_template_past_its_limits_is_the_requests_fault():
    source = notation("{{ key }} {{ p.description }} {{ 'x' * p.maxLength | default(0) }}")
    with pytest.raises(RequestError, match="size limit"):
        prompt_with(source, fields(tea=typed("string", maxLength=1 << 40)))


def to(name):
    return {"$ref": f"#/$defs/{name}"}


def printed_schema(schema):
    line = prompt_with(TEMPLATE, schema).partition("Tools:\n")[2].partition("\n")[0]
    return json.loads(line)["function"]["parameters"]


@pytest.mark.parametrize(
    ("start", "kept"),
    [
        (typed("string"), []),
        (to("Leaf"), ["Leaf"]),
        (to("Ring"), ["Ring", "Leaf"]),
        (to("Ring/properties/leaf"), ["Ring", "Leaf"]),
        (to("a~1b%20c"), ["a/b c"]),
        ({"if": {"items": [to("Leaf")]}}, ["Leaf"]),
        ({"discriminator": {"mapping": {"x": "#/$defs/Leaf"}}}, ["Leaf"]),
        ({"default": to("Leaf")}, []),
        ({"$ref": "#anchor"}, ["Ring", "Leaf", "a/b c"]),
        ({"$ref": "#/$defs"}, ["Ring", "Leaf", "a/b c"]),
    ],
)
def test_only_the_definitions_that_a_tool_reaches_are_printed(start, kept):
    definitions = {"Ring": fields(next=to("Ring"), leaf=to("Leaf")), "Leaf": PLACE, "a/b c": {}}
    printed = printed_schema({"$defs": definitions} | fields(start=start))
    assert printed.get("$defs", {}) == {name: definitions[name] for name in kept}
    assert list(printed) == ["$defs", "type", "properties", "required"][not kept :]


def test_nor_are_others_printed_for_a_found_tool_or_a_response_format():
    schema = fields(tea=typed("string")) | {"definitions": {"P": PLACE}}
    tools = (
        Tool.of("find", "Finds.", schema),
        Tool(Tool.of("x", "X.", schema).entry, deferred=True),
    )
    messages = (Message("user", ("Go.", FoundTools(("x",)))),)
    prompt = builder_of(TEMPLATE).build(Conversation(messages, tools=tools, response_schema=schema))
    assert prompt.text.count('"tea"') == 6
    assert "Wcity" not in prompt.text
    assert "definitions that no parameter refers to are left out" in prompt.adaptations


def test_a_deep_definition_that_refers_to_itself_is_spelled_out():
    node = to("Deep")
    for level in range(12):
        node = fields(**{f"Wlevel{chr(97 + level)}": node})
    schema = fields(Wtop=to("Deep")) | {"$defs": {"Deep": node}}
    assert lost(partial(prompt_with, NOTATIONS["no items"]), schema) == []


@st.composite
def schemas(draw, depth=2):
    def word():
        return "W" + draw(st.text("abcdefgh", min_size=7, max_size=7))

    about = word() if draw(st.booleans()) else None
    shape = draw(st.sampled_from(["leaf", "fields", "list", "union"] if depth else ["leaf"]))
    if shape == "leaf":
        return typed(draw(st.sampled_from(["string", "integer", "boolean"])), about)
    inner = [draw(schemas(depth - 1)) for _ in range(draw(st.integers(1, 3)))]
    if shape == "fields":
        names = [draw(st.sampled_from([word(), "type", "description", "items"])) for _ in inner]
        return fields(about, **dict(zip(names, inner, strict=True)))
    if shape == "list":
        return listed(inner[0], about)
    return {"anyOf": [*inner, typed("null")]}


@settings(max_examples=25, derandomize=True, deadline=None, phases=[Phase.generate])
@given(st.sampled_from(list(NOTATIONS)), schemas(), schemas())
def test_no_schema_loses_anything(name, first, second):
    assert lost(partial(prompt_with, NOTATIONS[name]), fields(Wa=first, type=second)) == []


def test_a_name_is_not_taken_for_shown_because_others_are_marked_with_it():
    mark = "{{ 'required' if key in schema.required }}"
    source = notation("{{ key if key != 'required' }}: {{ p.type }} {{ p.description }} " + mark)
    schema = fields(tea=typed("string"), required=typed("boolean"))
    assert '{"required": {"type": "boolean"}}' in prompt_with(source, schema)


def test_short_names_that_are_shown_are_not_taken_for_hidden_by_their_blanks():
    source = notation("{{ key if key | length < 8 else 'a' }}: {{ p.type }} {{ p.description }}")
    schema = fields(a=typed("string"))
    assert prompt_with(source, schema) == raw_prompt_with(source, schema)
