"""What a request to `/api/chat` means."""

import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.conversation import Media
from proxy.dialects.ollama.request import ModelDefaults, read_chat
from proxy.errors import RequestError
from tests.samples import user

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(8)).decode()


def read(*messages, shown=None, **fields):
    defaults = ModelDefaults.of(shown or {}) or ModelDefaults()
    return read_chat({"messages": list(messages or [user("Hi.")]), **fields}, defaults)


def calling(*names, **fields):
    calls = [{"function": {"name": name, "arguments": {"n": n}}} for n, name in enumerate(names)]
    return {"role": "assistant", "tool_calls": calls, **fields}


def result(**fields):
    return {"role": "tool", "content": "Done.", **fields}


def answered(*messages):
    """For each result, the place of its call in the reply; None if it has no call."""
    _, reply, *results = read(user("Go."), *messages).messages
    places = {call.id: at for at, call in enumerate(reply.calls)}
    return [places.get(message.call_id) for message in results]


def test_results_with_no_id_and_no_name_pair_in_order():
    assert answered(calling("a", "b", "a"), *[result()] * 4) == [0, 1, 2, None]


def test_named_results_find_their_tool():
    named = [result(tool_name="b"), result(name="a"), result(tool_name="c"), result()]
    assert answered(calling("a", "a", "b"), *named) == [2, 0, 1, None]


def test_a_result_with_an_id_keeps_its_call_from_an_earlier_one_without():
    reply = calling("a", "a")
    reply["tool_calls"][0]["id"] = "first"
    assert answered(reply, result(), result(tool_call_id="first")) == [1, 0]


def test_ids_that_the_calls_have_lost_are_ignored():
    results = [result(tool_call_id="x"), result(tool_call_id="y")]
    assert answered(calling("a", "b"), *results) == [0, 1]


def test_a_reply_in_several_messages_is_one_reply():
    pieces = [{"role": "assistant", "content": "Now."}, calling("a"), calling("b")]
    assert answered(*pieces, result(), result()) == [0, 1]


@given(st.lists(st.sampled_from("abc"), min_size=1), st.lists(st.sampled_from(["", *"abcd"])))
def test_no_call_is_answered_twice_or_by_another_tool(tools, names):
    reply, *results = read(calling(*tools), *(result(tool_name=name) for name in names)).messages
    unanswered = {call.id: call.name for call in reply.calls}
    for message in results:
        assert message.stray or message.name in ("", unanswered.pop(message.call_id))


def test_images_come_before_the_text():
    (message,) = read(user("What is it?") | {"role": "User", "images": [PNG]}).messages
    assert message.parts == (Media("image", "image/png", PNG), "What is it?")


def test_an_unknown_role_keeps_its_text():
    conversation = read({"role": "document", "content": "Tea is hot."}, user("Hi."))
    first = conversation.messages[0]
    assert (first.role, first.name, first.text) == ("user", "document", "Tea is hot.")
    assert "'document'" in conversation.notes[0]


def test_a_last_message_of_the_assistant_is_continued():
    conversation = read(user("Hi."), {"role": "assistant", "content": "Well,"})
    assert (len(conversation.messages), conversation.prefill) == (1, "Well,")


def test_options_are_sorted_by_who_understands_them():
    options = {"temperature": 0, "top_k": 40.0, "seed": -1, "min_p": None, "num_predict": -1}
    options |= {"num_ctx": 8192, "num_gpu": 2, "stop": ["END"]}
    conversation = read(options=options, keep_alive=-1)
    assert conversation.options == {
        "temperature": 0,
        "top_k": 40,
        "options": {"num_gpu": 2, "num_ctx": 8192},
        "keep_alive": -1,
    }
    assert (conversation.max_tokens, conversation.stop) == (None, ("END",))


@pytest.mark.parametrize(
    ("think", "effort"), [(None, None), (True, "medium"), (False, "none"), ("High", "high")]
)
def test_think_is_an_effort(think, effort):
    assert read(think=think).reasoning_effort == effort


@pytest.mark.parametrize(
    ("given", "schema"),
    [("", None), ("json", {"type": "object"}), ({"type": "array"}, {"type": "array"})],
)
def test_format_is_a_schema(given, schema):
    assert read(format=given).response_schema == schema


def test_a_modelfile_fills_what_the_request_leaves_out():
    shown = {"system": "Be Mario.", "messages": [user("Who?")], "parameters": "num_predict   9"}
    plain = read(shown=shown)
    assert [message.text for message in plain.messages] == ["Be Mario.", "Who?", "Hi."]
    assert plain.max_tokens == 9
    system = {"role": "system", "content": "Be Luigi."}
    own = read(system, user("Hi."), shown=shown, options={"num_predict": -1})
    assert [message.text for message in own.messages] == ["Be Luigi.", "Who?", "Hi."]
    assert own.max_tokens is None


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"format": "yaml"}, "format"),
        ({"options": {"num_ctx": "big"}}, "options.num_ctx"),
        ({"options": {"temperature": float("inf")}}, "options.temperature"),
        ({"options": {"num_gpu": float("inf")}}, "options"),
        ({"tools": [{"function": {}}]}, "tools.0.function"),
        ({"top_logprobs": 21}, "top_logprobs"),
    ],
)
def test_a_bad_field_is_named(fields, cause):
    with pytest.raises(RequestError, match=cause):
        read(**fields)


@pytest.mark.parametrize(("think", "effort"), [(True, "medium"), (False, "none")])
def test_think_wins_over_the_templates_own_switch(think, effort):
    variables = {"enable_thinking": not think, "mood": "calm"}
    conversation = read(think=think, chat_template_kwargs=variables)
    assert conversation.reasoning_effort == effort
    assert conversation.template_kwargs == {"mood": "calm"}


def test_the_fields_of_every_dialect_work_here():
    conversation = read(
        chat_template_kwargs={"enable_thinking": False},
        thinking_token_budget=10,
        thinking={"type": "disabled"},
        cache_salt="Kim's",
        min_p=0.1,
        user="kim",
    )
    assert conversation.template_kwargs == {"enable_thinking": False}
    assert (conversation.reasoning_budget, conversation.reasoning_effort) == (10, "none")
    assert conversation.options == {"cache_salt": "Kim's", "min_p": 0.1}
    assert conversation.user == "kim"


def test_options_win_over_the_shared_fields():
    options = {"temperature": 0, "cache_salt": "inner"}
    assert read(temperature=1, cache_salt="outer", options=options).options == options


def test_fields_that_ollama_ignores_are_no_error():
    conversation = read(raw=True, template="{{ .Prompt }}", shift=True, tool_choice="required")
    assert (conversation.options, conversation.tool_choice) == ({}, "auto")
    assert conversation.ignored_tool_choice
