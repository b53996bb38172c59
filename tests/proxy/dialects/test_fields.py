"""A request's fields besides its messages and tools."""

import pytest
from anthropic.types.beta.message_create_params import MessageCreateParamsBase
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from openai.types.responses.response_create_params import ResponseCreateParamsBase

from proxy.dialects.chat.dialect import CHAT
from proxy.dialects.chat.request import ChatRequest
from proxy.dialects.messages.dialect import MESSAGES
from proxy.dialects.messages.request import MessagesRequest
from proxy.dialects.responses.request import ResponsesRequest
from proxy.errors import RequestError
from tests.proxy.dialects.exchange import STATELESS, play, read
from tests.samples import user

INFINITE = float("1e999")


@pytest.fixture(
    params=[(CHAT, "messages"), (STATELESS, "input"), (MESSAGES, "messages")],
    ids=["chat", "responses", "messages"],
)
def ask(request):
    dialect, key = request.param
    return lambda **fields: read(dialect, **{key: [user("Hi.")]}, **fields)


@pytest.mark.parametrize(
    ("dialect", "key", "ours", "sdks"),
    [
        (CHAT, "messages", ChatRequest, CompletionCreateParamsBase),
        (STATELESS, "input", ResponsesRequest, ResponseCreateParamsBase),
        (MESSAGES, "messages", MessagesRequest, MessageCreateParamsBase),
    ],
)
def test_of_the_sdks_fields_only_sampling_options_go_on(dialect, key, ours, sdks):
    unread = sdks.__annotations__.keys() - ours.model_fields.keys() - {"thread", "prompt"}
    options = read(dialect, **{key: [user("Hi.")]}, **dict.fromkeys(unread, 1)).options
    assert unread
    assert options.keys() <= {"frequency_penalty", "presence_penalty", "logit_bias"}


def test_a_servers_own_options_go_on_and_a_hosted_services_do_not(ask):
    servers = [{"type": "url", "url": "https://tea.invalid", "authorization_token": "secret"}]
    conversation = ask(mcp_servers=servers, min_p=0.1, logit_bias={"5": -1}, temperature=0)
    assert conversation.options == {"min_p": 0.1, "logit_bias": {"5": -1}, "temperature": 0}
    assert "mcp_servers" in conversation.notes[0]
    assert "secret" not in str(conversation)


def test_a_hosted_tools_key_is_not_echoed():
    tools = [{"type": "mcp", "server_label": "tea", "authorization": "secret"}, {"type": "shell"}]
    assert "secret" not in str(play(STATELESS, {"input": "Hi.", "tools": tools}, []))


def test_only_chat_has_choices():
    assert read(CHAT, messages=[user("Hi.")], n=2).choices == 2
    for other in (read(STATELESS, input="Hi.", n=2), read(MESSAGES, messages=[user("Hi.")], n=2)):
        assert (other.choices, other.options) == (1, {})


@pytest.mark.parametrize(
    "fields", [{"temperature": INFINITE}, {"min_p": -INFINITE}, {"logit_bias": {"5": INFINITE}}]
)
def test_a_number_that_json_cannot_spell_is_refused(ask, fields):
    with pytest.raises(RequestError, match=next(iter(fields))):
        ask(**fields)


@pytest.mark.parametrize(
    ("fields", "effort", "budget"),
    [
        ({}, None, None),
        ({"thinking": {"type": "enabled", "budget_tokens": 64}}, "medium", 64),
        ({"thinking": {"type": "adaptive", "display": "omitted"}}, "medium", None),
        ({"thinking": {"type": "disabled"}}, "none", None),
        ({"thinking_token_budget": 0}, None, 0),
        ({"thinking_token_budget": -1}, None, None),
        ({"thinking_budget_tokens": 9}, None, 9),
    ],
)
def test_reasoning_is_switched_and_budgeted_alike_in_every_dialect(ask, fields, effort, budget):
    conversation = ask(**fields)
    assert (conversation.reasoning_effort, conversation.reasoning_budget) == (effort, budget)
    assert conversation.options == {}


@pytest.mark.parametrize(("word", "effort"), [("High", "high"), ("off", "none"), ("ultra", None)])
def test_an_unknown_effort_gives_the_default(word, effort):
    for conversation in (
        read(CHAT, messages=[user("Hi.")], reasoning_effort=word),
        read(STATELESS, input="Hi.", reasoning={"effort": word}),
        read(MESSAGES, messages=[user("Hi.")], output_config={"effort": word}),
    ):
        assert conversation.reasoning_effort == effort
        assert bool(conversation.notes) == (effort is None)


def test_tool_choice_none_holds_with_no_tools():
    assert read(CHAT, messages=[user("Hi.")], tool_choice="none").tool_choice == "none"
    assert read(STATELESS, input="Hi.", tool_choice="none").tool_choice == "none"
    conversation = read(MESSAGES, messages=[user("Hi.")], tool_choice={"type": "none"})
    assert conversation.tool_choice == "none"


def test_a_json_schema_format_with_no_schema_asks_for_an_object():
    spec = {"type": "json_schema", "json_schema": {"name": "anything"}}
    conversation = read(CHAT, messages=[user("Hi.")], response_format=spec)
    assert conversation.response_schema == {"type": "object"}
