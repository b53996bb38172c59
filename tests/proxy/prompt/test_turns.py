"""Whatever the history, the model can tell who said what, and that it is its turn to speak."""

import json
import re

import pytest

from parsers import PRESETS
from proxy.conversation import Conversation, Message
from proxy.prompt.wording import NO_RESULT
from tests.proxy.prompt.building import (
    TOOLS,
    answered,
    asked,
    build,
    builder_of,
    calling,
    histories,
    said,
)
from tests.samples import BREW, TEMPLATE, hermes

OPENING = "<|im_start|>assistant\n"
# The model's turn holds its calls and their results, and any text comes last and closes it.
ONE_MODEL_TURN = """
{%- for tool in tools or [] %}<|tool|>{{ tool | tojson }}{% endfor %}
{%- for message in messages if message.role != 'tool' %}
  {%- set goes_on = message.role == 'assistant' == (loop.previtem or {}).role %}
  {{- '<|im_start|>' ~ message.role ~ '\\n' if not goes_on }}
  {%- for call in message.tool_calls or [] %}
    {{- '<tool_call>\\n' ~ call.function | tojson ~ '\\n</tool_call>' }}
  {%- endfor %}
  {%- for call in message.tool_calls or [] %}
    {%- for result in messages if result.tool_call_id == call.id %}
      {{- '<result>' ~ call.function.name ~ ': ' ~ result.content ~ '</result>' }}
    {%- endfor %}
  {%- endfor %}
  {{- (message.content or '') ~ '<|im_end|>\\n' if message.content or not message.tool_calls }}
{%- endfor %}
{%- set after_calls = messages[-1].role == 'tool' or messages[-1].tool_calls %}
{{- '<|im_start|>assistant\\n' if add_generation_prompt and not after_calls }}"""


def opening_only(condition):
    return TEMPLATE.replace("if add_generation_prompt", f"if add_generation_prompt and {condition}")


@pytest.mark.parametrize(
    "template",
    [
        ONE_MODEL_TURN,
        opening_only("messages[-1].role == 'user'"),
        opening_only("messages[-1].role in ('user', 'tool')"),
    ],
)
def test_the_prompt_ends_where_the_model_is_to_speak(template):
    for messages in histories(2):
        prompt = build(template, messages).text
        assert prompt.endswith((OPENING, "</result>")), messages
        assert "<|im_end|>\n<tool_call>" not in prompt, messages


def test_text_beside_a_call_stands_before_it_in_the_same_turn():
    first = [asked("Tea?"), calling("k1", text="Mint first."), answered("k1", "Hot.")]
    before = build(ONE_MODEL_TURN, first).text
    call = hermes("brew", {"tea": "mint"})
    assert before.endswith(f"{OPENING}Mint first.\n{call}<result>brew: Hot.</result>")
    after = build(ONE_MODEL_TURN, [*first, calling("k2", text="Again."), answered("k2", "Cold.")])
    assert after.text == f"{before}Again.\n{call}<result>brew: Cold.</result>"


def test_a_missing_opening_that_no_probe_foresaw_gets_plain_turns():
    template = opening_only("(messages | length < 9 or messages[-1].role == 'user')")
    messages = (asked("Tea?"), *[calling("k1"), answered("k1", "Hot.")] * 4)
    assert builder_of(template).build(Conversation(messages)).text.endswith(OPENING)


def test_a_template_that_refuses_short_ids_gets_longer_ones():
    check = "{{- raise_exception('No.') if call.id | length < 9 }}{{ call.id }}"
    template = ONE_MODEL_TURN.replace("{{- '<result>'", check + "{{- '<result>'")
    prompt = build(template, [asked("Tea?"), calling("k1"), answered("k1", "Hot.")])
    assert re.search(r"</tool_call>\w{9}<result>", prompt.text)


def test_a_system_prompt_that_is_printed_only_before_a_last_question_is_not_lost():
    condition = "message.role != 'system' or messages[-1].role == 'user'"
    template = TEMPLATE.replace("message in messages", f"message in messages if {condition}")
    start = [Message("system", ("Keep it Hot",)), asked("Tea?")]
    assert "system\nKeep it Hot" in build(template, start).text
    in_a_loop = build(template, [*start, calling("k1"), answered("k1", "Hot")])
    assert "user\nKeep it Hot\n\nTea?" in in_a_loop.text


def test_no_turn_is_added_where_no_reply_is_wanted():
    builder = builder_of(opening_only("messages[-1].role == 'user'"))
    conversation = Conversation((asked("Tea?"), said("Yes.")))
    assert builder.build(conversation, add_generation_prompt=False).text.endswith(
        "Yes.<|im_end|>\n"
    )


@pytest.mark.parametrize("printed", ["message.content", "message.content | tojson"])
def test_a_result_that_would_look_like_the_users_words_is_marked(printed):
    template = TEMPLATE.replace("~ message.role ~", "~ message.role | replace('tool', 'user') ~")
    template = template.replace("'<tool_response>' ~ message.content ~ '</tool_response>'", printed)
    prompt = build(template, [asked("Tea?"), calling("k1"), answered("k1", "Hot.")])
    assert "user\n<tool_response>\nbrew: Hot.\n</tool_response><|im_end|>" in prompt.text


@pytest.mark.parametrize(
    ("printed", "listed"),
    [
        ("'' + message.tools if message.tools", [BREW["function"]]),
        ("message.tools if message.tools", [BREW["function"]]),
        ("message.tools | tojson if message.tools", [BREW["function"]]),
        ("'' + message.functions if message.functions", [BREW]),
    ],
)
def test_tools_go_in_the_field_of_the_system_message_that_the_template_reads(printed, listed):
    template = TEMPLATE.replace("if tools", "if false").replace(
        "{#- THINKING -#}", f"{{{{- {printed} -}}}}"
    )
    builder = builder_of(template, given=PRESETS["hermes"])
    for system in ([], [Message("system", ("Be brief.",))]):
        prompt = builder.build(Conversation((*system, asked("Tea?")), tools=TOOLS)).text
        assert f"system\n{json.dumps(listed)}" in prompt
        assert prompt.count("The brew tool.") == prompt.count("<|im_start|>system") == 1


def test_a_template_that_reads_into_the_content_of_a_call_gets_a_list():
    template = TEMPLATE.replace(
        "{{- message.content or '' -}}",
        "{{- message.content[0].thinking if message.tool_calls -}}"
        "{{- message.content if message.content is string -}}",
    )
    prompt = build(template, [asked("Tea?"), calling("k1"), answered("k1", "Hot.")])
    assert hermes("brew", {"tea": "mint"}) in prompt.text
    assert builder_of(template).format.name == "hermes"


def responses(messages, template=TEMPLATE):
    prompt = build(template, [asked("Tea?"), *messages]).text
    return re.findall(r"<tool_response>\s*(.*?)\s*</tool_response>", prompt)


def test_where_results_go_by_place_a_missing_one_gets_a_note_only_if_others_would_shift():
    calls = calling("k1", "k2", "k3")
    assert responses([calls, answered("k2", "Hot.")]) == [NO_RESULT, "Hot."]
    assert responses([calls, answered("k2", "B"), answered("k1", "A")]) == ["A", "B"]
    assert responses([calls]) == []


def test_a_stray_result_does_not_take_the_place_of_a_missing_one():
    stray = Message("tool", ("Old.",), call_id="gone", stray=True)
    assert responses([calling("k1"), stray]) == [NO_RESULT, "Old."]


@pytest.mark.parametrize(
    ("shows_call_ids", "expected"), [(True, ["k2 Hot."]), (False, [f"k1 {NO_RESULT}", "k2 Hot."])]
)
def test_ids_tell_results_apart_only_if_the_calls_show_them_too(shows_call_ids, expected):
    template = TEMPLATE.replace("response>' ~ m", "response>' ~ message.tool_call_id ~ ' ' ~ m")
    if shows_call_ids:
        template = template.replace("~ '}\\n</tool_call>'", "~ '}\\n</tool_call>' ~ call.id")
    assert responses([calling("k1", "k2"), answered("k2", "Hot.")], template) == expected


def test_a_repeated_id_is_made_unique_where_the_template_looks_ids_up():
    steps = [calling("k"), answered("k", "Hot."), calling("k", name="pour"), answered("k", "Cold.")]
    prompt = build(ONE_MODEL_TURN, [asked("Tea?"), *steps]).text
    assert re.findall("<result>(.*?)</result>", prompt) == ["brew: Hot.", "pour: Cold."]
