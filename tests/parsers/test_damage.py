"""One damaged marker gives the right call, a wreck to ask about, or text: never another call."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parsers import PRESETS, Call, Invocation, Malformed, Parser, parse, write_calls
from tests.parsers.damage import damaged

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
TOOLS = {
    "brew": {"properties": {"tea": STRING, "cups": INTEGER, "pot": STRING}, "required": ["tea"]},
    "note": {"properties": {"text": STRING}},
}
WORDS = ("brew", "note", "tea", "cups", "pot", "text")

formats = pytest.mark.parametrize("fmt", PRESETS.values(), ids=PRESETS)
words = st.sampled_from(["earl grey", "a < b", "São Tomé", "x.py", 'say "hi"'])
brews = st.fixed_dictionaries({"tea": words, "cups": st.integers(0, 99)}, optional={"pot": words})
notes = st.fixed_dictionaries({"text": words | st.just("one\ntwo")})


def found(fmt, chunks):
    parser = Parser(fmt, TOOLS)
    events = [event for chunk in chunks for event in parser.feed(chunk)] + parser.finish()
    return [event for event in events if isinstance(event, Call | Malformed)]


@formats
@settings(max_examples=25)
@given(brew=brews, note=notes, count=st.integers(1, 2), random=st.randoms(use_true_random=True))
def test_a_damaged_marker_never_gives_another_call(fmt, brew, note, count, random):
    calls = [Invocation("brew", brew), Invocation("note", note)][: count if fmt.parallel else 1]
    meant = {call.name: call.arguments for call in calls}
    texts = list(damaged(write_calls(fmt, calls), WORDS))
    for text in random.sample(texts, min(len(texts), 2)):
        results = found(fmt, [text])
        assert found(fmt, text) == results, text
        names = [result.name for result in results if result.name in meant]
        assert names == [name for name in meant if name in names], text
        for result in results:
            if isinstance(result, Call):
                assert json.loads(result.arguments) == meant.get(result.name), text
            else:
                assert json.loads(result.sound).items() <= meant.get(result.name, {}).items(), text


@formats
@pytest.mark.parametrize("before", ["", "On it.\n"])
def test_a_well_formed_call_needs_no_repair(fmt, before):
    calls = [Invocation("brew", {"tea": "mint"}), Invocation("note", {})][: 1 + fmt.parallel]
    events = parse(fmt, before + write_calls(fmt, calls), TOOLS)
    read = [event for event in events if isinstance(event, Call)]
    assert before or len(read) == len(calls)  # a call with no marker may not follow prose
    assert [call for call in read if call.repairs or not call.arguments_at] == []


def test_a_wreck_that_ends_a_list_ends_the_reading():
    [wreck] = found(PRESETS["pythonic"], ['[brew(tea="x"cups=7pot="y")]'])
    assert (type(wreck), wreck.name) == (Malformed, "brew")
