"""Nothing in a conversation's past ends it, and what can be read reaches the model."""

import base64
import typing

import pytest
from anthropic.types.beta import BetaContentBlockParam
from openai.types.responses import ResponseInputItemParam

from proxy.conversation import ToolCall
from proxy.dialects.chat.dialect import CHAT
from proxy.dialects.messages.dialect import MESSAGES
from tests.proxy.dialects.exchange import (
    STATELESS,
    assistant,
    outline,
    read,
    tool_result,
    tool_use,
)
from tests.samples import called, result, user

each_dialect = pytest.mark.parametrize(
    ("dialect", "key"),
    [(CHAT, "messages"), (STATELESS, "input"), (MESSAGES, "messages")],
    ids=["chat", "responses", "messages"],
)
ASKED = {"type": "function_call", "call_id": "c1", "name": "brew", "arguments": "{}"}
ANSWERED = {"type": "function_call_output", "call_id": "c1", "output": "Hot."}


@each_dialect
@pytest.mark.parametrize(
    ("block", "shown"),
    [
        ({"type": "sticky", "content": [{"type": "leaf", "text": "Milk."}]}, "Hi.\n\nMilk."),
        ({"type": "memo", "id": "m1", "pages": [{"body": "Milk.", "key": "x"}]}, "Hi.\n\nMilk."),
        ({"type": "scroll", "source": {"type": "text", "data": "Milk."}}, "Hi.\n\nMilk."),
        (
            {"type": "hologram", "voxels": [1]},
            "Hi.\n\n[content of type 'hologram' left out: it cannot be shown]",
        ),
        ({"type": "checkpoint", "id": "k1"}, "Hi."),
    ],
    ids=["text", "wrapped text", "a text source", "note", "nothing"],
)
def test_an_unknown_block_gives_its_text_a_note_or_nothing(dialect, key, block, shown):
    conversation = read(dialect, **{key: [user([{"type": "text", "text": "Hi."}, block])]})
    assert outline(conversation) == [("user", shown)]
    assert block["type"] in conversation.notes[-1]


def test_the_calls_of_a_new_kind_of_tool_keep_what_they_say():
    use = {"type": "kettle_tool_use", "id": 7, "input": {"cups": 2}}
    reply = read(MESSAGES, messages=[user("Hi."), assistant([use]), user("And?")]).messages[1]
    assert reply.calls == (ToolCall("7", "kettle_tool_use", '{"cups": 2}'),)
    asked = {"type": "kettle_call", "call_id": "k1", "input": "Boil."}
    answered = {"type": "kettle_call_output", "call_id": "k1", "result": "Hot."}
    _, reply, outcome = read(STATELESS, input=[user("Hi."), asked, answered]).messages
    assert (reply.calls[0].arguments, outcome.text) == ('{"input": "Boil."}', "Hot.")


@each_dialect
def test_a_role_in_capitals_and_a_block_with_no_list_are_read(dialect, key):
    message = {"role": "User", "content": {"type": "text", "text": "Hi."}}
    assert outline(read(dialect, **{key: [message]})) == [("user", "Hi.")]


def declared_types(union):
    """The `type` of each member of one of an SDK's unions."""
    for member in typing.get_args(union):
        if typing.is_typeddict(member) or hasattr(member, "__required_keys__"):
            annotation = str(member.__annotations__["type"])
            yield annotation.split("'")[1]


def test_no_block_or_item_that_the_sdks_know_is_refused():
    blocks = set(declared_types(BetaContentBlockParam))
    items = set(declared_types(ResponseInputItemParam))
    assert {"compaction"} <= blocks & items
    for kind in blocks:
        for make in (user, assistant):
            history = [user("Hi."), make([{"type": kind}]), assistant("So."), user("Go on.")]
            assert outline(read(MESSAGES, messages=history))[-1] == ("user", "Go on.")
    for kind in items - {"item_reference"}:
        history = [user("Hi."), {"type": kind}, user("Go on.")]
        assert outline(read(STATELESS, input=history))[-1] == ("user", "Go on.")


def test_each_kind_is_logged_once_and_only_so_many(caplog):
    for _ in range(2):
        read(CHAT, messages=[user([{"type": "odd\nline", "text": "Private."}])])
    (line,) = caplog.messages
    assert "odd\\nline" in line
    assert "Private" not in line
    for batch in range(20):
        blocks = [{"type": f"kind{batch}-{at}"} for at in range(100)]
        assert len(read(CHAT, messages=[user(blocks)]).notes) == 32
    assert len(caplog.messages) == 256


def test_documents_and_search_results_are_read_with_their_titles():
    words = [{"type": "text", "text": "Steep."}]
    blocks = [
        {"type": "document", "title": "Tea", "source": {"type": "text", "data": "Boil."}},
        {"type": "document", "source": {"type": "content", "content": words}},
        {"type": "search_result", "title": "Pots", "source": "a shelf", "content": words},
        {"type": "document", "source": {"type": "base64", "data": "UG91ci4="}},
        {"type": "document", "source": {"type": "base64", "data": "JVBERi0="}},
    ]
    assert read(MESSAGES, messages=[user(blocks)]).messages[0].text.split("\n\n") == [
        "Title: Tea\nBoil.",
        "Steep.",
        "Title: Pots\nSource: a shelf\nSteep.",
        "Pour.",
        "[file left out: only text that is sent inline can be read]",
    ]


@pytest.mark.parametrize(
    ("data", "shown"), [("\ufeffThé.".encode(), "Thé."), (b"%PDF-1.7", "[file"), (b"\xff", "[file")]
)
def test_a_file_is_read_if_it_is_text(data, shown):
    file = {"filename": "a", "file_data": f"data:a/b;base64,{base64.b64encode(data).decode()}"}
    chat = read(CHAT, messages=[user([{"type": "file", "file": file}])])
    assert chat.messages[0].text.startswith(f"Filename: a\n{shown}")
    assert read(STATELESS, input=[user([{"type": "input_file"} | file])]).messages == chat.messages


@each_dialect
@pytest.mark.parametrize(
    "thought",
    [
        {"type": "reasoning", "reasoning": "Add them."},
        {"type": "thinking", "thinking": [{"type": "text", "text": "Add them."}]},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Add them."}]},
    ],
)
def test_reasoning_among_the_content_is_reasoning(dialect, key, thought):
    past = assistant([thought, {"type": "text", "text": "Eight."}])
    message = read(dialect, **{key: [user("4+4?"), past, user("More?")]}).messages[1]
    assert (message.reasoning, message.text) == ("Add them.", "Eight.")


def test_a_call_that_is_repeated_among_the_content_counts_once():
    past = called(("c1", "brew", {}), content=[{"type": "tool_call", "name": "brew", "args": {}}])
    assert outline(read(CHAT, messages=[user("Tea?"), past]))[1] == ("assistant", "", "brew")


def test_a_result_that_is_plain_json_arrives_as_json():
    value = [{"cups": 2}]
    conversations = [
        read(CHAT, messages=[called(("c1", "brew", {})), result("c1", value)]),
        read(STATELESS, input=[ASKED, ANSWERED | {"output": value}]),
        read(MESSAGES, messages=[assistant([tool_use("brew")]), user([tool_result(value)])]),
    ]
    assert [each.messages[-1].text for each in conversations] == ['[{"cups": 2}]'] * 3


def test_a_server_tool_is_a_call_and_its_result():
    found = {"type": "web_search_result", "title": "Tea", "url": "a", "encrypted_content": "x"}
    blocks = [
        tool_use("web_search", "s1", "server_tool_use"),
        tool_result([found], "s1", "web_search_tool_result"),
        {"type": "text", "text": "It is a leaf."},
    ]
    assert outline(read(MESSAGES, messages=[user("Tea?"), assistant(blocks), user("More.")])) == [
        ("user", "Tea?"),
        ("assistant", "", "web_search"),
        ("tool", "Title: Tea\nUrl: a"),
        ("assistant", "It is a leaf."),
        ("user", "More."),
    ]


def test_a_hosted_item_holds_a_call_and_its_result():
    item = {"type": "mcp_call", "id": "m1", "name": "roll", "arguments": "{}", "output": "4"}
    _, asked, answered = read(STATELESS, input=[user("Roll."), item]).messages
    assert asked.calls == (ToolCall("m1", "roll", "{}"),)
    assert (answered.call_id, answered.text) == ("m1", "4")


def test_a_summary_replaces_what_is_before_it_and_a_failed_one_does_not():
    def compacted(summary):
        past = assistant([{"type": "compaction", "content": summary}, "Next."])
        return outline(read(MESSAGES, system="Hi.", messages=[user("Old."), past, user("Go.")]))

    system, summary, *rest = compacted("We made tea.")
    assert (system, rest) == (("system", "Hi."), [("assistant", "Next."), ("user", "Go.")])
    assert summary[1].endswith("We made tea.")
    assert compacted(None)[1] == ("user", "Old.")


def test_an_encrypted_summary_becomes_a_note():
    item = {"type": "compaction", "encrypted_content": "gAAAA"}
    note, _ = read(STATELESS, input=[item, user("Go.")]).messages
    assert "left out" in note.text
    assert "gAAAA" not in note.text


def test_an_unknown_item_never_parts_a_call_from_its_result():
    odd = {"type": "reminder", "text": "Hurry.", "name": 5, "input": {}}
    assert outline(read(STATELESS, input=[user("Tea?"), ASKED, odd, ANSWERED])) == [
        ("user", "Tea?"),
        ("assistant", "", "brew"),
        ("tool", "Hot."),
        ("user", "Hurry."),
    ]
