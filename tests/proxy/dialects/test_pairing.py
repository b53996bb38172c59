"""Each result stays with its own call."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.conversation import Message, ToolCall
from proxy.dialects.chat.dialect import CHAT
from proxy.dialects.messages.dialect import MESSAGES
from proxy.dialects.pairing import pair_results

ASK = Message("user", ("Go.",))


def reply(*calls):
    """Each call is `id:tool:argument`."""
    return Message("assistant", calls=tuple(ToolCall(*call.split(":")) for call in calls))


def result(text, call_id="", name=""):
    return Message("tool", (text,), name, call_id=call_id)


def pairs(*messages):
    """The argument of the call that each result answers, by the result's text."""
    found, arguments = {}, {}
    for message in pair_results(messages):
        if message.role != "tool":
            arguments = {call.id: call.arguments for call in message.calls}
        else:
            found[message.text] = None if message.stray else arguments.pop(message.call_id)
    return found


@pytest.mark.parametrize(
    "history",
    [
        [reply("1:f:a", "2:f:b"), result("B", "2"), result("A", "1")],
        [reply("1:f:a", "2:f:b"), result("A"), result("B")],
        [reply("1:f:a", "2:f:b"), result("B"), result("A", "1")],
        [reply(":f:a", ":f:b"), result("A"), result("B")],
        [reply(":f:a", ":f:b"), result("A", "x"), result("B", "y")],
        [reply("1:f:a", "2:f:b"), result("A", "x"), result("B", "y")],
        [reply(":f:a", ":g:b"), result("B", name="g"), result("A", name="f")],
        [reply(":f:a", ":g:b"), result("B"), result("A", name="f")],
        [reply("0:f:a", "0:f:b"), result("A", "0"), result("B", "0")],
        [reply("0:f:a", "0:g:b"), result("B", "0", "g"), result("A", "0", "f")],
        [reply("call_2:f:a", ":f:b"), result("B"), result("A", "call_2")],
        [reply("0:f:a"), result("A", "0"), reply("0:f:b"), result("B", "0")],
        [reply("1:f:a"), reply("2:f:b"), result("A", "1"), result("B", "2")],
        [reply("1:f:a", "2:f:b"), result("A", "1"), ASK, result("B", "2")],
    ],
)
def test_results_find_their_calls(history):
    assert pairs(ASK, *history) == {"A": "a", "B": "b"}


def test_a_missing_result_shifts_no_other():
    assert pairs(reply("1:f:a", "2:f:b"), result("B", "2")) == {"B": "b"}


@pytest.mark.parametrize(
    "history",
    [
        [result("X", "1")],
        [reply("1:f:a", "2:f:b"), result("X", "9")],
        [reply("1:f:a", "2:f:b"), result("A", "1"), result("X", "9")],
        [reply(":f:a"), result("X", name="g")],
        [reply("1:f:a", "2:f:b"), result("A", "1"), result("X", "1")],
        [reply("1:f:a"), ASK, reply(":f:b"), result("X", "1")],
    ],
)
def test_a_result_of_some_other_call_is_given_to_none(history):
    assert pairs(ASK, *history)["X"] is None


def test_a_late_result_keeps_its_place_and_learns_its_tool():
    history = (reply("1:f:a"), ASK, Message("assistant", ("Waiting.",)), result("A", "1"))
    assert pair_results(history)[-1] == Message("tool", ("A",), "f", call_id="1", stray=True)


def test_a_sound_history_is_unchanged():
    said = Message("assistant", ("Well.",))
    history = (ASK, said, reply("1:f:a", "2:f:b"), result("B", "2"), result("A", "1"), said, ASK)
    assert pair_results(history) == history


def test_chat_and_messages_pair_a_result_without_an_id():
    call = {"id": "c1", "function": {"name": "f"}}
    chat = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "A"}]
    blocks = [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "f"}]},
        {"role": "user", "content": [{"type": "tool_result", "content": "A"}]},
    ]
    for dialect, messages in ((CHAT, chat), (MESSAGES, blocks)):
        conversation, _ = dialect.read({"messages": messages})
        assert conversation.messages[-1] == result("A", "c1")


IDS, TOOLS = st.sampled_from(["", "1", "2", "call_1", "call_2"]), st.sampled_from("fg")
CALLS = st.lists(st.builds(ToolCall, IDS, TOOLS, st.just("{}")), max_size=3).map(tuple)
MESSAGE = st.one_of(
    st.just(ASK),
    st.builds(lambda calls: Message("assistant", calls=calls), CALLS),
    st.builds(result, st.text("abc"), IDS, TOOLS | st.just("")),
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(MESSAGE, max_size=8))
def test_any_history_ends_in_order_with_nothing_lost(history):
    ordered = pair_results(history)
    open_ids = set()
    for message in ordered:
        if message.role == "tool" and not message.stray:
            open_ids.remove(message.call_id)
        else:
            open_ids = {call.id for call in message.calls} - {""}
            assert len(open_ids) == len(message.calls)

    def contents(messages):
        results = sorted(message.text for message in messages if message.role == "tool")
        return results, [call.name for message in messages for call in message.calls]

    assert contents(ordered) == contents(history)
