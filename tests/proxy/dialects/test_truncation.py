"""A conversation that outgrows the context, in each dialect."""

import pytest

from proxy.prompt.truncation import RESULT_NOTE
from proxy.server.responder import NOTES_HEADER
from tests.proxy.dialects.exchange import assistant, function, tool_result, tool_use
from tests.samples import called, result, user

CONTEXT = 1000
CHAT = [user("The first question."), *[assistant("la " * 60), user("And then?")] * 40]


@pytest.fixture
def client(proxy):
    return proxy("Fine.", server={"context": CONTEXT}, warm_cache=False)


@pytest.mark.parametrize(
    ("query", "fields", "status"),
    [
        ("", {}, 400),
        ("", {"truncation": "auto"}, 200),
        ("?truncation=auto", {}, 200),
        ("?truncation=auto", {"truncation": "disabled"}, 400),
    ],
)
def test_old_messages_go_only_if_the_client_allows_it(client, query, fields, status):
    response = client.post(f"/v1/responses{query}", json={"input": CHAT, **fields})
    assert response.status_code == status
    assert ("context_length_exceeded" in response.text) == (status == 400)


def test_only_an_input_that_was_cut_counts_as_a_full_context(client):
    def counted(items):
        body = {"input": items, "truncation": "auto"}
        return client.post("/v1/responses", json=body).json()["usage"]["input_tokens"]

    assert counted(CHAT[:3]) < CONTEXT / 2
    assert counted(CHAT) == CONTEXT
    whole, cut = client.backend.seen
    assert "The first question." in whole.prompt
    assert "The first question." not in cut.prompt


def test_a_tool_outlives_the_search_that_found_it(client):
    found = function("brew", description="Brews tea.", defer_loading=True)
    search = [
        {"type": "tool_search_call", "call_id": "s1", "arguments": {"query": "tea"}},
        {"type": "tool_search_output", "call_id": "s1", "tools": [found]},
    ]
    tools = [{"type": "tool_search", "execution": "client"}]
    body = {"input": [user("Find it."), *search, *CHAT], "tools": tools, "truncation": "auto"}
    assert client.post("/v1/responses", json=body).status_code == 200
    prompt = client.backend.seen[0].prompt
    assert "Find it." not in prompt
    assert "Brews tea." in prompt


def chat_step(name, number, text):
    return [called((f"c{number}", name, {"n": number})), result(f"c{number}", text)]


def ollama_step(name, number, text):
    call = {"function": {"name": name, "arguments": {"n": number}}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": text}]


def messages_step(name, number, text):
    return [assistant([tool_use(name, f"c{number}")]), user([tool_result(text, f"c{number}")])]


def responses_step(name, number, text):
    call = {"type": "function_call", "call_id": f"c{number}", "name": name, "arguments": "{}"}
    return [call, {"type": "function_call_output", "call_id": f"c{number}", "output": text}]


STEPS = {
    "/v1/chat/completions": chat_step,
    "/v1/messages": messages_step,
    "/v1/responses": responses_step,
    "/api/chat": ollama_step,
}
CLEAR = {"type": "clear_tool_uses_20250919"}
ASKS = [
    ("/v1/chat/completions", {"truncation": "auto"}),
    ("/v1/chat/completions?truncation=auto", {}),
    ("/v1/chat/completions", {"transforms": ["middle-out"]}),
    ("/v1/chat/completions", {"plugins": [{"id": "context-compression"}]}),
    ("/v1/messages", {"context_management": {"edits": [CLEAR]}}),
    ("/v1/messages", {"context_management": {"edits": [{"type": "compact_20260112"}]}}),
    ("/v1/messages?beta=true&truncation=auto", {}),
    ("/v1/responses", {"truncation": "auto"}),
    ("/v1/responses", {"context_management": [{"type": "compaction"}]}),
    ("/api/chat", {}),
]


def long_run(address):
    """A task, ten steps of 400 tokens, a reminder of the agent's, and three more steps."""
    step, items = STEPS[address.partition("?")[0]], [user("The task.")]
    for number in range(13):
        items += step(
            "plan" if number == 1 else "read", number, f"Result {number}. " + "lala" * 400
        )
        items += [user("<system-reminder>")] if number == 9 else []
    return items


def send(client, address, items, **fields):
    key = "input" if "responses" in address else "messages"
    return client.post(address, json={"model": "tiny", key: items, "stream": False, **fields})


@pytest.fixture
def roomy(proxy):
    return proxy("Fine.", server={"context": 4096}, warm_cache=False)


def test_in_every_dialect_the_task_stays_or_the_request_fails(roomy, stream):
    for address, fields in ASKS:
        response = send(roomy, address, long_run(address), stream=stream, **fields)
        assert "Fine" in response.text, address
        prompt = roomy.backend.seen[-1].prompt
        assert all(kept in prompt for kept in ("The task.", "<system-reminder>", "Result 12."))
        assert (prompt.count("<tool_call>"), "Result 0." in prompt) == (13, False)
        assert f"{prompt.count(RESULT_NOTE)} old tool results" in response.headers[NOTES_HEADER]
        document = [user("lala" * 5000), user("What does it say?")]
        assert send(roomy, address, document, **fields).status_code == 400


def test_an_empty_reply_does_not_end_the_task(roomy):
    stalled = [user("lala" * 5000), assistant(""), user("Go on.")]
    for address, fields in ASKS:
        assert send(roomy, address, stalled, **fields).status_code == 400, address


@pytest.mark.parametrize(
    ("address", "fields"),
    [
        ("/v1/messages", {"context_management": {"edits": [{"type": "clear_thinking_20251015"}]}}),
        ("/v1/messages", {"context_management": {"edits": "all"}}),
        ("/v1/chat/completions", {"plugins": [{"id": "context-compression", "enabled": False}]}),
        ("/v1/chat/completions", {"transforms": [], "truncation": "disabled"}),
    ],
)
def test_fields_that_only_look_like_asking_get_the_error(roomy, address, fields):
    assert send(roomy, address, long_run(address), **fields).status_code == 400


def test_the_results_of_excluded_tools_stay(roomy):
    management = {"edits": [CLEAR | {"exclude_tools": ["plan"]}]}
    send(roomy, "/v1/messages", long_run("/v1/messages"), context_management=management)
    prompt = roomy.backend.seen[-1].prompt
    assert [f"Result {number}." in prompt for number in range(3)] == [False, True, False]


@pytest.mark.parametrize("kind", ["llamacpp", "ollama"])
@pytest.mark.parametrize("options", ["fast", [1], {"num_ctx": "big"}])
def test_odd_options_are_no_internal_error(proxy, kind, options):
    client = proxy(kind=kind)
    response = send(client, "/v1/responses", "Hi.", truncation="auto", options=options)
    assert response.status_code in (200, 400)
