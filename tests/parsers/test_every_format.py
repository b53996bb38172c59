"""The kinds of damage and of quoted markup, each in every preset."""

import json

import pytest

from parsers import PRESETS, Call, Invocation, Malformed, Span, Tags, Text, parse, write_calls
from parsers.pattern import MARKER, fill
from parsers.writer import write_opening
from tests.parsers.reading import TOOLS, Reply, read_any_split
from tests.samples import MINT, hermes

BREWED = [("brew", MINT)]


def formats(condition=lambda fmt: True):
    chosen = {name: fmt for name, fmt in PRESETS.items() if condition(fmt)}
    return pytest.mark.parametrize("fmt", chosen.values(), ids=chosen)


in_tags = formats(lambda fmt: isinstance(fmt.arguments, Tags))
reasoning = formats(lambda fmt: fmt.reasoning and not fmt.channels)


def brewing(fmt):
    return write_calls(fmt, [Invocation("brew", MINT)])


def answer(fmt, text):
    """Not every model opens its answer, but one that writes addressed messages has to."""
    return (fmt.content or Span()).open + text


def assert_read_or_asked_again(fmt, text):
    events = parse(fmt, text, TOOLS)
    assert [event for event in events if isinstance(event, Text)] == []
    [call] = [event for event in events if isinstance(event, Call | Malformed)]
    assert call.name == "brew"
    if isinstance(call, Call):
        assert json.loads(call.arguments) == MINT


@formats()
def test_hermes_json_that_names_an_offered_tool_is_a_call(fmt):
    assert read_any_split(fmt, hermes("brew", MINT)) == Reply(calls=BREWED)


@formats(lambda fmt: MARKER.match(write_opening(fmt, None)))
def test_a_doubled_opener_gives_one_call(fmt):
    opener = MARKER.match(brewing(fmt)).group()
    assert_read_or_asked_again(fmt, opener + brewing(fmt))


@formats()
@pytest.mark.parametrize("wrapper", ["arguments", "parameters"])
def test_arguments_wrapped_once_more(fmt, wrapper):
    assert_read_or_asked_again(fmt, write_calls(fmt, [Invocation("brew", {wrapper: MINT})]))


@formats(lambda fmt: not fmt.channels)
@pytest.mark.parametrize("fence", ["```", "~~~"])
def test_an_example_in_a_fence_with_prose_after_it_is_text(fmt, fence):
    fence += fence[0] * ("```" in brewing(fmt))
    text = f"Like this:\n{fence}xml\n{brewing(fmt)}\n{fence}\nI will not run it."
    assert read_any_split(fmt, answer(fmt, text)) == Reply(text)


@formats()
def test_a_file_that_looks_like_the_format_arrives_whole(fmt):
    inner = write_calls(fmt, [Invocation("brew", {"cups": 2})])
    arguments = {"text": f"A sample:\n{inner}\nand more."}
    text = write_calls(fmt, [Invocation("note", arguments)])
    assert read_any_split(fmt, text) == Reply(calls=[("note", arguments)])


@formats(lambda fmt: '"mint"' in brewing(fmt))
def test_a_windows_path_is_never_half_repaired(fmt):
    events = parse(fmt, brewing(fmt).replace("mint", r"D:\Projects\new"), TOOLS)
    [wreck] = [event for event in events if isinstance(event, Call | Malformed | Text)]
    assert (type(wreck), wreck.name, wreck.key) == (Malformed, "brew", "tea")


@in_tags
def test_a_missing_closer_before_another_declared_key(fmt):
    text = brewing(fmt).replace(fill(fmt.arguments.close, key="tea"), "", 1)
    assert read_any_split(fmt, text) == Reply(calls=BREWED)


@in_tags
def test_json_inside_a_format_of_tags(fmt):
    closers = fill(fmt.call.close, name="brew") + (fmt.section or Span()).close
    assert_read_or_asked_again(fmt, write_opening(fmt, "brew") + json.dumps(MINT) + closers)


@formats(lambda fmt: fmt.call.close.strip().endswith(">"))
@pytest.mark.parametrize("misspell", [lambda tag: tag[:-1], lambda tag: tag[:-1] + "s>"])
def test_a_misspelt_closer_of_a_call_is_no_text(fmt, misspell):
    closer = fill(fmt.call.close, name="brew").strip()
    assert_read_or_asked_again(fmt, brewing(fmt).replace(closer, misspell(closer)))


@formats()
def test_markup_that_spells_a_token_is_text(fmt):
    text = "Use <s>old</s>, `</think>` and `<tool_call>`:\n```xml\n<response>1</response>\n```"
    assert read_any_split(fmt, answer(fmt, text)) == Reply(text)


@reasoning
def test_a_quoted_closer_does_not_end_the_reasoning(fmt):
    pair = fmt.reasoning
    thought = f"The log has `{pair.close.strip()}` in it."
    text = pair.open + thought + pair.close + answer(fmt, "Fine.")
    assert read_any_split(fmt, text) == Reply("Fine.", reasoning=thought)


@reasoning
def test_repeated_reasoning_markers_are_not_content(fmt):
    pair = fmt.reasoning
    text = pair.open * 2 + "Hm." + pair.close * 2 + answer(fmt, "Fine.")
    assert read_any_split(fmt, text) == Reply("Fine.", reasoning="Hm.")


@reasoning
def test_reasoning_after_a_call_is_reasoning(fmt):
    text = f"{brewing(fmt)}\n{fmt.reasoning.open}Hm.{fmt.reasoning.close}"
    assert read_any_split(fmt, text) == Reply(calls=BREWED, reasoning="Hm.")


@formats(lambda fmt: not fmt.channels)
def test_the_end_of_the_prompt_once_more_is_not_content(fmt):
    header = "<|im_start|>assistant\n"
    assert read_any_split(fmt, header + "Fine.", prompt=header) == Reply("Fine.")


@formats(lambda fmt: "{name}:{index}" in fmt.call.open)
def test_an_id_in_place_of_a_numbered_name_is_no_call(fmt):
    events = parse(fmt, brewing(fmt).replace("functions.brew:0", "call_0"), TOOLS)
    assert [type(event) for event in events] == [Malformed]
