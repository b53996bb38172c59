"""`truncation: "auto"` in the Responses dialect."""

import pytest

from tests.proxy.dialects.exchange import assistant, function
from tests.samples import user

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
