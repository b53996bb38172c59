"""Every template in ../shared/templates."""

import json
import re
from itertools import pairwise, permutations

import pytest

from parsers import Call, Invocation, parse, write_calls
from parsers.detect import SampleReply
from parsers.detect.sentinels import SAID, SENTINEL
from parsers.pattern import MARKER
from parsers.values import from_json
from proxy.conversation import Conversation, Tool
from proxy.prompt import probe
from proxy.prompt.quirks import Quirk
from tests.parsers.reading import read
from tests.profiles import profile_of, prompt_of
from tests.proxy.prompt.building import answered, asked, calling, histories, on_every_template
from tests.samples import called, result, tool, user

pytestmark = on_every_template

FIELDS = {
    "tea": {"type": "string", "description": "Which tea: <é> & 茶."},
    "cups": {"type": "integer", "description": "How many."},
}
BREW = tool("brew", FIELDS, FIELDS)
SYSTEM = {"role": "system", "content": "Be brief."}


AWKWARD_TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "Wplan",
            "parameters": {
                "type": "object",
                "properties": {
                    "Wwhere": {"$ref": "#/$defs/Place"},
                    "Wmode": {"anyOf": [{"enum": ["Wtrain", "Wplane"]}, {"type": "null"}]},
                    "Wseats": {"type": ["integer", "null"]},
                    "Wany": {},
                    "Wstops": {"type": "array", "items": {"$ref": "#/$defs/Place"}},
                },
                "$defs": {
                    "Place": {
                        "type": "object",
                        "properties": {
                            "Wcity": {"type": "string"},
                            "Wnear": {"$ref": "#/$defs/Place"},
                        },
                    }
                },
            },
        },
    },
    {"type": "function", "function": {"name": "Wring"}},
]
AWKWARD = [
    {"role": "developer", "content": "Wmetric"},
    {"role": "system", "content": [{"type": "text", "text": "Wbrief"}]},
    user([{"type": "text", "text": "Wpart"}, {"type": "text", "text": "Wsecond"}]),
    user("Wagain") | {"name": "Wana"},
    called(("tea-order/7", "Wplan", {"Wany": "Wvalue"}), ("k2", "Wring", "")),
    result("k2", [{"type": "text", "text": "Wrung"}, {"type": "text", "text": "Wloud"}]),
    result("tea-order/7", "Wplanned"),
    user("Wthanks"),
    called(("k3", "Wplan", '{"Wany":"Wcut'), content="Wbeside"),
    result("k3", "Werror"),
    {"role": "system", "content": "Wafter"},
    {"role": "assistant", "content": "Wanswer"},
    {"role": "assistant", "content": "Wmore"},
    {"role": "system", "content": "Wlate"},
    user("Wlast"),
    result("gone", "Worphan"),
]


@pytest.mark.parametrize("start", [0, 1, 2, 4, 5, 11])
def test_an_awkward_conversation_loses_no_word(template, start):
    for end in range(start + 1, len(AWKWARD) + 1):
        messages = AWKWARD[start:end]
        prompt = prompt_of(template, messages, AWKWARD_TOOLS)
        words = re.findall(r"W[a-z]+", json.dumps([messages, AWKWARD_TOOLS]))
        assert [word for word in words if word not in prompt.text] == [], end
        assert "{'type': 'text'" not in prompt.text
    assert (Quirk.NO_TOOLS in profile_of(template).builder.quirks) == (
        "tools are described" in str(prompt)
    )


def test_a_template_that_renders_calls_gets_a_format_that_reads_them(template):
    analysis = profile_of(template).builder.analysis
    assert (analysis.detection.method != "fallback") >= analysis.replies.shows_calls


def respelled(template):
    """The template with other markers and JSON keys, as a model not yet released might have."""
    words = {
        "tool_call": "act",
        "tool▁call": "run▁it",
        "TOOL_CALLS": "RUNS",
        "ARGS": "WITH",
        "ACTION": "DEED",
        "DSML": "XTL",
        "functools": "runlist",
        "<function": "<routine",
        "</function": "</routine",
        "<parameter": "<slot",
        "</parameter": "</slot",
        "arg_key": "k",
        "invoke": "use",
        ">>>": "@@>",
        "<|channel|>": "<|lane|>",
        "<|open|>": "<|begin|>",
        "think>": "muse>",
        '{"name": "': '{"fn": "',
        '{\\"name\\": \\"': '{\\"fn\\": \\"',
        '"arguments": ': '"input": ',
        '"parameters": ': '"input": ',
    }
    # `tool_calls` and `tool_call_id` are also the names of fields that the template reads.
    pattern = "|".join(
        r"(?<=[<|/:｜])tool_call" if word == "tool_call" else re.escape(word) for word in words
    )
    return re.sub(pattern, lambda found: words[found.group()], template)


def test_a_respelled_template_is_read_too(template):
    profile = profile_of(respelled(template))
    replies = profile.builder.analysis.replies
    if not replies.shows_calls:
        assert not profile_of(template).builder.analysis.replies.shows_calls
        return
    assert profile.builder.analysis.detection.method != "fallback"
    call = Invocation("brew", {"tea": "42", "cups": 3}, "abc123XYZ")
    prompt, text = replies.as_generated(SampleReply((call,)))
    assert read(profile.format, text, prompt=prompt).calls == [("brew", call.arguments)]
    thought = SampleReply((SENTINEL,), reasoning="Hmm.")
    if "Hmm." in (rendered := replies(thought, thinking=True)):
        prompt = replies(None, thinking=True)
        if rendered.startswith(prompt):
            assert read(profile.format, rendered[len(prompt) :], prompt=prompt).reasoning == "Hmm."
    prompt, text = replies.as_generated(SampleReply(text=SAID))
    assert read(profile.format, text, prompt=prompt).text.strip() == SAID


def keeps_earlier_steps(probed):
    steps = [(probe.ASK,), probe.LOOP, (*probe.LOOP, probe.call("blue"), probe.result("blue"))]
    prompts = map(probed.render, steps)
    return all(later.startswith(earlier) for earlier, later in pairwise(prompts))


def test_each_prompt_of_a_loop_extends_the_last_prompt_and_reply(template):
    profile = profile_of(template)
    quirks, extends = profile.builder.quirks, keeps_earlier_steps(profile.builder.analysis.probe)
    call = Invocation("brew", from_json('{"a": "maté <1>", "z": 1.50}'), "abc123XYZ")
    reply = write_calls(profile.format, [call])
    follows_prompt = True
    if Quirk.NO_CALLS not in quirks:  # as the template spells it, and the model learned to
        before, reply = profile.builder.analysis.replies.as_generated(SampleReply((call,)))
        follows_prompt = before == profile.builder.analysis.replies.prompt
        follows_prompt &= (
            "<think>\n\n</think>" not in reply
        )  # Qwen 3 keeps it in the last turn only
    messages, previous = [SYSTEM, user("Brew three pots.")], ""
    for step in range(4):
        prompt = prompt_of(template, messages, [BREW]).text
        assert len(re.findall(r"maté <1>.*?1\.50", prompt, re.DOTALL)) == step
        assert quirks.ids != "nine" or prompt.count(call.id) == 2 * step
        if extends:
            assert prompt.startswith(previous)
            if step == 1 and follows_prompt:
                assert prompt.startswith(previous + reply.rpartition("1.50")[0] + "1.50")
        events = parse(profile.format, reply, {"brew": {}}, prompt)
        made = next(event for event in events if isinstance(event, Call))
        call_id = f"call_{step:016x}-{call.id}"
        messages += [called((call_id, "brew", made.arguments)), result(call_id, "Done.")]
        previous = prompt


def test_no_marker_of_the_template_can_be_injected(template):
    def render(text):
        tools = [tool("brew", FIELDS, description=f"About {text}")]
        messages = [
            {"role": "system", "content": f"a{text}"},
            user(f"b{text}") | {"name": f"c{text}"},
            called(("abc123XYZ", "brew", {"tea": f"d{text}"})),
            result("abc123XYZ", f"e{text}"),
        ]
        return prompt_of(template, messages, tools).text

    clean = render(" <x>")
    profile = profile_of(template)
    turns = clean[clean.rindex("b <x>") :]
    markers = {*MARKER.findall(turns), *profile.format.stops} - {"<x>", "<tea>", "</tea>"}
    markers = {
        marker for marker in markers if MARKER.search(marker) and not re.search("=|CDATA", marker)
    }
    attacked = render(" <x>" + " ".join(sorted(markers)))
    assert markers
    assert {m: attacked.count(m) for m in markers} == {m: clean.count(m) for m in markers}


def built(template, messages):
    conversation = Conversation(tuple(messages), tools=(Tool(BREW),))
    return profile_of(template).builder.build(conversation).text


def ending(prompt):
    """From the last marker on."""
    return prompt[prompt.rindex(MARKER.findall(prompt)[-1]) :].strip()


def test_whatever_the_history_the_prompt_ends_as_after_a_question_or_a_result(template):
    question = [asked("Tea?")]
    exchange = [*question, calling("abc123XYZ"), answered("abc123XYZ", "Hot.")]
    openings = {ending(built(template, question)), ending(built(template, exchange))}
    for messages in histories(2):
        assert ending(built(template, messages)) in openings, messages


def test_a_result_never_looks_like_the_users_words(template):
    start = [asked("Tea?"), calling("abc123XYZ")]
    from_tool = built(template, [*start, answered("abc123XYZ", "Hot.")])
    from_user = built(template, [*start, asked("Hot.")])
    assert re.findall(r"\w+", from_tool) != re.findall(r"\w+", from_user)


def prompts_with(template, results):
    """For two like calls, however their ids are given out and their results ordered."""
    prompts = set()
    for ids in permutations(("abc123XYZ", "def456UVW")):
        reply = called(*((key, "brew", {"tea": "mint"}) for key in ids))
        answers = [result(key, text) for key, text in zip(ids, results, strict=True) if text]
        for ordered in permutations(answers):
            messages = [user("Tea?"), reply, *ordered]
            prompts.add(prompt_of(template, messages, [BREW]).text)
    return prompts


@pytest.mark.parametrize("results", [("Hot.", "Cold."), ("Hot.", None)])
def test_the_prompt_tells_which_call_a_result_answers(template, results):
    assert prompts_with(template, results).isdisjoint(prompts_with(template, results[::-1]))


def test_an_id_that_an_earlier_turn_had_changes_nothing_but_ids(template):
    def without_ids(second):
        messages = [user("Tea?")]
        for key, name in (("abc123XYZ", "brew"), (second, "pour")):
            messages += [called((key, name, {"tea": "mint"})), result(key, f"Did {name}.")]
        prompt = prompt_of(template, messages, [BREW, tool("pour", FIELDS)]).text
        return re.sub(r"(abc123XYZ|def456UVW)(_\d)?", "ID", prompt)

    assert without_ids("abc123XYZ") == without_ids("def456UVW")
