"""The routes that describe models, and what is left to a real Ollama."""

import base64
import gzip
import json
import re

import pytest

from tests.fake_server import FakeServer
from tests.proxy.dialects.ollama.test_chat import ask, joined
from tests.samples import user
from tests.serving import in_thread

WAVE = base64.b64encode(b"RIFF\0\0\0\0WAVEfmt ").decode()


def show(client, name="tiny"):
    return client.post("/api/show", json={"model": name}).json()


def served_context(shown):
    info = shown["model_info"]
    return info[info["general.architecture"] + ".context_length"]


def relayed(client):
    return [json.loads(raw) for _, path, _, raw in client.backend.others if path == b"/api/chat"]


@pytest.mark.parametrize("kind", ["llamacpp", "vllm"])
def test_another_server_is_described_as_ollama_would(proxy, kind):
    client = proxy(kind=kind, server={"context": 9000})
    assert client.head("/").status_code == 200
    assert re.fullmatch(r"\d+\.\d+\.\d+", client.get("/api/version").json()["version"])
    (tag,) = client.get("/api/tags").json()["models"]
    assert tag["name"] == tag["model"] == "tiny"
    (running,) = client.get("/api/ps").json()["models"]
    assert running["context_length"] == served_context(show(client)) == 9000
    assert "tools" in client.post("/api/show", json={"name": "tiny"}).json()["capabilities"]
    assert client.post("/api/show", json={}).json() == {"error": "model is required"}


def test_ollamas_description_gains_tools_and_the_context_that_is_served(proxy):
    server = {"context": 131_072, "show": {"license": "Free.", "parameters": "num_ctx   4096"}}
    client = proxy(kind="ollama", server=server | {"version": "0.23.1"}, context_size=9000)
    shown = show(client)
    assert (shown["capabilities"], shown["license"]) == (["completion", "tools"], "Free.")
    assert (served_context(shown), shown["parameters"]) == (9000, "num_ctx   9000")
    assert client.get("/api/version").json() == {"version": "0.23.1"}
    assert client.get("/api/tags").json()["models"][0]["digest"] == "tiny"


def test_configured_models_join_ollamas_own(serve, stack):
    ollama, other = FakeServer("ollama", ["From Ollama."]), FakeServer(script=["From the other."])
    models = {"big": {"backend": stack.enter_context(in_thread(other))}, "pet": {"model": "tiny"}}
    client = serve(ollama, backend=stack.enter_context(in_thread(ollama)), models=models)
    for route, names in (("tags", ["big", "pet"]), ("ps", ["big"])):
        listed = client.get(f"/api/{route}").json()["models"]
        assert [entry["name"] for entry in listed] == ["tiny:latest", *names]
    assert joined(ask(client, model="big"), "content") == "From the other."
    assert joined(ask(client, model="pet"), "content") == "From Ollama."
    assert "tools" in show(client, "big")["capabilities"]
    ask(client, model="pet", messages=[], keep_alive=0)
    assert relayed(client) == [{"model": "tiny:latest", "messages": [], "keep_alive": 0}]


def test_a_modelfiles_system_prompt_is_used(proxy):
    client = proxy(kind="ollama", server={"show": {"system": "Be Mario."}})
    ask(client)
    assert "system\nBe Mario." in client.backend.seen[0].prompt


def test_a_model_is_loaded_with_the_context_that_its_turns_will_ask_for(proxy):
    client = proxy(kind="ollama", context_size=9000)
    ask(client, messages=[], keep_alive=-1)
    ask(client, messages=[], options={"num_ctx": 2048})
    assert [body["options"]["num_ctx"] for body in relayed(client)] == [9000, 2048]


@pytest.mark.parametrize(
    ("shown", "options"),
    [
        pytest.param({"remote_host": "https://cloud.example"}, {}, id="in the cloud"),
        pytest.param({"capabilities": ["completion"], "template": ""}, {}, id="no template"),
        pytest.param({}, {"passthrough_ollama_chat": True}, id="by the setting"),
    ],
)
def test_a_model_is_left_to_ollama(proxy, shown, options):
    server = {"show": shown, "context": 131_072}
    client = proxy(kind="ollama", server=server, guess_template=False, **options)
    ask(client)
    assert relayed(client) == [{"model": "tiny", "messages": [user("Hi.")]}]
    described = show(client)
    assert (described["capabilities"], served_context(described)) == (["completion"], 131_072)


def test_requests_that_only_ollama_can_answer_reach_it(proxy):
    client = proxy(kind="ollama")
    bodies = [
        {"model": "gpt-oss:120b-cloud", "messages": [user("Hi.")]},
        {"model": "tiny", "messages": [{"role": "control", "content": "thinking"}]},
        {"model": "tiny", "messages": [user("Listen.") | {"images": [WAVE]}]},
    ]
    for body in bodies:
        packed = gzip.compress(json.dumps(body).encode())
        client.post("/api/chat", content=packed, headers={"content-encoding": "gzip"})
    as_turns = {"options": {"num_ctx": 32768}, "shift": False}
    assert relayed(client) == [bodies[0], *(body | as_turns for body in bodies[1:])]
    assert not any("content-encoding" in headers for _, _, headers, _ in client.backend.others)
    assert client.backend.seen == []


def test_other_routes_and_methods_pass_through(proxy):
    client = proxy(kind="ollama")
    sent = [("POST", "/api/pull"), ("POST", "/api/embed"), ("OPTIONS", "/api/chat")]
    for method, path in sent:
        client.request(method, path)
    arrived = [(method, path.decode()) for method, path, *_ in client.backend.others]
    assert [request for request in arrived if request[0] != "GET"] == sent


def test_a_model_is_ours_as_soon_as_it_is_pulled(proxy):
    client = proxy("Hello.", kind="ollama")
    ask(client)
    client.backend.models += ("new",)
    client.post("/api/pull", json={"model": "new"})
    assert joined(ask(client, model="new"), "content") == "Hello."
