"""Which turns are kept, and which conversation each belongs to."""

import gc
import tracemalloc

import pytest

from parsers import CallStart, Text
from proxy.backends.base import Completion
from proxy.conversation import Conversation, Message, ToolCall
from proxy.events import Received
from proxy.observe.inspector import shelf as shelving
from proxy.observe.inspector.masking import Mask
from proxy.observe.inspector.shelf import Shelf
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
def shelf():
    return Shelf(Mask(Settings()))


def play(shelf, messages, event=None, request=b"{}", prompt="A prompt."):
    trace = Trace(request=request, conversation=Conversation(tuple(messages)), prompt=prompt)
    shelf.begin(trace)
    trace.received.append(Received())
    trace.received[0].add(event or Text("Hello."))
    trace.begin_step("reply", Completion("tiny", prompt))
    trace.begin_step("mend", Completion("tiny", prompt + "{"))
    shelf.end(trace)
    return shelf.find(trace.id)


def test_a_request_for_a_title_stays_out_of_its_conversation(shelf):
    first = play(shelf, [SYSTEM, user("Ring.")], CallStart("ring", "a"))
    title = play(shelf, [Message("system", ("Give a title.",)), user("Ring.")], Text("Ringing"))
    second = play(shelf, [SYSTEM, user("Ring."), *step("a")])
    assert (title.previous, title.conversation) == (None, title.id)
    assert (second.previous, second.conversation, second.topic) == (first.id, first.id, "Ring.")


def test_a_question_on_the_side_is_not_the_last_turn(shelf):
    history = [user("Ring.")]
    first = play(shelf, history, Text("Rung."))
    play(shelf, [*history, said("Rung."), user("Suggest what I say next.")])
    assert play(shelf, [*history, said("Rung."), user("Again.")]).previous == first.id


def test_conversations_with_one_opening_stay_apart(shelf):
    one = play(shelf, [user("Ring.")], CallStart("ring", "a"))
    two = play(shelf, [user("Ring.")], CallStart("ring", "b"))
    assert two.previous is None
    assert play(shelf, [user("Ring."), *step("a")]).previous == one.id
    assert play(shelf, [user("Ring."), *step("b")]).previous == two.id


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
def test_a_changed_history_stays_in_its_conversation(shelf, history):
    first = play(shelf, [SYSTEM, user("One.")], Text("1"))
    second = play(shelf, [SYSTEM, user("One."), said("1"), user("Two.")], Text("2"))
    third = play(shelf, [*history, user("Three.")])
    assert (third.previous, third.conversation) == (second.id, first.id)


def test_what_is_kept_stays_within_the_limit_in_bytes(shelf, monkeypatch):
    monkeypatch.setattr(shelving, "MAX_BYTES", 2 << 20)
    tracemalloc.start()
    try:
        for number in range(30):
            text = f"{number} ☕" * 10_000
            last = play(shelf, [user(text)], Text(text), text.encode(), text + ".")
        del text
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert shelving.MAX_BYTES / 2 < held <= shelving.MAX_BYTES
    assert shelf.turns()[0] is last


def test_a_huge_turn_loses_its_texts_and_pushes_out_no_other(shelf, monkeypatch):
    monkeypatch.setattr(shelving, "MAX_BYTES", 1 << 20)
    small = play(shelf, [user("Hi.")])
    huge = play(shelf, [user("Hi.")], request=b" " * (1 << 20))
    assert shelf.turns() == [huge, small]
    assert huge.snapshot().texts.listing() == {"request": 0, "reply": 0, "prompts": 0}


def test_the_oldest_turn_goes_first_but_never_a_running_one(shelf, monkeypatch):
    monkeypatch.setattr(shelving, "MAX_TURNS", 2)
    shelf.begin(running := Trace())
    turns = [play(shelf, [user("Hi.")]) for _ in range(3)]
    assert [turn.id for turn in shelf.turns()] == [turns[2].id, turns[1].id, running.id]


def test_refused_requests_cannot_push_out_real_turns(shelf):
    real = play(shelf, [user("Hi.")])
    for _ in range(shelving.MAX_TURNS):
        shelf.begin(refused := Trace(status=401))
        shelf.end(refused)
    assert (len(shelf.turns()), shelf.find(real.id)) == (shelving.MAX_UNREAD + 1, real)


def test_a_reply_that_is_too_long_is_not_kept_in_part():
    trace = Trace(reply=bytearray())
    for data in (b" " * MAX_REPLY_BYTES, b"more", b"and more"):
        trace.add_reply(data)
    assert trace.reply is None
