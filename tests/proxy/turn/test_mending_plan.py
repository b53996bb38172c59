"""What the plan asks the model about a faulty call, and what it keeps."""

import json

import pytest

from parsers import PRESETS
from proxy.errors import BackendError, GuaranteeError
from tests.proxy.turn.playing import BARE, Cut, play, written
from tests.samples import MINT, STRICT_BREW, hermes, tool

FILE = "".join(f'line {number}: say "hi"\n' for number in range(1100))
SAVE = tool("save", {"text": {"type": "string"}, "mode": {"type": "integer"}}, ["text", "mode"])
MANY = {"tea": "mint", "cups": "many"}
SAGE = {"tea": "sage", "cups": 1}


def rest_of(fmt, *calls):
    """A model that goes on from wherever the prompt stands in these calls."""
    whole = written(fmt, *calls)

    def go_on(step):
        begun = max(size for size in range(len(whole)) if step.prompt.text.endswith(whole[:size]))
        return whole[begun:]

    return go_on


@pytest.mark.parametrize(
    "name", ["hermes", "qwen3-coder", "glm-4.7", "llama4", "gemma-4", "gpt-oss"]
)
def test_a_long_sound_argument_is_not_generated_again(name):
    fmt, good = PRESETS[name], {"text": FILE, "mode": 2}
    rests = []

    def go_on(step):
        rests.append(rest_of(fmt, ("save", good))(step))
        return rests[-1]

    faulty = written(fmt, ("save", good | {"mode": "fast"}))
    played = play(faulty, go_on, format=name, tools=[SAVE], abilities=BARE)
    assert played.calls == [("save", good)]
    assert len(FILE) > 20_000 > 100 > len(rests[0])


def test_under_a_constraint_only_the_faulty_value_is_asked_for():
    played = play(hermes("save", {"text": FILE, "mode": "fast"}), "2", tools=[SAVE])
    assert played.calls == [("save", {"text": FILE, "mode": 2})]
    assert played.steps[1].constraint == {"type": "integer"}


def test_an_unreadable_value_is_asked_for_from_the_point_of_damage():
    played = play(hermes("brew", MINT).replace("2", "two"), " 2}}\n</tool_call>")
    assert played.calls == [("brew", MINT)]
    assert played.prompt(1).endswith('{"tea": "mint", "cups":')


def test_a_false_start_is_no_call():
    played = play('<tool_call>\n{"name": "brew", "arguments":\n' + hermes("brew", MINT))
    assert (played.calls, played.text) == ([("brew", MINT)], "")


def test_a_call_that_an_unclosed_value_swallowed_is_not_lost():
    unclosed = hermes("brew", MINT).replace('"mint"', '"mint')
    model = rest_of(PRESETS["hermes"], ("brew", MINT), ("brew", SAGE))
    reply = unclosed + "\n" + hermes("brew", SAGE)
    played = play(reply, model, abilities=BARE)
    assert played.calls == [("brew", MINT), ("brew", SAGE)]


@pytest.mark.parametrize("name", ["deepseek-v3.2", "deepseek-v4"])
def test_a_closer_that_is_spelled_like_the_opener_is_no_second_call(name):
    fmt = PRESETS[name]
    whole = written(fmt, ("brew", MINT))
    reply = whole.replace(fmt.call.close, fmt.call.close.replace("/", "")).replace("cups", "tea")
    played = play(reply, rest_of(fmt, ("brew", MINT)), format=name, abilities=BARE)
    assert (played.calls, played.text) == ([("brew", MINT)], "")


def test_a_mended_call_is_remembered_with_the_digits_that_the_client_got():
    weigh = tool("weigh", {"grams": {"type": "number"}, "n": {"type": "integer"}})
    exact = '{"grams": 12345678901234567.89, "n": 3}'
    played = play(hermes("weigh", {}).replace("{}", exact.replace(" 3", ' "3"')), tools=[weigh])
    assert played.arguments == [exact]
    assert exact in played.ended.said.text


def test_a_garbled_header_never_becomes_a_call_to_an_unknown_tool():
    garbled = '<tool_call>\n{"nam": ?}\n</tool_call>'
    invented = 'boil", "arguments": {}}\n</tool_call>'
    played = play(garbled, invented, 'ring", "arguments": {}}\n</tool_call>')
    assert played.calls == [("ring", {})]


def test_a_model_is_sampled_anew_where_it_has_been_before():
    bad = ' "many"}}</tool_call>'
    again = json.dumps(MANY) + "}</tool_call>"
    played = play(hermes("brew", MANY), bad, again, again, abilities=BARE)
    assert [step.retry for step in played.steps[1:]] == [1, 1, 2]
    assert played.calls == [("brew", MANY)]


def test_a_backend_error_while_mending_fails_only_a_strict_call():
    script = (hermes("brew", MANY), BackendError("out of memory"))
    assert play(*script).calls == [("brew", MANY)]
    with pytest.raises(BackendError):
        play(*script, tools=[STRICT_BREW])


def test_a_strict_call_that_stays_invalid_is_an_error():
    with pytest.raises(GuaranteeError, match="'cups'"):
        play(hermes("brew", MANY), tools=[STRICT_BREW], settings={"mend": False})


def test_a_strict_call_whose_mending_is_cut_ends_in_length():
    played = play(hermes("brew", MANY), Cut(""), tools=[STRICT_BREW])
    assert (played.calls, played.reason) == ([], "length")


def test_a_mended_call_is_remembered_in_its_final_form():
    played = play("Sure.\n" + hermes("brew", MANY), "2")
    assert played.ended.said.text.endswith("Sure.\n" + hermes("brew", MINT))


# Its string is never closed, and no marker ends it, so it runs over the call after it.
OVERRUN = '<tool_call>\n{"name": "brew", "arguments": {"tea": "mint\n' + hermes("ring")
MENDED = json.dumps(MINT) + "}\n</tool_call>"


def test_calls_that_a_damaged_one_ran_over_are_asked_for_once():
    played = play(OVERRUN, MENDED, hermes("note", {"text": "x"}) + hermes("ring"), abilities=BARE)
    assert played.calls == [("brew", MINT)]  # the first that it wrote was never named
    assert played.text == OVERRUN
    played = play(OVERRUN, MENDED, f"\n{hermes('ring')}\n{hermes('ring')}", abilities=BARE)
    assert played.calls == [("brew", MINT), ("ring", {})]
    assert played.prompt(2).endswith(hermes("brew", MINT))


def test_no_more_calls_are_asked_for_where_one_is_allowed():
    played = play(OVERRUN, MENDED, abilities=BARE, parallel_tool_calls=False)
    assert played.calls == [("brew", MINT)]


def test_a_mended_call_that_is_written_once_more_arrives_once():
    restarted = OVERRUN.replace(hermes("ring"), hermes("brew", MINT))
    played = play(restarted, MENDED, hermes("brew", MINT), abilities=BARE)
    assert played.calls == [("brew", MINT)]


def test_a_name_in_the_mended_value_costs_no_completion():
    tea = {"tea": "ring first", "cups": 2}
    played = play(hermes("brew", tea).replace("2", "two"), " 2}}</tool_call>", abilities=BARE)
    assert played.calls == [("brew", tea)]


def test_a_name_that_only_the_second_try_shows_costs_no_completion():
    garbled = '<tool_call>\n{"arguments": {"x": ?}, "nam": "ring"}\n</tool_call>'
    assert play(garbled, 'ring", "arguments": {}}\n</tool_call>').calls == [("ring", {})]


def test_a_damaged_call_to_an_unknown_tool_keeps_its_name():
    played = play(hermes("boil", {"cups": 2}).replace("2", "two"), '{"cups": 2}}</tool_call>')
    assert played.calls == [("boil", {"cups": 2})]


def test_the_arguments_of_another_tool_mend_nothing():
    broken = hermes("brew", MINT).replace('"mint"', "mint")
    played = play(broken, hermes("ring", MINT), abilities=BARE, settings={"mend_attempts": 1})
    assert (played.calls, played.text) == ([], broken)


def test_a_key_of_the_models_own_gives_way_to_the_missing_one():
    played = play(hermes("note", {"input": "x"}), '{"text": "x"}}</tool_call>', abilities=BARE)
    assert played.calls == [("note", {"text": "x"})]


def test_a_false_start_is_not_remembered():
    played = play('<tool_call>\n{"name": "brew", "arguments": {"tea":\n' + hermes("brew", MINT))
    assert (played.calls, played.ended.said) == ([("brew", MINT)], None)


def test_one_call_is_enough_after_a_damaged_one_is_mended():
    reply = hermes("brew", MINT).replace("2", "two") + hermes("ring")
    played = play(reply, " 2}}</tool_call>", abilities=BARE, parallel_tool_calls=False)
    assert played.calls == [("brew", MINT)]


def test_the_prompt_for_a_second_faulty_call_holds_the_first_as_it_was_mended():
    played = play(hermes("brew", MANY) + "\n" + hermes("brew", MANY), "2", "3")
    up_to_cups = hermes("brew", MANY).partition(' "many"')[0]
    assert played.prompt(2).endswith(hermes("brew", MINT) + "\n" + up_to_cups)


def test_asking_for_more_calls_ends_where_the_models_turn_does():
    step = play(OVERRUN, MENDED, "", abilities=BARE).steps[2]
    assert step.is_parsed
    assert step.until("\n<|im_start|>user\nMore.")


def test_an_unreadable_call_is_no_part_of_a_formatted_answer():
    broken, schema = hermes("brew", MINT).replace("2", "two"), {"type": "json_object"}
    played = play(broken, '{"a": 1}', settings={"mend": False}, response_format=schema)
    assert (played.calls, played.text) == ([], '{"a": 1}')
