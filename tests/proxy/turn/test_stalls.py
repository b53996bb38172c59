"""A model that stops or spins, and ordinary replies that only look so."""

import pytest

from parsers import PRESETS
from proxy.conversation import Message, ToolCall
from proxy.errors import BackendError
from proxy.models.info import Abilities
from proxy.turn.loops import spinning_calls
from tests.fake_server import Reply
from tests.proxy.turn.answers import BREWED
from tests.proxy.turn.playing import PLAIN, Cut, play, written
from tests.samples import (
    MINT,
    OPEN_THINKING_TEMPLATE,
    THINKING_TEMPLATE,
    called,
    hermes,
    result,
    user,
)

BREW, RING = ("brew", MINT), ("ring", {})
REMARK = "do something else"


def history(*rounds):
    """Each round is a list of calls, each with its result."""
    messages = [user("Go.")]
    for number, pairs in enumerate(rounds):
        ids = [f"c{number}x{index}" for index in range(len(pairs))]
        messages.append(called(*((i, *call) for i, (call, _) in zip(ids, pairs, strict=True))))
        messages += [result(i, text) for i, (_, text) in zip(ids, pairs, strict=True)]
    return messages


STUCK = [(BREW, "No water.")]
SPINNING = history(*[STUCK] * 5)


@pytest.mark.parametrize("nothing", ["", "\n", " \n\n", "<|im_end|>"])
def test_an_empty_reply_goes_on_from_the_same_prompt(nothing):
    played = play(nothing, hermes(*BREW))
    assert (played.calls, played.notes) == ([BREW], ["empty_reply_continued"])
    assert played.prompt(1) == played.prompt(0)


def test_it_is_sampled_only_if_the_server_cannot_hold_back_the_end():
    holding = Abilities(no_empty_reply=(("min_tokens", 1),))
    assert play("", "Tea.").steps[1].retry == 1
    assert play("", "Tea.", abilities=holding).steps[1].retry == 0
    assert play("Well.", "Tea.", template=OPEN_THINKING_TEMPLATE).steps[1].retry == 0


@pytest.mark.parametrize(("kind", "option"), [("llamacpp", "grammar"), ("vllm", "min_tokens")])
def test_the_server_holds_back_the_end_only_in_the_continuation(proxy, kind, option):
    client = proxy("", "Tea.", kind=kind)
    assert client.chat().text == "Tea."
    assert [option in seen.body for seen in client.backend.seen] == [False, True]
    assert 'kind="empty_reply_continued"} 1.0' in client.get("/metrics").text


@pytest.mark.parametrize("status", [400, 500])
def test_a_continuation_that_fails_leaves_what_the_server_gave(proxy, status, stream):
    client = proxy("<think>Hm.</think>", Reply("no", status=status))
    answer = client.chat(stream=stream)
    assert (answer.reasoning, answer.text, answer.finish) == ("Hm.", "", "stop")
    assert len(client.backend.seen) == 2


def test_cut_reasoning_gets_its_answer_from_a_server_that_will_not_hold_back_the_end(proxy):
    refusal = Reply("min_tokens is not supported", status=400)
    thought = "<think>" + "Hm, tea. " * 50
    client = proxy(thought, refusal, "Tea.", kind="vllm", server={"template": THINKING_TEMPLATE})
    assert client.chat(thinking_token_budget=5).text == "Tea."
    assert ["min_tokens" in seen.body for seen in client.backend.seen] == [False, True, False]


@pytest.mark.parametrize("name", [name for name, fmt in PRESETS.items() if fmt.reasoning])
def test_after_closed_reasoning_the_model_may_still_call(name):
    fmt = PRESETS[name]
    thought = fmt.reasoning.open + "Brew." + fmt.reasoning.close
    played = play(thought, written(fmt, BREW), format=name)
    assert (played.reasoning.strip(), played.text, played.calls) == ("Brew.", "", [BREW])
    assert played.notes == ["open_reasoning_closed"]
    assert played.prompt(1).startswith((played.prompt(0) + thought).rstrip())


def test_a_model_with_the_generic_prompt_may_still_call_after_its_reasoning():
    played = play("<think>Brew.</think>", hermes(*BREW), template=PLAIN)
    assert played.calls == [BREW]
    assert played.prompt(1).startswith(played.prompt(0))


def test_a_continuation_has_only_the_rest_of_the_budget():
    script = ("<think>Hmm.Hmm.</think>", "Tea.")
    played = play(*script, template=THINKING_TEMPLATE, thinking_token_budget=10)
    assert played.steps[1].reasoning_budget == 4


PREFILLED = [user("Go."), {"role": "assistant", "content": "Done."}]


@pytest.mark.parametrize(
    ("output", "fields"),
    [
        ("0", {}),
        (Cut(""), {"max_tokens": 1}),
        ("END", {"stop": ["END"]}),
        ("", {"messages": PREFILLED, "continue_final_message": True}),
    ],
    ids=["one character", "cut", "stop string", "whole prefill"],
)
def test_what_only_looks_empty_takes_one_completion(output, fields):
    assert play(output, **fields).purposes == ["reply"]


@pytest.mark.parametrize(
    "rounds",
    [[STUCK] * 5, [STUCK, [(RING, "Rung.")]] * 5, [[*STUCK, (RING, "Rung.")]] * 5],
    ids=["one call", "a cycle", "parallel calls"],
)
def test_a_model_that_spins_is_told_so_after_the_last_result(rounds):
    played = play(hermes(*BREW), "Stuck.", messages=history(*rounds))
    assert (played.text, played.calls, played.reason) == ("Stuck.", [], "stop")
    assert "told_of_repeat" in played.notes
    before, after = played.prompt(1).split("\n[The same result")
    assert played.prompt(0).startswith(before.rstrip())
    assert before.rstrip().endswith(rounds[-1][-1][1])
    assert REMARK in after
    assert played.ended.said.text.startswith(played.prompt(1))


@pytest.mark.parametrize(
    "again", [hermes("brew", {"cups": 2, "tea": "mint"}), hermes("brew", MINT | {"cups": "2"})]
)
def test_a_repeat_is_known_by_its_values(again):
    assert play(again, hermes(*RING), messages=SPINNING).calls == [RING]


FAULTY = (hermes("brew", MINT | {"cups": "two"}), "2")


def test_a_call_that_is_mended_into_a_repeat_is_one():
    played = play(*FAULTY, hermes(*RING), messages=SPINNING)
    assert played.calls == [RING]
    assert REMARK in played.prompt(2)


def test_a_model_that_insists_on_a_faulty_repeat_gets_it_mended_and_sent_once():
    assert play(*FAULTY, *FAULTY, messages=SPINNING).calls == [BREW]


def test_a_call_that_is_mended_into_another_is_no_repeat():
    played = play(FAULTY[0], "3", messages=SPINNING)
    assert played.calls == [("brew", MINT | {"cups": 3})]


def test_a_second_reply_that_cannot_be_read_does_not_replace_the_call():
    damaged = '<tool_call>{"name": "note", "arguments": {"text": oops oops}}</tool_call>'
    played = play(hermes(*BREW), damaged, messages=SPINNING, settings={"mend": False})
    assert (played.text, played.calls) == ("", [BREW])


def test_a_long_call_is_a_repeat_too():
    note = ("note", {"text": "Tea is good. " * 100})
    assert play(hermes(*note), "Stuck.", messages=history(*[[(note, "Full.")]] * 5)).calls == []


@pytest.mark.parametrize(
    "second",
    [["Again." + hermes(*BREW)], [Cut("I wi")], [BackendError("down")], ["", ""]],
    ids=["insists", "cut", "fails", "silent"],
)
def test_if_the_remark_does_not_help_the_first_reply_stands(second):
    played = play("Once more." + hermes(*BREW), *second, messages=SPINNING)
    assert (played.text, played.calls, played.reason) == ("Once more.", [BREW], "tool_calls")
    assert played.ended.said.text == played.prompt(0) + "Once more." + hermes(*BREW)


def test_the_client_gets_one_reasoning_and_both_texts():
    script = ("A.</think>Once more." + hermes(*BREW), "B.</think>No, wait." + hermes(*RING))
    played = play(*script, messages=SPINNING, template=OPEN_THINKING_TEMPLATE)
    assert (played.reasoning, played.text, played.calls) == (
        "A.",
        "Once more.\n\nNo, wait.",
        [RING],
    )


def test_a_forced_call_does_not_spin_either():
    def go_on(call):
        return lambda step: hermes(*call).removeprefix(step.opening)

    played = play(go_on(BREW), go_on(RING), messages=SPINNING, tool_choice="required")
    assert played.calls == [RING]


def test_streamed_arguments_of_a_repeat_do_not_reach_the_client(proxy):
    client = proxy(hermes(*BREW), "Stuck.", hermes(*BREW), stream_arguments=True)
    assert client.chat(messages=SPINNING, stream=True).calls == []
    assert client.chat(messages=SPINNING, stream=True) == BREWED


@pytest.mark.parametrize(
    "messages",
    [
        history(*[STUCK] * 4),
        history(*[STUCK, [(RING, "Rung.")]] * 4),
        history(*([(BREW, f"{share}%")] for share in range(9))),
        history([(BREW, "Dry.")], *[STUCK] * 4),
        history(*[STUCK] * 9, [(BREW, "Some water.")]),
        history(*[STUCK] * 9, [(RING, "Rung.")]),
        history(*([(("brew", MINT | {"cups": cups}), "No water.")] for cups in range(-6, 3))),
        [*SPINNING, user("I have filled it. Try again.")],
        [*SPINNING, {"role": "assistant", "content": "Stuck."}, *history(STUCK)],
        [m for _ in range(6) for m in (*history(STUCK), {"role": "assistant", "content": "No."})]
        + [user("Go.")],
    ],
    ids=[
        *("four retries", "four cycles", "polling", "first result differs", "last result differs"),
        *(
            "after another step",
            "other arguments",
            "the user asks",
            "a new task",
            "asked each time",
        ),
    ],
)
def test_what_only_looks_like_spinning_takes_one_completion(messages):
    played = play(hermes(*BREW), messages=messages)
    assert (played.calls, played.notes) == ([BREW], [])


@pytest.mark.parametrize(
    ("output", "calls"),
    [("Stuck.", []), (hermes(*RING), [RING]), (hermes(*BREW) + hermes(*RING), [BREW, RING])],
)
def test_a_model_that_leaves_the_circle_by_itself_is_left_alone(output, calls):
    assert play(output, messages=SPINNING).calls == calls


def test_the_loop_guard_can_be_turned_off():
    played = play(hermes(*BREW), messages=SPINNING, settings={"loop_guard": False})
    assert played.calls == [BREW]


def test_a_servers_own_limit_is_not_passed(proxy):
    client = proxy(Reply("Tea is", finish="length"), " good.")
    answer = client.chat()
    assert (answer.text, answer.finish, len(client.backend.seen)) == ("Tea is", "length", 1)


@pytest.mark.parametrize(
    "arguments", ["{", "", "[" * 5000, '{"a": 1e99999999999999999999}'], ids=len
)
def test_any_arguments_in_the_history_can_be_compared(arguments):
    call = Message("assistant", calls=(ToolCall("c", "ring", arguments),))
    assert len(spinning_calls([call, Message("tool", ("No.",))] * 5, 5)) == 1


def test_words_that_lead_to_a_call_are_no_answer_even_in_a_message_of_their_own():
    words = Message("assistant", ("Once more.",))
    step = [Message("assistant", calls=(ToolCall("c", "ring", "{}"),)), Message("tool", ("No.",))]
    assert len(spinning_calls([words, *step] * 5, 5)) == 1
    assert not spinning_calls([words, Message("user", ("Again.",)), *step] * 5, 5)
    assert not spinning_calls([*step * 5, words], 5)


def test_a_damaged_call_beside_a_repeat_is_mended_and_not_lost():
    damaged = '<tool_call>{"name": "note", "arguments": {"text": oops oops}}</tool_call>'
    played = play(hermes(*BREW) + damaged, '{"text": "a"}}</tool_call>', messages=SPINNING)
    assert played.calls == [BREW, ("note", {"text": "a"})]
