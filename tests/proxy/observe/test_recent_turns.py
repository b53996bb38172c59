"""Which turns are kept, and which conversation each belongs to."""

import gc
import tracemalloc

import pytest

from parsers import CallStart, Text
from proxy.backends.base import Completion
from proxy.conversation import Conversation, Message, ToolCall
from proxy.events import Received
from proxy.observe.inspector import recent_turns
from proxy.observe.inspector.masking import Mask
from proxy.observe.inspector.recent_turns import RecentTurns
from proxy.observe.trace import MAX_REPLY_BYTES, Trace
from proxy.settings import Settings

SYSTEM = Message("system", ("Be brief.",))


def user(text):
    return Message("user", (text,))


def said(text):
    return Message("assistant", (text,))


def step(call_id):
    call = Message("assistant", calls=(ToolCall(call_id, "ring", "{}"),))
    return [call, Message("tool", ("Done.",), call_id=call_id)]


@pytest.fixture
def recent():
    return RecentTurns(Mask(Settings()))


def play(recent, messages, event=None, request=b"{}", prompt="A prompt."):
    trace = Trace(request=request, conversation=Conversation(tuple(messages)), prompt=prompt)
    recent.begin(trace)
    trace.received.append(Received())
    trace.received[0].add(event or Text("Hello."))
    trace.begin_step("reply", Completion("tiny", prompt))
    trace.begin_step("mend", Completion("tiny", prompt + "{"))
    recent.end(trace)
    return recent.find(trace.id)


def test_a_request_for_a_title_stays_out_of_its_conversation(recent):
    first = play(recent, [SYSTEM, user("Ring.")], CallStart("ring", "a"))
    title = play(recent, [Message("system", ("Give a title.",)), user("Ring.")], Text("Ringing"))
    second = play(recent, [SYSTEM, user("Ring."), *step("a")])
    assert (title.previous, title.conversation) == (None, title.id)
    assert (second.previous, second.conversation, second.topic) == (first.id, first.id, "Ring.")


def test_a_question_on_the_side_is_not_the_last_turn(recent):
    history = [user("Ring.")]
    first = play(recent, history, Text("Rung."))
    play(recent, [*history, said("Rung."), user("Suggest what I say next.")])
    assert play(recent, [*history, said("Rung."), user("Again.")]).previous == first.id


def test_conversations_with_one_opening_stay_apart(recent):
    one = play(recent, [user("Ring.")], CallStart("ring", "a"))
    two = play(recent, [user("Ring.")], CallStart("ring", "b"))
    assert two.previous is None
    assert play(recent, [user("Ring."), *step("a")]).previous == one.id
    assert play(recent, [user("Ring."), *step("b")]).previous == two.id


@pytest.mark.parametrize(
    "history",
    [
        [Message("system", ("Changed.",)), user("One."), said("1"), user("Two."), said("2")],
        [SYSTEM, user("Two."), said(" 2\n")],
        [SYSTEM, user("One."), said("1"), user("Two."), said("Edited.")],
        [SYSTEM, user("One."), said("1"), user("Two.")],
    ],
    ids=["new system prompt", "shortened", "edited reply", "lost reply"],
)
def test_a_changed_history_stays_in_its_conversation(recent, history):
    first = play(recent, [SYSTEM, user("One.")], Text("1"))
    second = play(recent, [SYSTEM, user("One."), said("1"), user("Two.")], Text("2"))
    third = play(recent, [*history, user("Three.")])
    assert (third.previous, third.conversation) == (second.id, first.id)


def test_what_is_kept_stays_within_the_limit_in_bytes(recent, monkeypatch):
    monkeypatch.setattr(recent_turns, "MAX_BYTES", 2 << 20)
    tracemalloc.start()
    try:
        for number in range(30):
            text = f"{number} ☕" * 10_000
            last = play(recent, [user(text)], Text(text), text.encode(), text + ".")
        del text
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert recent_turns.MAX_BYTES / 2 < held <= recent_turns.MAX_BYTES
    assert recent.turns()[0] is last


def test_a_huge_turn_loses_its_texts_and_pushes_out_no_other(recent, monkeypatch):
    monkeypatch.setattr(recent_turns, "MAX_BYTES", 1 << 20)
    small = play(recent, [user("Hi.")])
    huge = play(recent, [user("Hi.")], request=b" " * (1 << 20))
    assert recent.turns() == [huge, small]
    assert huge.snapshot().texts.listing() == {"request": 0, "reply": 0, "prompts": 0}


def test_the_oldest_turn_goes_first_but_never_a_running_one(recent, monkeypatch):
    monkeypatch.setattr(recent_turns, "MAX_TURNS", 2)
    recent.begin(running := Trace())
    turns = [play(recent, [user("Hi.")]) for _ in range(3)]
    assert [turn.id for turn in recent.turns()] == [turns[2].id, turns[1].id, running.id]


def test_refused_requests_cannot_push_out_real_turns(recent):
    real = play(recent, [user("Hi.")])
    for _ in range(recent_turns.MAX_TURNS):
        recent.begin(refused := Trace(status=401))
        recent.end(refused)
    assert (len(recent.turns()), recent.find(real.id)) == (recent_turns.MAX_UNREAD + 1, real)


def test_a_reply_that_is_too_long_is_not_kept_in_part():
    trace = Trace(reply=bytearray())
    for data in (b" " * MAX_REPLY_BYTES, b"more", b"and more"):
        trace.add_reply(data)
    assert trace.reply is None
