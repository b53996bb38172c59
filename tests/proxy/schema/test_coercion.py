"""A value of the wrong type with one reading is put right, and nothing else is touched."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.schema.validation import Checked, check

INTEGER, STRING, NULL = {"type": "integer"}, {"type": "string"}, {"type": "null"}


def one(schema, value):
    return check({"properties": {"x": schema}, "required": ["x"]}, f'{{"x": {value}}}')


@pytest.mark.parametrize(
    ("schema", "sent", "expected"),
    [
        (INTEGER, '"3"', "3"),
        (INTEGER, '"3.0"', "3"),
        (INTEGER, '"1e3"', "1000"),
        (INTEGER, '"9007199254740993.0"', "9007199254740993"),
        ({"type": "number"}, '"12345678901234567.890"', "12345678901234567.890"),
        ({"type": "number"}, '"1e999"', "1e999"),
        ({"type": "boolean"}, '"true"', "true"),
        ({"enum": [1, 2]}, '"2"', "2"),
        (STRING, "94110", '"94110"'),
        ({"type": "array", "items": {"type": "number"}}, '["1.50", 2.50]', "[1.50, 2.50]"),
        ({"type": "array", "items": INTEGER}, r'"[1, \"2\"]"', "[1, 2]"),
        ({"anyOf": [INTEGER, NULL]}, '"null"', "null"),
        ({"allOf": [INTEGER, {"minimum": 1}]}, '"2"', "2"),
        ({"additionalProperties": INTEGER}, '{"a": "1"}', '{"a": 1}'),
        ({"patternProperties": {"^n": INTEGER}}, '{"n": "1", "m": "1"}', '{"n": 1, "m": "1"}'),
    ],
)
def test_types_with_one_reading_are_put_right(schema, sent, expected):
    checked = one(schema, sent)
    assert (checked.json, checked.fault) == (f'{{"x": {expected}}}', None)
    assert checked.changes


@pytest.mark.parametrize(
    ("schema", "sent"),
    [
        (INTEGER, "3.0"),
        ({"type": "number"}, "1e999"),
        ({"type": "number", "minimum": 0.1, "maximum": 0.1}, "0.1"),
        ({"type": "string", "nullable": True}, "null"),
        ({"type": ["string", "integer"]}, '"3"'),
        ({"anyOf": [INTEGER, STRING]}, '"3"'),
    ],
)
def test_a_valid_value_is_left_alone(schema, sent):
    assert one(schema, sent) == Checked(f'{{"x": {sent}}}')


@pytest.mark.parametrize(
    ("schema", "sent"),
    [
        (INTEGER, '"3.5"'),
        (INTEGER, '"007"'),
        (INTEGER, '"9007199254740993.5"'),
        (INTEGER, '"1e999999999"'),
        (INTEGER, '"1e99999999999999999999999"'),
        (INTEGER, "null"),
        (STRING, "true"),
        ({"allOf": [INTEGER, {"minimum": 5}]}, '"2"'),
        ({"anyOf": [INTEGER | {"maximum": 5}, STRING]}, "7"),
    ],
)
def test_a_value_with_no_sure_reading_is_a_fault_and_stays_as_written(schema, sent):
    checked = one(schema, sent)
    assert (checked.json, checked.fault.path, checked.changes) == (f'{{"x": {sent}}}', ("x",), ())


def test_two_readings_of_a_union_are_not_chosen_between():
    shapes = [{"a": INTEGER, "b": STRING}, {"a": STRING, "b": INTEGER}]
    union = {"anyOf": [{"properties": shape} for shape in shapes]}
    assert one(union, '{"a": "1", "b": "2"}').fault


def test_the_tag_of_a_union_decides_what_is_coerced():
    shapes = [{"kind": {"const": "n"}, "v": INTEGER}, {"kind": {"const": "s"}, "v": STRING}]
    schema = {"items": {"oneOf": [{"properties": shape} for shape in shapes]}}
    text = '[{"v": "1", "kind": "n"}, {"v": "1", "kind": "s"}]'
    assert check(schema, text).json == text.replace('"1"', "1", 1)


def test_each_change_has_a_phrase():
    checked = check({"properties": {"days": INTEGER, "unit": STRING}}, '{"days":"3","unit":null}')
    assert checked.json == '{"days":3}'
    assert checked.changes == (
        "property 'days': the string '3' was read as an integer",
        "property 'unit': a null was left out, since the property is optional",
    )


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        ('{ "a": null }', "{  }"),
        ('{"a": null, "k": 1.0}', '{"k": 1.0}'),
        ('{"k": 1.0 , "a": null,\n"b": null, "m": 2}', '{"k": 1.0, "m": 2}'),
    ],
)
def test_a_dropped_null_takes_its_comma_along(sent, expected):
    assert check({"properties": {"a": STRING, "b": STRING}}, sent).json == expected


SPELLINGS = ["12345678901234567.89", "1e999", "-0", "1.50", "1E+2", r'"\u00e9\/"', '"é}],"', "{ }"]
VALUES = st.recursive(
    st.sampled_from(SPELLINGS),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{' ,'.join(items)}]")
        | inner.map(lambda value: f'{{"n" :{value}}}')
    ),
    max_leaves=6,
)
GAPS = st.sampled_from(["", " ", "\n\t"])


@given(before=VALUES, after=VALUES, gap=GAPS, number=st.integers())
def test_coercing_one_argument_leaves_every_other_byte(before, after, gap, number):
    def text(n):
        return gap.join(
            ["", "{", '"a":', before, ",", r'"\u006e"', ":", n, ',"z":', after, "}", ""]
        )

    checked = check({"properties": {"n": INTEGER}}, text(json.dumps(str(number))))
    assert checked.json == text(str(number))


@pytest.mark.parametrize("nothing", ["", " \n", "null", "None", "NULL"])
def test_a_word_for_nothing_is_left_out_only_where_it_is_optional_and_no_valid_value(nothing):
    schema = {"properties": {"n": INTEGER, "text": STRING}}
    sent = json.dumps({"n": nothing, "text": nothing})
    assert json.loads(check(schema, sent).json) == {"text": nothing}
    assert check(schema | {"required": ["n"]}, sent).fault.path == ("n",)
    assert check(schema, '{"n": "nil"}').fault.path == ("n",)
