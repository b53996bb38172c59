"""Tools that are no plain functions: built-in, custom, deferred and hosted."""

import json

import pytest
from anthropic.types.beta import BetaMemoryTool20250818Command
from openai.types.chat import ChatCompletion
from openai.types.responses import Response
from pydantic import TypeAdapter

from proxy.conversation import FoundTools, ToolCall
from proxy.dialects.chat.dialect import CHAT
from proxy.dialects.messages.dialect import MESSAGES
from proxy.errors import RequestError
from tests.proxy.dialects.exchange import (
    STATELESS,
    anthropic_tool,
    assistant,
    call,
    check_responses_events,
    function,
    outline,
    play,
    read,
    tool_result,
    tool_use,
)
from tests.samples import user

SEARCH = {"type": "tool_search", "execution": "client", "description": "Finds tools."}
RUN = {"stdout": "a.txt", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}
BUILTINS = [
    (
        {"type": "shell", "environment": {"type": "local"}},
        {"commands": ["ls"]},
        {"type": "shell_call_output", "call_id": "call_1", "output": [RUN]},
        "a.txt\nExit code: 0",
    ),
    (
        {"type": "local_shell"},
        {"command": ["ls"]},
        {"type": "local_shell_call_output", "id": "its own", "output": "a.txt"},
        "a.txt",
    ),
    (
        {"type": "apply_patch"},
        {"type": "create_file", "path": "a", "diff": "+b\n"},
        {
            "type": "apply_patch_call_output",
            "call_id": "call_1",
            "status": "failed",
            "output": "No.",
        },
        "The patch failed.\nNo.",
    ),
    (
        SEARCH,
        {"query": "tea"},
        {"type": "tool_search_output", "call_id": "call_1", "tools": []},
        "No tools were found.",
    ),
]


def deferred(conversation):
    return {tool.name: tool.deferred for tool in conversation.tools}


@pytest.mark.parametrize(("tool", "arguments", "output", "shown"), BUILTINS)
def test_a_built_in_tool_goes_out_and_comes_back_in_its_own_shape(tool, arguments, output, shown):
    name = tool["type"]
    body = {"input": "Go.", "tools": [tool]}
    events = call(name, json.dumps(arguments, indent=1))
    Response.model_validate(play(STATELESS, body, events))
    *_, added, done, completed = play(STATELESS, body | {"stream": True}, events)
    check_responses_events((added, done, completed))
    assert added["item"]["type"] == done["item"]["type"] == f"{name}_call"
    history = [user("Go."), done["item"], output]
    conversation = read(STATELESS, input=history, tools=[tool], tool_choice={"type": name})
    _, asked, answered = conversation.messages
    assert asked.calls == (ToolCall("call_1", name, json.dumps(arguments)),)
    assert (answered.call_id, answered.text) == ("call_1", shown)
    assert conversation.callable_tools[0].parameters["required"][0] in arguments


def test_arguments_that_make_no_built_in_call_go_out_as_written():
    arguments = '{"type": "update_file", "path": "a"}'
    body = {"input": "Go.", "tools": [{"type": "apply_patch"}]}
    (item,) = play(STATELESS, body, call("apply_patch", arguments))["output"]
    assert (item["type"], item["arguments"]) == ("function_call", arguments)


def test_anthropics_client_tools_are_described():
    tools = [
        {"type": "bash_20250124", "name": "bash"},
        {"type": "text_editor_20250124", "name": "str_replace_editor"},
        {"type": "text_editor_20990101", "name": "str_replace_based_edit_tool"},
        {"type": "memory_20250818", "name": "memory"},
    ]
    offered = read(MESSAGES, messages=[user("Go.")], tools=tools).tools
    assert [tool.name for tool in offered] == [tool["name"] for tool in tools]
    bash, old_editor, editor, memory = (tool.parameters["properties"] for tool in offered)
    assert "command" in bash
    assert "undo_edit" in old_editor["command"]["enum"]
    assert ("insert_text" in editor, "insert_text" in old_editor) == (True, False)
    for command in TypeAdapter(BetaMemoryTool20250818Command).json_schema()["$defs"].values():
        assert command["properties"].keys() <= memory.keys()
        assert command["properties"]["command"]["const"] in memory["command"]["enum"]


def test_a_custom_tool_in_chat():
    grammar = {"type": "grammar", "grammar": {"syntax": "regex", "definition": "[a-z]+"}}
    tools = [{"type": "custom", "custom": {"name": "say", "format": grammar}}]
    body, events = {"messages": [user("Go.")], "tools": tools}, call("say", {"input": 'a "b"\n'})
    reply = play(CHAT, body, events)
    ChatCompletion.model_validate(reply)
    message = reply["choices"][0]["message"]
    sent = {"id": "call_1", "type": "custom", "custom": {"name": "say", "input": 'a "b"\n'}}
    assert message["tool_calls"] == [sent]
    _, chunk, _ = play(CHAT, body | {"stream": True}, events)
    assert chunk["choices"][0]["delta"]["tool_calls"] == [{"index": 0} | sent]
    choice = {"type": "custom", "custom": {"name": "say"}}
    conversation = read(CHAT, messages=[user("Go."), message], tools=tools, tool_choice=choice)
    assert conversation.messages[1].calls[0].arguments == events[1].text
    assert "[a-z]+" in str(conversation.callable_tools[0].parameters)


def test_a_deferred_tool_is_shown_once_where_it_is_found():
    tools = [anthropic_tool("find"), *(anthropic_tool(name, defer_loading=True) for name in "abc")]
    history = [user("Go.")]
    for names in (["a", "b"], ["a", "find", "gone"]):
        references = [{"type": "tool_reference", "tool_name": name} for name in names]
        history += [assistant([tool_use("find")]), user([tool_result(references)])]
    conversation = read(MESSAGES, messages=history, tools=tools)
    assert deferred(conversation) == {"find": False, "a": True, "b": True, "c": True}
    assert conversation.messages[2].parts == (FoundTools(("a", "b")),)
    assert conversation.messages[4].parts == (
        "The tool a is available.",
        "The tool find is available.",
        "The tool gone is not available.",
    )


def test_a_deferred_tool_that_could_not_be_found_or_is_demanded_is_shown_at_once():
    tools = [anthropic_tool("brew"), anthropic_tool("pour", defer_loading=True)]
    hosted = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    ask = {"messages": [user("Go.")]}
    conversations = [
        read(MESSAGES, **ask, tools=[hosted, *tools]),
        read(MESSAGES, **ask, tools=tools[1:]),
        read(MESSAGES, **ask, tools=tools, tool_choice={"type": "tool", "name": "pour"}),
        read(
            STATELESS, input="Go.", tools=[function("brew"), function("pour", defer_loading=True)]
        ),
    ]
    assert [deferred(each)["pour"] for each in conversations] == [False] * 4


def test_a_tool_that_codex_found_is_callable_in_its_namespace():
    found = [{"type": "namespace", "name": "tea", "tools": [function("brew")]}, {"name": 5}]
    history = [
        user("Go."),
        {"type": "tool_search_call", "call_id": "s1", "arguments": {"query": "tea"}},
        {"type": "tool_search_output", "call_id": "s1", "tools": found},
    ]
    conversation = read(STATELESS, input=history, tools=[SEARCH])
    assert deferred(conversation) == {"tool_search": False, "tea__brew": True}
    assert conversation.messages[-1].parts == (FoundTools(("tea__brew",)),)
    (item,) = play(STATELESS, {"input": history, "tools": [SEARCH]}, call("tea__brew", {}))[
        "output"
    ]
    assert (item["namespace"], item["name"]) == ("tea", "brew")


def test_a_namespaces_description_is_shown_once():
    inner = [function("brew", description="Brews."), function("pour")]
    namespace = {"type": "namespace", "name": "pot", "description": "Warm it.", "tools": inner}
    tools = read(STATELESS, input="Hi.", tools=[namespace]).tools
    descriptions = [tool.entry["function"].get("description") for tool in tools]
    assert descriptions == ["Brews.\n\nWarm it.", None]


def test_additional_tools_are_offered_and_later_ones_stand_at_their_place():
    def additional(*names):
        return {"type": "additional_tools", "role": "developer", "tools": [*map(function, names)]}

    history = [additional("brew"), user("Go."), assistant("Done.")]
    assert outline(read(STATELESS, input=history)) == [("user", "Go."), ("assistant", "Done.")]
    conversation = read(STATELESS, input=[*history, additional("brew", "pour"), user("More.")])
    assert deferred(conversation) == {"brew": False, "pour": True}
    assert FoundTools(("pour",)) in conversation.messages[2].parts


def test_a_tool_that_a_message_adds_is_offered():
    tool = {"type": "tool_definition", "definition": anthropic_tool("pour")}
    history = [
        user("Go."),
        {"role": "system", "content": [{"type": "tool_addition", "tool": tool}]},
    ]
    conversation = read(MESSAGES, messages=history)
    assert deferred(conversation) == {"pour": True}
    assert conversation.messages[1].parts == (FoundTools(("pour",)),)


@pytest.mark.parametrize(
    ("dialect", "key", "hosted", "plain"),
    [
        (MESSAGES, "messages", {"type": "web_search_20250305"}, anthropic_tool("brew")),
        (STATELESS, "input", {"type": "web_search"}, function("brew")),
        (STATELESS, "input", {"type": "shell", "environment": {"type": "container_auto"}}, SEARCH),
        (CHAT, "messages", {"type": "web_search"}, {"function": {"name": "brew"}}),
    ],
)
def test_a_hosted_tool_is_left_out_unless_it_is_the_only_one(dialect, key, hosted, plain):
    conversation = read(dialect, **{key: [user("Go.")]}, tools=[hosted, plain])
    assert len(conversation.tools) == 1
    assert hosted["type"] in conversation.notes[0]
    with pytest.raises(RequestError, match=f"only tool, '{hosted['type']}', is hosted"):
        read(dialect, **{key: [user("Go.")]}, tools=[hosted])
