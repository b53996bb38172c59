"""Formats that no preset knows, in templates written for these tests."""

import re

import pytest

from parsers import Invocation, write_calls
from tests.parsers.reading import Reply, read_any_split
from tests.profiles import profile_of, prompt_of
from tests.samples import BREW, TEMPLATE, called, result, user

NAME, ARGUMENTS = "{{ call.function.name }}", "{{ call.function.arguments | tojson }}"
TYPED = "{{ v if v is string else v | tojson }}"


def each(pair, separator=""):
    glue = f"{{{{ '{separator}' if not loop.last }}}}"
    return "{% for k, v in call.function.arguments.items() %}" + pair + glue + "{% endfor %}"


def template(call, before="", after="", separator=""):
    calls = (
        f"{{% if message.tool_calls %}}{before}{{% for call in message.tool_calls %}}"
        f"{{{{ '{separator}' if not loop.first }}}}{call}{{% endfor %}}{after}{{% endif %}}"
    )
    return re.sub(r"\{%- for call.*?endfor -%\}", lambda _: calls, TEMPLATE, flags=re.DOTALL)


UNSEEN = {
    "envelope": template(f'«do»{{"tool": "{NAME}", "with": {ARGUMENTS}}}«/do»'),
    "name last": template(f'[[GO]]{{"args": {ARGUMENTS}, "op": "{NAME}"}}[[/GO]]'),
    "bare envelope": template(f'{{"action": "{NAME}", "input": {ARGUMENTS}}}', separator="\\n"),
    "nested envelope": template(
        f'{{"id": "{{{{ call.id }}}}", '
        f'"function": {{"name": "{NAME}", "arguments": {ARGUMENTS}}}}}',
        "<calls>[",
        "]</calls>",
        ", ",
    ),
    "array": template(
        f'{{"name": "{NAME}", "arguments": {ARGUMENTS}}}', "<tool_calls>[", "]</tool_calls>", ", "
    ),
    "words": template(f"\nAction: {NAME}\nAction Input: {ARGUMENTS}\n"),
    "fence": template(f"```tool {NAME}\n{ARGUMENTS}\n```", separator="\\n"),
    "odd markers": template(f"@@run@@{NAME}@@with@@{ARGUMENTS}@@end@@", "%%begin%%", "%%done%%"),
    "numbered": template(f"<|call|>{{{{ loop.index }}}}. {NAME}<|args|>{ARGUMENTS}<|done|>"),
    "name as tag": template(f"<{NAME}>{each('<{{ k }}>' + TYPED + '</{{ k }}>')}</{NAME}>"),
    "python": template(f"<run>{NAME}({each('{{ k }}={{ v | tojson }}', ', ')})</run>"),
    "python lines": template(
        f"{NAME}({each('{{ k }}={{ v | tojson }}', ', ')})", "```tool_code\n", "\n```", "\\n"
    ),
    "json values": template(f"<f n={NAME}>{each('<a k={{ k }}>{{ v | tojson }}</a>')}</f>"),
    "xml escapes": template(
        f'<use tool="{NAME}">'
        + each('<arg name="{{ k }}">{{ (v if v is string else v | tojson) | e }}</arg>')
        + "</use>"
    ),
    "brackets": template(f"[CALL {NAME}]\n{each('[ARG {{ k }}]' + TYPED + '[/ARG]')}[/CALL]"),
    "typed": template(
        f"<|f|>{NAME}"
        + each("<|k|>{{ k }}<|{{ 'str' if v is string else 'raw' }}|>" + TYPED + "<|e|>")
        + "<|/f|>"
    ),
}
CALLS = [("brew", {"tea": '12 "a" & <b>\n', "cups": 2}), ("ring", {})]


@pytest.mark.parametrize("source", UNSEEN.values(), ids=UNSEEN)
def test_an_unseen_format_is_inferred(source):
    profile = profile_of(source)
    assert profile.builder.analysis.detection.method == "inferred"
    turn = called(*((f"id{at}", *call) for at, call in enumerate(CALLS)))
    rendered = prompt_of(source, [user("Tea?"), turn], generate=False).text
    text = rendered.rpartition("assistant\n")[2].removesuffix("<|im_end|>\n")
    assert read_any_split(profile.format, text) == Reply(calls=CALLS)
    written = write_calls(profile.format, [Invocation(*call) for call in CALLS])
    assert read_any_split(profile.format, written) == Reply(calls=CALLS)
    assert read_any_split(profile.format, "Tea (hot) is {ready}.") == Reply("Tea (hot) is {ready}.")


@pytest.mark.parametrize(
    "source",
    [
        template(f"<call>{NAME}</call>"),
        template(f"<call>{NAME} {each('{{ v }}', ' ')}</call>"),
        template(f"<call>{NAME}\n{each('{{ k }}: {{ v }}', ' ')}</call>"),
        template(f"<f={NAME}>{each('<p={{ k }}>{{ v | string | urlencode }}</p>')}</f>"),
    ],
)
def test_what_cannot_be_read_back_falls_back_and_says_why(source):
    profile = profile_of(source)
    assert profile.format.name == "generic"
    assert "because" in profile.warnings[0]


MESSAGES = (
    "{{ '<|tools|>' ~ tools | tojson if tools }}{% for m in messages %}"
    "{% if m.reasoning_content %}<|bot|><|mind|>{{ m.reasoning_content }}<|over|>{% endif %}"
    "{% if m.content %}<|{{ m.role | replace('assistant', 'bot') }}|><|say|>{{ m.content }}<|over|>"
    "{% endif %}{% for call in m.tool_calls or [] %}"
    f'<|bot|>{NAME}<|run|>{{"name": "{NAME}", "args": {ARGUMENTS}}}<|over|>'
    "{% endfor %}{{ '<|out|>' if m.role == 'assistant' }}{% endfor %}"
    "{{ '<|bot|>' if add_generation_prompt }}"
)


def test_a_turn_that_is_a_series_of_messages_and_names_its_tool_twice():
    fmt = profile_of(MESSAGES).format
    text = (
        "<|mind|>Hmm.<|over|><|bot|><|say|>Ringing.<|over|>"
        '<|bot|>ring<|run|>{"name": "ring", "args": {}}<|over|><|out|>'
    )
    expected = Reply("Ringing.", [("ring", {})], reasoning="Hmm.")
    assert read_any_split(fmt, text, prompt="<|bot|>") == expected
    assert not read_any_split(fmt, text.replace('"ring"', '"note"'), prompt="<|bot|>").calls


def test_the_generic_format_drops_the_markers_that_open_an_answer():
    source = MESSAGES.replace("m.tool_calls or []", "[]")
    fmt = profile_of(source).format
    assert (fmt.name, read_any_split(fmt, "<|say|>Hello.<|over|>")) == ("generic", Reply("Hello."))


def test_a_template_that_reads_only_content_parts():
    source = "{% for m in messages %}<|{{ m.role }}|>{% for p in m.content %}{{ p.text }}"
    source += "{% endfor %}<|end|>{% endfor %}"
    assert prompt_of(source, [user("Tea?")]).text == "<|user|>Tea?<|end|>"


def test_tools_are_shown_by_a_template_that_lists_them_only_before_a_user_turn():
    source = TEMPLATE.replace("if tools", "if tools and messages[-1].role != 'system'")
    assert source != TEMPLATE
    assert "brew" in prompt_of(source, [{"role": "system", "content": "Go."}], [BREW]).text


def test_llama_4_is_known_by_its_json_and_still_reads_python():
    call = f'{{"name": "{NAME}", "parameters": {ARGUMENTS}}}'
    fmt = profile_of(template(call, "<|python_start|><|python_end|>")).format
    assert (fmt.name, read_any_split(fmt, "[ring()]").calls) == ("llama4", [("ring", {})])


THINKS_AT_THREE_SPEEDS = (
    template(f"<x|do>{NAME}\n{each('<x|k>{{ k }}</x|k><x|v>' + TYPED + '</x|v>')}</x|do>")
    .replace(
        "{#- THINKING -#}",
        "{%- if message.role == 'assistant' -%}"
        "{{- raise_exception('No thoughts.') if message.reasoning is not string -}}"
        "<x|mull>{{ message.reasoning }}</x|mull>{%- endif -%}",
    )
    .replace(
        "{#- OPENING -#}",
        "{{- '<x|mull' + {'high': '', 'medium': '_some', 'low': '_less'}"
        "[reasoning_effort or 'high'] + '>' -}}",
    )
)


def test_a_template_that_demands_a_field_for_reasoning_gets_an_empty_one():
    messages = [user("Tea?"), called(("k1", "ring", {})), result("k1", "Rung.")]
    prompt = prompt_of(THINKS_AT_THREE_SPEEDS, messages, [BREW]).text
    assert "assistant\n<x|mull></x|mull><x|do>ring\n</x|do><|im_end|>" in prompt


@pytest.mark.parametrize(
    ("effort", "closer"),
    [("high", "mull"), ("medium", "mull_some"), ("low", "mull_less"), ("low", "mull")],
)
def test_reasoning_is_read_whichever_tag_the_effort_opens(effort, closer):
    prompt = prompt_of(THINKS_AT_THREE_SPEEDS, [user("Tea?")], reasoning_effort=effort).text
    text = f"Hmm.</x|{closer}>Ringing.<x|do>ring\n</x|do>"
    found = read_any_split(profile_of(THINKS_AT_THREE_SPEEDS).format, text, prompt=prompt)
    assert found == Reply("Ringing.", [("ring", {})], reasoning="Hmm.")


def test_with_no_effort_the_tag_that_was_opened_is_closed():
    prompt = prompt_of(THINKS_AT_THREE_SPEEDS, [user("Tea?")], reasoning_effort="none").text
    assert prompt.endswith("<x|mull_less></x|mull_less>")


LANES = (
    "{{ '<|tools|>' ~ tools | tojson if tools }}{% for m in messages %}"
    "{% if m.role != 'assistant' %}<|by|>{{ m.role }}<|text|>{{ m.content }}<|over|>{% else %}"
    "{% if m.thinking %}<|by|>bot<|lane|>notes<|text|>{{ m.thinking }}<|over|>{% endif %}"
    "{% if m.content %}<|by|>bot<|lane|>reply<|text|>{{ m.content }}"
    "{{ '<|done|>' if loop.last and not m.tool_calls else '<|over|>' }}{% endif %}"
    "{% for call in m.tool_calls or [] %}"
    f"<|by|>bot for=functions.{NAME}<|lane|>work <|as|> json<|text|>{ARGUMENTS}"
    "{{ '<|run|>' if loop.last else '<|over|>' }}{% endfor %}{% endif %}{% endfor %}"
    "{{ '<|by|>bot' if add_generation_prompt }}"
)


@pytest.mark.parametrize("gap", ["", " "], ids=["plain", "a space after each marker"])
def test_channels_are_inferred(gap):
    def read(text):
        spaced = text.replace("|>", "|>" + gap)
        return read_any_split(profile_of(LANES).format, spaced, prompt="<|over|><|by|>bot")

    text = (
        "<|lane|>notes<|text|>Hmm.<|over|><|by|>bot<|lane|>work<|text|>Twice.<|over|>"
        "<|by|>bot for=functions.ring<|lane|>work <|as|> json<|text|>{}<|over|>"
        "<|by|>bot<|lane|>work for=functions.ring<|text|>{}<|run|>"
    )
    assert read(text) == Reply("Twice.", [("ring", {})] * 2, reasoning="Hmm.")
    assert read("<|lane|>reply<|text|>Hot.<|done|>") == Reply("Hot.")


def test_text_before_a_call_may_have_a_recipient_of_its_own():
    source = (
        LANES.replace("<|lane|>notes", " for=self")
        .replace("<|lane|>reply", " for={{ 'aside' if m.tool_calls else 'user' }}")
        .replace("<|lane|>work <|as|> json", "")
        .replace("functions.", "")
    )
    text = " for=aside<|text|>Ringing.<|over|><|by|>bot for=ring<|text|>{}<|run|>"
    found = read_any_split(profile_of(source).format, text, prompt="<|over|><|by|>bot")
    assert found == Reply("Ringing.", [("ring", {})])


def test_reasoning_that_only_the_generation_prompt_opens_and_with_words():
    source = TEMPLATE.replace(
        "{#- THINKING -#}", "{{- message.thinking ~ '\\n[MY ANSWER]\\n' if message.thinking -}}"
    ).replace("{#- OPENING -#}", "{{- 'Step by step:\\n' -}}")
    prompt = prompt_of(source, [user("Tea?")]).text
    found = read_any_split(profile_of(source).format, "Hmm.\n[MY ANSWER]\nHot.", prompt=prompt)
    assert found == Reply("Hot.", reasoning="Hmm.")


def test_the_end_of_a_turn_is_no_part_of_its_calls_though_a_last_answer_lacks_it():
    is_open = "loop.last and message.role == 'assistant' and not message.tool_calls"
    source = UNSEEN["array"].replace(
        "{{- '<|im_end|>\\n' -}}\n{%- endfor",
        f"{{{{- '<|im_end|>\\n' if not ({is_open}) -}}}}{{%- endfor",
    )
    assert source != UNSEEN["array"]
    fmt = profile_of(source).format
    assert (fmt.section.close, fmt.stops[0]) == ("]</tool_calls>", "<|im_end|>")


def test_a_template_may_print_what_a_filter_yields_as_json():
    source = TEMPLATE.replace("tool | tojson", "[tool] | map(attribute='function') | tojson")
    assert 'Tools:\n[{"name": "brew"' in prompt_of(source, [user("Tea?")], [BREW]).text
