from hypothesis import given
from hypothesis import strategies as st

from proxy.conversation import Conversation, Message, ToolCall
from proxy.prompt.truncation import RESULT_NOTE, truncations

CONTEXT = 4096
SYSTEM = Message("system", ("Be brief.",))
TASK = Message("user", ("The task.",))
ANSWER = Message("assistant", ("Done.",))


def words(tokens):
    return "la " * (tokens * 7 // 6)


def steps(count, tokens=400, arguments=0, start=0):
    messages = []
    for number in range(start, start + count):
        call = ToolCall(f"c{number}", "read", f'{{"text": "{words(arguments)}"}}')
        result = Message("tool", (f"Result {number}. {words(tokens)}",), call_id=call.id)
        messages += [Message("assistant", calls=(call,)), result]
    return messages


def chat(count, tokens=100):
    questions = (Message("user", (f"Question {n}. {words(tokens)}",)) for n in range(count))
    return [message for question in questions for message in (question, ANSWER)]


def versions(*messages):
    return list(truncations(Conversation((SYSTEM, *messages)), CONTEXT))


def kept(*messages):
    return versions(*messages)[0].conversation.messages


def test_old_results_become_notes_before_anything_is_left_out():
    first = versions(*chat(2), TASK, *steps(12))[0]
    results = [each.text for each in first.conversation.messages if each.role == "tool"]
    assert first.left_out == 0
    assert 4 < first.shortened < 12
    assert results[: first.shortened] == [RESULT_NOTE] * first.shortened
    assert results[-1].startswith("Result 11.")
    assert first.account() == (
        f"the context of 4,096 tokens is full, so {first.shortened} old tool results were each "
        "replaced by a note"
    )


def test_old_calls_go_before_an_earlier_task_that_the_user_told_the_model_to_go_on_with():
    go_on = Message("user", ("Go on.",))
    work = steps(40, tokens=5, arguments=300, start=3)
    messages = kept(TASK, *steps(3), ANSWER, go_on, *work)
    assert messages[:4] == (SYSTEM, TASK, ANSWER, go_on)
    assert 2 < len(messages[4:]) < 24
    assert list(messages[-2:]) == work[-2:]


def test_a_long_chat_goes_before_the_steps_that_the_model_is_working_with():
    work = steps(4, tokens=60)
    for turns in range(29, 60):
        assert list(kept(*chat(turns), TASK, *work)[-8:]) == work


def test_a_document_and_its_question_are_never_cut():
    assert versions(Message("user", (words(5000),)), TASK) == []


def test_a_growing_run_is_cut_seldom_and_else_only_added_to():
    cuts, before = 0, ()
    for count in range(30, 130):
        now = kept(TASK, *steps(count, tokens=120))
        cuts += now[: len(before)] != before
        before = now
    assert 5 <= cuts <= 12


PIECES = st.one_of(
    st.builds(steps, st.integers(1, 4), st.integers(0, 1500), st.integers(0, 300)),
    st.builds(chat, st.integers(1, 3), st.integers(0, 1500)),
    st.just([Message("developer", ("A rule.",))]),
    st.just([Message("user", ("A reminder.",))]),
)


@given(st.lists(PIECES, max_size=12), st.integers(1, 10), st.integers(1, 4))
def test_every_version_has_the_task_and_whole_steps(pieces, before, after):
    past = [message for piece in pieces for message in piece]
    reminder = Message("user", ("<system-reminder>",))
    work = [TASK, *steps(before, start=100), reminder, *steps(after, start=200)]
    found = versions(*past, *chat(1), *work)
    assert [each.tokens for each in found] == sorted({each.tokens for each in found}, reverse=True)
    assert found[-1].conversation.messages[-4:] == (TASK, reminder, *work[-2:])
    for version in found:
        messages = version.conversation.messages
        roles = [message.role for message in messages]
        assert {SYSTEM, TASK, reminder, *work[-2:]} <= set(messages)
        assert roles.count("developer") == [each.role for each in past].count("developer")
        calls = [call.id for message in messages for call in message.calls]
        assert calls == [message.call_id for message in messages if message.role == "tool"]
