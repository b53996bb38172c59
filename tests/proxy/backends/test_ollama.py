"""Ollama's context, its reloads, and what its versions from 0.30 do otherwise."""

import json

import pytest

from proxy.errors import BackendError
from tests.fake_server import CACHED, Reply
from tests.proxy.backends.wiring import Wired
from tests.samples import MINT, user
from tests.serving import Answer

NEWER = {"version": "0.34.1"}
HARMONY = ("<|start|>", "<|channel|>", "<|message|>", "<|constrain|>", "<|end|>", "<|call|>")
GEMMA = ("<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>')
REQUESTS = {
    "/v1/chat/completions": {"messages": [user("Hi.")]},
    "/v1/responses": {"input": "Hi."},
    "/v1/responses/compact": {"input": "Hi."},
    "/v1/messages": {"messages": [user("Hi.")], "max_tokens": 9},
    "/api/chat": {"messages": [user("Hi.")]},
}
MLX = {"details": {"format": "safetensors"}}


def posted(client):
    others = client.backend.others
    return [(path.decode(), json.loads(raw)) for method, path, _, raw in others if method == "POST"]


def asked_contexts(client):
    return [seen.options["num_ctx"] for seen in client.backend.seen]


def test_gpt_oss_keeps_its_own_format(proxy, stream):
    reply = (
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary "
        f"to=functions.brew <|constrain|>json<|message|>{json.dumps(MINT)}<|call|>"
    )
    server = NEWER | {"control": HARMONY, "show": {"template": "", "parser": "harmony"}}
    client = proxy(reply, kind="ollama", server=server)
    assert client.chat(stream=stream) == Answer("", [("brew", MINT)], "tool_calls", "Hm.")


def test_a_model_whose_reasoning_cannot_be_told_apart_is_relayed_in_every_dialect(proxy, caplog):
    server = NEWER | {"control": GEMMA, "show": {"template": "", "parser": "gemma4"}}
    client = proxy(kind="ollama", server=server, models={"pet": {"model": "tiny"}})
    for path, body in REQUESTS.items():
        client.post(path, json=body | {"model": "pet"})
    assert posted(client) == [(path, b | {"model": "tiny:latest"}) for path, b in REQUESTS.items()]
    assert client.backend.seen == []
    assert caplog.text.count("relayed to the server's own routes") == 1


@pytest.mark.parametrize("server", [{"control": ()}, {"control": GEMMA, "special": True}])
def test_it_is_not_relayed_where_its_markers_arrive(proxy, server):
    server = NEWER | server | {"show": {"template": "", "parser": "gemma4"}}
    client = proxy("<|channel>thought\nHm.<channel|>Hi.", kind="ollama", server=server)
    assert client.chat(reasoning_effort="high") == Answer("Hi.", [], "stop", "Hm.")


def test_turns_and_relayed_requests_share_one_load(proxy):
    client = proxy(kind="ollama", server=NEWER | {"context": 131072})
    for _ in range(2):
        client.post("/api/generate", json={"model": "tiny", "prompt": "Hi."})
        client.chat()
    client.post("/api/chat", json={"model": "tiny"})
    assert client.backend.loads == [(32768, False)]
    assert posted(client)[0][1] == {"model": "tiny", "options": {"num_ctx": 32768}, "shift": False}


def test_completions_and_embeddings_share_that_load_too(proxy):
    sampling = {"num_ctx": 9000, "num_gpu": 2, "top_k": 5}
    client = proxy("Hello.", kind="ollama", server=NEWER, sampling=sampling)
    client.chat()
    body = {"model": "tiny", "prompt": "Hi.", "stream": True}
    assert '"text":"Hell' in client.post("/v1/completions", json=body).text
    for path in ("/api/embed", "/api/embeddings", "/v1/embeddings"):
        client.post(path, json={"model": "tiny", "input": "Hi."})
    assert client.backend.loads == [(9000, False)]
    assert [(path, body["options"]) for path, body in posted(client)] == [
        (path, {"num_ctx": 9000, "num_gpu": 2})
        for path in ("/api/embed", "/api/embeddings", "/api/embed")
    ]


@pytest.mark.parametrize("path", ["/api/embed", "/v1/embeddings"])
def test_a_request_for_an_embedding_model_is_left_as_it_is(proxy, path):
    client = proxy(kind="ollama", server={"show": {"capabilities": ["embedding"]}})
    client.post(path, json=(body := {"model": "tiny", "input": "Hi."}))
    assert posted(client) == [(path, body)]


def test_a_relayed_request_keeps_what_it_chose(proxy):
    client = proxy(kind="ollama", server=NEWER)
    body = {"model": "tiny", "prompt": "Hi.", "options": {"num_ctx": 999}, "shift": True}
    client.post("/api/generate", json=body)
    assert client.backend.seen[0].body == body


@pytest.mark.parametrize(("settings", "asked"), [({}, 65536), ({"context_size": 9000}, 9000)])
def test_a_loaded_model_is_shrunk_only_if_asked(proxy, settings, asked):
    server = {"context": 131072, "loads": [(65536, None)], "loaded": {"tiny"}}
    client = proxy(kind="ollama", server=server, **settings)
    client.chat()
    client.backend.loaded.clear()
    client.get("/api/tags")  # which has callwright look again
    client.chat()
    assert asked_contexts(client) == [asked, asked]
    assert client.get("/v1/models").json()["data"][0]["context_length"] == asked


def test_a_clients_large_context_ends_when_the_model_leaves(proxy):
    client = proxy(kind="ollama", server={"context": 131072, "loaded": set()})
    client.chat(options={"num_ctx": 65536})
    for _ in range(2):
        client.get("/api/tags")
        client.chat()
        client.backend.loaded.clear()
    assert asked_contexts(client) == [65536, 65536, 32768]


@pytest.mark.parametrize(
    ("settings", "options"), [({"context_size": 65536}, {}), ({}, {"num_ctx": 65536})]
)
def test_the_trained_size_is_the_limit_and_recent_turns_stay(proxy, settings, options):
    client = proxy(kind="ollama", server={"context": 4096}, **settings)
    assert client.get("/v1/models").json()["data"][0]["context_length"] == 4096
    roles = ("user", "assistant")
    messages = [
        {"role": roles[at % 2], "content": f"No. {at}. " + "word" * 200} for at in range(25)
    ]
    assert "is 4096 tokens" in client.send_chat(messages=messages, options=options).text
    body = {"model": "tiny", "messages": messages, "options": options}
    assert client.post("/api/chat", json=body).status_code == 200
    assert "No. 20. " in client.backend.seen[-1].prompt
    assert set(asked_contexts(client)) == {4096}


def test_a_reply_goes_on_after_the_error_for_a_run_of_equal_tokens():
    error = {"error": "prediction aborted, token repeat limit reached"}
    wired = Wired("ollama", Reply(tokens=["="] * 101, ending=error), "= done", **NEWER)
    assert wired.complete().text == "=" * 102 + " done"
    with pytest.raises(BackendError):
        Wired("ollama", Reply(tokens=["="] * 101, ending="error"), **NEWER).complete()


def test_cached_tokens_are_reported(proxy):
    client = proxy(kind="ollama", server=NEWER | {"control": ()})
    assert client.chat().usage["prompt_tokens_details"]["cached_tokens"] == CACHED
    reply = client.post(
        "/api/chat", json=REQUESTS["/api/chat"] | {"model": "tiny", "stream": False}
    )
    assert reply.json()["prompt_eval_cached_count"] == CACHED


@pytest.mark.parametrize("refuses", [False, True])
def test_an_mlx_model_gets_a_constraint_and_goes_on_without_after_a_refusal(proxy, refuses):
    def reply(seen):
        if seen.schema and refuses:
            return Reply("structured output is unavailable", status=501)
        return '{"a": 1}'

    client = proxy(reply, kind="ollama", server=NEWER | {"show": MLX})
    answer = client.chat(tools=[], response_format={"type": "json_object"}, reasoning_effort="none")
    assert answer.text == '{"a": 1}'
    constrained = [bool(seen.schema) for seen in client.backend.seen]
    assert (any(constrained), constrained[-1]) == (True, not refuses)


def test_a_modelfiles_limit_holds_unless_the_client_names_one(proxy):
    client = proxy(kind="ollama", server={"show": {"parameters": "num_predict    4"}})
    client.chat()
    client.chat(max_tokens=9)
    assert [seen.cap for seen in client.backend.seen] == [None, 9]
