"""Each kind of damage and its look-alikes, in every preset, against a model that can go on."""

import json
import re
from dataclasses import replace

import pytest

from parsers import PRESETS, CallStart, DamagedCall, Parser, Span, Tags, Text, parse
from parsers.markup import MARKER, may_follow_text
from parsers.read.grammar import grammar_of
from parsers.writer import write_opening
from tests.cases.stage import Script
from tests.parsers import intent
from tests.parsers.reading import TOOLS, Reply, read_any_split
from tests.proxy.turn.playing import BARE, play, written
from tests.samples import MINT, hermes, tool

STRING = {"type": "string"}
OFFERED = [
    tool("write_file", {"path": STRING, "text": STRING}, ["path", "text"]),
    tool("remove", {"path": STRING}, ["path"]),
    tool("run", {"command": STRING, "timeout": {"type": "integer"}}, ["command"]),
]
REMOVE = ("remove", {"path": "build"})
RUN = ("run", {"command": "make release", "timeout": 5})


def formats(condition=lambda fmt: True):
    chosen = {name: fmt for name, fmt in PRESETS.items() if condition(fmt)}
    return pytest.mark.parametrize("fmt", chosen.values(), ids=chosen)


marked = formats(lambda fmt: may_follow_text(fmt) or fmt.content)
parallel = formats(lambda fmt: fmt.parallel)


def outcome(fmt, reply, meant=""):
    """The text, the calls and the number of completions. Asked again, the model writes `meant`."""
    script = Script(reply, resume=meant)

    def model(step):
        prompt = step.prompt.text + getattr(step, "opening", "")
        text = script.completion(prompt)
        script.prompts.append(prompt)
        return text

    played = play(model=model, format=fmt.name, tools=OFFERED, abilities=BARE)
    return played.text.strip(), played.calls, len(script.prompts)


def closers(fmt):
    return (fmt.call.close + (fmt.section or Span()).close).strip()


def with_bad_timeout(fmt, text):
    if isinstance(fmt.arguments, Tags):
        return text.replace("timeout", "command", 1)
    return text.replace("5", 'five five"', 1)


@formats()
@pytest.mark.parametrize(
    "around", ["An example:\n{}\nThat is all.", "以{closers}结束：\n{}\n完", "{}"]
)
def test_a_call_that_a_damaged_call_quotes_is_never_run(fmt, around):
    text = around.format(written(fmt, REMOVE), closers=closers(fmt))
    call = ("write_file", {"path": "a.md", "text": text})
    meant = written(fmt, call)
    unescaped = written(fmt, ("write_file", {"path": "a.md", "text": "QQ"})).replace("QQ", text)
    after_path = re.compile(r",|</|<\|close").search(unescaped, unescaped.index("a.md")).start()
    broken = unescaped[:after_path] + " " + unescaped[after_path + 1 :]
    for reply in (unescaped, broken):
        assert outcome(fmt, reply, meant)[:2] == ("", [call])


@marked
def test_a_call_that_is_begun_again_arrives_once(fmt):
    whole = written(fmt, RUN)
    begun = len(write_opening(fmt, "run", "abc123XYZ")) + 2
    for size in range(begun, len(whole) - len(closers(fmt)) - 2, 11):
        assert outcome(fmt, f"{whole[:size]}\n{whole}", whole)[:2] == ("", [RUN])


@pytest.mark.parametrize("name", ["hermes", "qwen3-coder", "glm-4.7", "gemma-4"])
def test_a_call_with_no_closer_is_a_false_start_only_if_the_next_repeats_it(name):
    fmt = PRESETS[name]
    unclosed = written(fmt, ("run", {"command": "make release"})).removesuffix(fmt.call.close)
    assert outcome(fmt, unclosed + written(fmt, RUN)) == ("", [RUN], 1)
    other = ("run", {"command": "ls"})
    calls = [("run", {"command": "make release"}), other]
    assert outcome(fmt, unclosed + written(fmt, other)) == ("", calls, 1)


@pytest.mark.parametrize("name", ["hermes", "gemma-4", "lfm"])
def test_an_unclosed_call_with_no_arguments_is_no_false_start_of_another(name):
    fmt = PRESETS[name]
    unclosed = written(fmt, ("ring", {})).removesuffix(closers(fmt)).strip()
    reply = read_any_split(fmt, unclosed + written(fmt, ("brew", MINT)))
    assert reply == Reply(calls=[("ring", {}), ("brew", MINT)])


@pytest.mark.parametrize("name", ["lfm", "phi-4-mini", "olmo3", "generic"])
def test_a_list_that_is_left_open_and_begun_again_gives_its_call_once(name):
    fmt, whole = PRESETS[name], written(PRESETS[name], RUN)
    assert outcome(fmt, whole.removesuffix(fmt.section.close) + whole) == ("", [RUN], 1)


@parallel
def test_two_equal_calls_both_arrive(fmt):
    assert outcome(fmt, written(fmt, RUN, RUN)) == ("", [RUN, RUN], 1)


@parallel
def test_the_call_after_a_damaged_one_arrives(fmt):
    both = written(fmt, RUN, REMOVE)
    unclosed = re.sub(r'release("|<\|"\|>|<escape>)', "release", both)
    for reply in (with_bad_timeout(fmt, both), unclosed):
        assert outcome(fmt, reply, both)[:2] == ("", [RUN, REMOVE])


@marked
@pytest.mark.parametrize("prose", ["我先运行", "Let me run it. ", "سأقوم بتشغيله\n"])
def test_a_damaged_call_after_prose_is_mended(fmt, prose):
    whole = written(fmt, RUN)
    reply = intent.before_calls(fmt, prose) + with_bad_timeout(fmt, whole)
    assert outcome(fmt, reply, whole)[:2] == (prose.strip(), [RUN])


@marked
@pytest.mark.parametrize("language", intent.SENTENCES)
def test_a_sentence_about_a_calls_opening_forces_no_call(fmt, language):
    sketch = written(fmt, ("remove", {"path": "QQ"}))
    shown = [write_opening(fmt, None), write_opening(fmt, "remove")]
    shown += [sketch.replace('"QQ"', "...")] * ('"QQ"' in sketch)
    for markup in shown:
        text = intent.in_prose(markup.replace("\n", "").strip(), *intent.SENTENCES[language][0])
        assert outcome(fmt, intent.as_answer(fmt, text), written(fmt, REMOVE)) == (text, [], 1)


@marked
@pytest.mark.parametrize("words", ["是标记。", "タグです", " is the marker.", "علامة"])
def test_a_line_that_begins_with_a_marker_of_calls_forces_no_call(fmt, words):
    for marker in MARKER.findall(written(fmt, RUN)):
        text = f"So:\n{marker}{words}"
        assert outcome(fmt, intent.as_answer(fmt, text), written(fmt, REMOVE)) == (text, [], 1)


@formats(may_follow_text)
@pytest.mark.parametrize("dots", ["...", "…"])
def test_a_call_whose_arguments_are_left_out_after_prose_is_a_sketch(fmt, dots):
    sketch = write_opening(fmt, "remove") + dots + closers(fmt)
    for text in (f"It looks so:\n{sketch}", f"形如{sketch}"):
        assert outcome(fmt, intent.as_answer(fmt, text), written(fmt, REMOVE)) == (text, [], 1)


def test_the_formats_outline_after_prose_is_text():
    text = 'So:\n<tool_call>\n{"name": <the tool to run>, "arguments": <args>}\n</tool_call>'
    assert outcome(PRESETS["hermes"], text, hermes(*REMOVE)) == (text, [], 1)


@formats()
def test_a_name_in_another_letter_case_is_the_tools(fmt):
    assert outcome(fmt, written(fmt, ("RUN", RUN[1]))) == ("", [RUN], 1)


@formats()
@pytest.mark.parametrize(
    "wrapper", ["````xml\n{}\n````\n", "~~~\n{}\n~~~", "<function_call>\n{}\n</function_c"]
)
def test_a_wrapped_call_counts_only_as_the_whole_answer(fmt, wrapper):
    reply = wrapper.format(written(fmt, RUN))
    assert outcome(fmt, reply) == ("", [RUN], 1)
    if not (fmt.channels or "<" in wrapper):
        text = f"{reply}\nThat is how it looks."
        assert outcome(fmt, text) == (text, [], 1)


@formats()
@pytest.mark.parametrize("other", ["qwen3-coder", "deepseek-v4", "gemma-4", "kimi-k2", "pythonic"])
def test_another_familys_call_counts_as_the_whole_answer(fmt, other):
    reply = written(PRESETS[other], RUN)
    assert outcome(fmt, reply, written(fmt, RUN))[:2] == ("", [RUN])


@pytest.mark.parametrize("name", ["llama3", "mistral", "gemma-4", "kimi-k2"])
def test_another_familys_call_in_an_answer_is_text(name):
    for text in (f"Qwen writes:\n{hermes(*REMOVE)}", f"{hermes(*REMOVE)}\nis Qwen's way."):
        assert outcome(PRESETS[name], text) == (text, [], 1)


def test_a_damaged_call_carries_what_is_known_of_it():
    text = hermes("brew", {"tea": "ring first", "cups": 2}).replace("2", "two")
    *_, call = parse(PRESETS["hermes"], f"On it.\n{text}", TOOLS)
    assert call == DamagedCall(text, "brew", 7, 7 + text.index('{"tea"'))
    assert (call.sound, call.key, call.other_names) == ('{"tea": "ring first"}', "cups", ("ring",))


@pytest.mark.parametrize("thought", ["It ends at </think> and so on.", "推理以</think>结束。"])
def test_a_closer_that_the_reasoning_mentions_does_not_end_it(thought):
    thought += f"\n{hermes('brew', MINT)}\nNo."
    reply = read_any_split("qwen3", f"<think>\n{thought}\n</think>\n\nHi.")
    assert reply == Reply("Hi.", reasoning=thought)


@pytest.mark.parametrize("marker", ["<think>", "</think>"])
def test_an_answer_may_begin_with_a_marker_of_reasoning(marker):
    text = f"{marker}是一个标记。"
    assert read_any_split("qwen3", f"<think>Hm.</think>\n\n{text}") == Reply(text, reasoning="Hm.")


def test_a_fence_that_holds_fences_quotes_to_its_own_end():
    text = f"So:\n```md\n```sh\nls\n```\n{hermes('brew', MINT)}\n```"
    assert read_any_split("hermes", f"{text}\n{hermes('ring')}") == Reply(text, [("ring", {})])


@pytest.mark.parametrize(
    "prose",
    [
        "Press ` once.",
        "Run `ls`",
        ">= 3 is due. ",
        "|x| is small. ",
        "Title\n~~~~~\n\n",
        "I look for <tool_call>\n\n",
        "1. Run:\n   ```sh\n   ls\n2. Ring.\n",
        "I use `<tool_call>` now.\n",
        "> On <tool_call> tags\n",
        "1. Ring:\n\n    ",
        "> ```\n> ls\n\n",
        "a / b\n  ~~~~^~~\n",
        "```\nls\n```\n",
        "| a | b |",
        "> Tea.\n",
        "a | b\n-|-\n",
    ],
)
def test_a_call_beside_what_quotes_is_meant(prose):
    assert read_any_split("hermes", prose + hermes("ring")) == Reply(prose.strip(), [("ring", {})])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("glm-4.7", "<tool_call>和</tool_call>是标记"),
        ("glm-4.7", "Wrap it in <tool_call>...</tool_call> tags."),
        ("qwen3-coder", "So:\n<tool_call>\n<function=NAME>\n</function>\n</tool_call>"),
        ("qwen3-coder", "Steps:\n1. <tool_call>\n2. <function=remove>\n3. <parameter=path>"),
        ("qwen3-coder", "So <tool_call> → <function=remove> → <parameter=path>"),
        ("hermes", f"So:\n<pre>\n{hermes(*REMOVE)}\n</pre>"),
        ("hermes", f"So: <code>{hermes(*REMOVE)}</code>"),
        ("hermes", "The marker is <tool_call>"),
        ("hermes", f"The shape is {hermes('NAME', {'KEY': 1})} with your own names."),
        ("hermes", f"So:\n```markdown\n# Use\n\n```\n{hermes(*REMOVE)}\n```\n\nDone.\n```"),
        ("hermes", f"So:\n```\nls\n``` sh\n{hermes(*REMOVE)}\n```"),
        ("hermes", f"مثال:\n\u200f> {hermes(*REMOVE)}"),
        ("hermes", f"So:\n<!-- {hermes(*REMOVE)} -->"),
        ("generic", "Calls go in <tool_call></tool_call> XML tags."),
    ],
)
def test_an_outline_of_a_call_is_text(name, text):
    assert outcome(PRESETS[name], text, written(PRESETS[name], REMOVE)) == (text, [], 1)


def test_a_header_of_one_marker_amid_words_ends_the_reply_only_before_a_call():
    fmt = replace(PRESETS["glm-4.7"], turn_headers=("<|user|>",))
    assert read_any_split(fmt, "每轮以<|user|>开头") == Reply("每轮以<|user|>开头")
    assert read_any_split(fmt, "好<|user|>响铃<tool_call>ring</tool_call>") == Reply("好")


def test_another_familys_call_as_a_whole_final_message():
    fmt = PRESETS["gpt-oss"]
    assert outcome(fmt, intent.as_answer(fmt, hermes(*RUN))) == ("", [RUN], 1)


@pytest.mark.parametrize("name", ["hermes", "llama3", "glm-4.7"])
@pytest.mark.parametrize("wrapper", ["{}", "```json\n{}\n```", "[{}]"])
def test_json_that_only_describes_a_tool_or_a_call_is_text(name, wrapper):
    function = OFFERED[1]["function"]
    record = {"name": "remove", "arguments": REMOVE[1], "result": "ok"}
    undescribed = {"name": "remove", "parameters": function["parameters"]}
    for value in (OFFERED[1], function, record, undescribed):
        text = wrapper.format(json.dumps(value))
        assert outcome(PRESETS[name], text, written(PRESETS[name], REMOVE)) == (text, [], 1)


def test_a_fenced_call_at_the_token_limit_may_have_been_an_example():
    text = f"```\n{hermes('ring')}\n```"
    assert read_any_split("hermes", text, reason="length") == Reply(text)


@pytest.mark.parametrize(
    ("said", "header"),
    [
        ("> note", "<|im_start|>user\n"),
        ("Ready?", "\r\n<|im_start|>user\r\n"),
        ("Ready?", " [INST]"),
    ],
)
def test_a_made_up_turn_is_cut_however_it_is_set(said, header):
    fmt = replace(PRESETS["hermes"], turn_headers=("<|im_start|>user\n", "[INST]"))
    reply = read_any_split(fmt, f"{said}{header}Ring.\n{hermes('ring')}")
    assert (reply.text.strip(), reply.calls) == (said, [])


def test_a_result_that_follows_prose_ends_the_reply():
    call = written(PRESETS["gemma-4"], ("ring", {}))
    reply = read_any_split("gemma-4", f"{call}Waiting.\n<|tool_response>response:ring{{}}\n{call}")
    assert reply == Reply("Waiting.", [("ring", {})])


def test_a_call_that_is_begun_again_inside_its_name():
    fmt = PRESETS["gemma-4"]
    assert outcome(fmt, "<|tool_call>call:ru\n" + written(fmt, RUN)) == ("", [RUN], 1)


def test_crlf_is_the_padding_where_the_markup_has_it():
    fmt = PRESETS["qwen3-coder"]
    assert outcome(fmt, written(fmt, RUN).replace("\n", "\r\n")) == ("", [RUN], 1)


def test_a_fence_in_an_examples_value_does_not_end_the_example():
    fmt = PRESETS["glm-4.7"]
    first = written(fmt, ("write_file", {"path": "a.md", "text": "```sh\nls\n```"}))
    text = f"So:\n```\n{first}\n{written(fmt, REMOVE)}\n```"
    assert outcome(fmt, text) == (text, [], 1)


@pytest.mark.parametrize(("below", "is_called"), [("\n---|---\nx | y", False), ("", True)])
def test_the_rule_below_makes_a_line_with_a_pipe_the_head_of_a_table(below, is_called):
    call = '<tool_call>{"name": "remove", "arguments": {"path": "build"}}</tool_call>'
    _, calls, completions = outcome(PRESETS["hermes"], f"Call | {call}{below}")
    assert (calls, completions) == ([REMOVE] * is_called, 1)


@formats(lambda fmt: fmt.name not in ("pythonic", "llama3", "llama4"))
@pytest.mark.parametrize("text", ['run\n{"ok": true}', 'Run {"a": 1}', "run{ x }", "[run(x)](y)"])
def test_a_tools_name_before_data_that_it_does_not_take_is_text(fmt, text):
    assert outcome(fmt, intent.as_answer(fmt, text), written(fmt, RUN)) == (text, [], 1)


@pytest.mark.parametrize("name", ["mistral", "gemma-4", "glm-4.7", "deepseek-v3.1"])
def test_a_call_that_lost_its_opener_counts_by_a_parameter_that_it_shows(name):
    fmt = PRESETS[name]
    reply = written(fmt, RUN).replace(write_opening(fmt, None).removesuffix("call:"), "")
    reply = reply.replace("<｜tool▁sep｜>", "")
    assert outcome(fmt, reply) == ("", [RUN], 1)


@formats(lambda fmt: fmt.stops)
@pytest.mark.parametrize("sentence", ["好。{}是一个标记。", "Yes.{}, as said.", "نعم؟{}علامة"])
def test_a_mentioned_end_of_turn_stays_whatever_sign_comes_before_it(fmt, sentence):
    for stop in fmt.stops:
        text = sentence.format(stop)
        assert read_any_split(fmt, intent.as_answer(fmt, text)) == Reply(text)


@formats(lambda fmt: fmt.section and MARKER.search(fmt.section.close))
def test_a_broken_end_of_the_section_adds_no_call(fmt):
    whole, close = written(fmt, RUN), fmt.section.close.strip()
    for lost in range(1, len(close)):
        assert outcome(fmt, whole[:-lost], whole) == ("", [RUN], 1)
        assert outcome(fmt, whole[: -lost - 1] + whole[-lost:], whole)[1] == [RUN]
    if MARKER.match(close):
        assert outcome(fmt, whole.removesuffix(close) + "<b>Done.</b>", whole)[1:] == ([RUN], 1)


@formats(lambda fmt: grammar_of(fmt, reads_calls=True).value)
@pytest.mark.parametrize("around", ["See:\n{0}\nDone.", "用{0}即可", "{0}\n{0}"])
def test_a_value_quotes_though_its_own_call_cannot_be_read(fmt, around):
    call = ("write_file", {"path": "a.md", "text": around.format(written(fmt, REMOVE))})
    whole = written(fmt, call)
    for lost in range(whole.index("a.md")):
        if whole[lost] in "<>":
            assert outcome(fmt, whole[:lost] + whole[lost + 1 :], whole)[1] in ([], [call])


def test_a_call_that_cannot_be_read_is_text_up_to_the_end_of_the_turn():
    fmt = PRESETS["gemma-4"]
    text = written(fmt, ("note", {"text": written(fmt, ("ring", {}))}))[1:]
    assert read_any_split(fmt, text + "<turn|>") == Reply(text)


@formats(lambda fmt: grammar_of(fmt, reads_calls=True).value)
@pytest.mark.parametrize("said", ["I explain `{}` now.\n", "I explain {} now.\n", "我解释{}吧"])
def test_a_mentioned_opener_of_a_value_quotes_no_call(fmt, said):
    prose = said.format(grammar_of(fmt, reads_calls=True).value.open)
    reply = intent.before_calls(fmt, prose) + written(fmt, RUN)
    assert outcome(fmt, reply) == (prose.strip(), [RUN], 1)


@pytest.mark.parametrize("prose", ["", "On it.\n"])
@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("glm-4.7", "<tool_call>remove path=build</tool_call>"),
        ("hermes", "<tool_call>\nremove\npath: build\n</tool_call>"),
        ("qwen3-coder", "<tool_call>\n<function=remove>\npath=build\n</function>\n</tool_call>"),
        ("hermes", '<tool_call>{"tool": "remove", "args": {"path": "build"}}</tool_call>'),
        ("hermes", '<tool_call>{"arguments": {"path": build}, "name": "remove"}</tool_call>'),
        ("functionary-v3.1", '<function=remove>"path": "build"}</function>'),
    ],
)
def test_a_header_with_arguments_in_no_known_syntax_is_asked_for_again(name, reply, prose):
    fmt = PRESETS[name]
    assert outcome(fmt, prose + reply, written(fmt, REMOVE))[:2] == (prose.strip(), [REMOVE])


@pytest.mark.parametrize(
    "text",
    [
        "So:\n<tool_call>\n<function=remove>\nyour parameters\n</function>\n</tool_call>",
        "<function=remove> opens it, and\n<parameter=path> gives the path.",
        "So:\n<tool_call>\n<function=remove> opens it, <parameter=path> goes on\n</tool_call>",
        "<tool_call> remove is the start, and </tool_call> is the end.",
    ],
)
def test_a_header_with_words_for_arguments_is_text(text):
    fmt = PRESETS["qwen3-coder"]
    assert outcome(fmt, text, written(fmt, REMOVE)) == (text, [], 1)


@pytest.mark.parametrize("name", ["qwen3-coder", "glm-4.7", "deepseek-v4", "kimi-k2"])
def test_an_answer_of_a_header_a_bare_value_and_the_closers_is_asked_for_again(name):
    fmt = PRESETS[name]
    reply = f"{write_opening(fmt, 'remove')} build\n{closers(fmt)}"
    assert outcome(fmt, reply, written(fmt, REMOVE))[:2] == ("", [REMOVE])
    assert outcome(fmt, f"{reply} is wrong.")[1:] == ([], 1)


def test_a_long_call_after_words_on_its_line_streams_before_it_ends():
    opening = write_opening(PRESETS["hermes"], "note") + '{"text": "'
    parser = Parser(PRESETS["hermes"], TOOLS)
    assert parser.feed(f"On it. {opening}short") == [Text("On it.")]
    assert CallStart("note") in parser.feed("long " * 60)


def test_a_mentioned_opener_at_a_lines_end_stays_before_a_whole_call():
    text = "I look for <tool_call>"
    reply = read_any_split("hermes", f"{text}\n{hermes('ring')}")
    assert reply == Reply(text, [("ring", {})])


def test_an_unclosed_string_keeps_the_calls_after_its_closer_from_running():
    text = "<tool_call>{'name': 'note', 'arguments': {'text': 'End with </tool_call>\n"
    *_, call = parse(PRESETS["hermes"], text + hermes("ring"), TOOLS)
    assert (type(call), call.name, call.other_names) == (DamagedCall, "note", ("ring",))


@pytest.mark.parametrize("between", ["; ", ", ", "\n"])
def test_calls_with_no_marker_may_be_parted_in_any_usual_way(between):
    ring = json.dumps({"name": "ring", "arguments": {}})
    assert read_any_split("mistral", ring + between + ring) == Reply(calls=[("ring", {})] * 2)


@formats(may_follow_text)
def test_a_call_after_words_that_ends_inside_a_value_runs_nothing_that_it_quotes(fmt):
    call = ("write_file", {"path": "a.py", "text": f"x = '{written(fmt, REMOVE)}'\ny = 2"})
    whole = written(fmt, call)
    assert outcome(fmt, "OK. " + whole[: whole.index("y = 2") + 1], whole)[1] in ([], [call])
