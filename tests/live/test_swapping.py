"""Servers that load a model on demand: llama-server's router, and Ollama."""

import json
import re
import shutil

import gguf
import pytest

from tests.live import servers, toys
from tests.live.servers import llama_server, proxied
from tests.live.test_server_flags import SWITCHES
from tests.samples import user
from tests.serving import Client, wait_for

TRAINED = 4096


def look(client, model):
    for path in ("/ready", "/v1/models", f"/v1/models/{model}", "/api/tags", "/api/ps"):
        assert client.get(path).status_code == 200
    assert client.post("/api/show", json={"model": model}).status_code == 200


def test_a_router_swaps_only_for_a_turn_and_each_model_keeps_its_flags(tmp_path):
    shared = f"model = {toys.toy_file('full')}\nchat-template-file = {SWITCHES}\n"
    presets = tmp_path / "presets.ini"
    presets.write_text(
        f"[deep]\n{shared}reasoning-effort = high\n[quick]\n{shared}reasoning = off\n"
    )
    with (
        llama_server("--models-preset", presets, "--models-max", 1) as url,
        Client(url) as own,
        proxied("--backend", url, "--model", "deep") as ours,
    ):

        def loaded():
            listed = own.get("/v1/models").json()["data"]
            return [entry["id"] for entry in listed if entry["status"]["value"] != "unloaded"]

        look(ours, "deep")
        assert loaded() == []
        for model, other in (("deep", "quick"), ("quick", "deep"), ("deep", "quick")):
            assert ours.chat(model=model, tools=[]).text == toys.ANSWER
            assert ours.prompt(model=model, tools=[]) == own.prompt(model=model, tools=[])
            look(ours, other)
            assert loaded() == [model]


def test_polling_lets_a_server_sleep():
    with (
        llama_server("-m", toys.toy_file("full"), "-a", "toy", "--sleep-idle-seconds", 1) as url,
        Client(url) as own,
    ):
        wait_for(lambda: own.get("/props").json()["is_sleeping"])
        with proxied("--backend", url) as ours:
            look(ours, "toy")
            assert own.get("/props").json()["is_sleeping"]
            assert ours.chat(tools=[]).text == toys.ANSWER


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    short = shutil.copyfile(toys.toy_file("full"), tmp_path_factory.mktemp("toy") / "short.gguf")
    gguf.GGUFReader(short, "r+").fields["llama.context_length"].parts[-1][0] = TRAINED
    with (
        servers.ollama(toy=toys.toy_file("full"), short=short) as url,
        Client(url, timeout=120) as own,
    ):
        yield own


def generate(client, **fields):
    body = {"model": "toy", "prompt": "Hi.", "stream": False} | fields
    assert client.post("/api/generate", json=body).status_code == 200


def loaded_context(ollama):
    running = ollama.get("/api/ps").json()["models"]
    return {entry["name"]: entry["context_length"] for entry in running}["toy:latest"]


def test_ollama_keeps_one_context_on_every_route_and_is_never_shrunk(ollama):
    with proxied("--backend", ollama.url) as ours:
        generate(ours)
        assert loaded_context(ollama) == 32768
        assert ours.chat(model="toy", tools=[]).text == toys.ANSWER
        assert loaded_context(ollama) == 32768
        generate(ollama, options={"num_ctx": 65536})
        wait_for(lambda: ours.get("/v1/models/toy").json()["context_length"] == 65536)
        ours.chat(model="toy", tools=[])
        generate(ours)
        assert loaded_context(ollama) == 65536


def without_ids(response):
    texts = re.findall(r"^(?:data: )?(\{.*)", response.text, re.MULTILINE)
    records = [json.loads(text) for text in texts]
    for record in records:
        if not record.get("usage", {}).get("total_tokens"):
            record.pop("usage", None)
        for key in ("id", "created", "total_duration", "load_duration"):
            record.pop(key, None)
    return response.status_code, records, response.text.endswith("[DONE]\n\n")


def test_completions_and_embeddings_are_ollamas_own_but_keep_the_context(ollama):
    usage = {"stream": True, "stream_options": {"include_usage": True}}
    requests = [
        ("/v1/completions", {"prompt": "Hi.", "stop": "That", "top_p": 1}),
        ("/v1/completions", {"prompt": "Hi.", "max_tokens": 2, **usage}),
        ("/v1/completions", {"prompt": ["Hi."]}),
        ("/v1/embeddings", {"input": ["a", "b"], "dimensions": 4}),
        ("/v1/embeddings", {"input": "a", "encoding_format": "base64"}),
        ("/api/embed", {"input": "a"}),
        ("/api/embeddings", {"prompt": "a"}),
    ]

    def replies(client):
        return [without_ids(client.post(path, json=b | {"model": "toy"})) for path, b in requests]

    expected = replies(ollama)
    with proxied("--backend", ollama.url, "--context-size", 9000) as ours:
        assert replies(ours) == expected
        assert loaded_context(ollama) == 9000


@pytest.mark.parametrize(
    ("flags", "options"), [(("--context-size", 65536), {}), ((), {"num_ctx": 65536})]
)
def test_ollamas_limit_is_the_trained_size(ollama, flags, options):
    answer = {"role": "assistant", "content": "word " * 200}
    messages = [user("word " * 200), answer] * 13 + [user("Well?")]
    body = {"model": "short", "messages": messages, "options": options, "stream": False}
    with proxied("--backend", ollama.url, *flags) as ours:
        assert ours.get("/v1/models/short").json()["context_length"] == TRAINED
        assert 1000 < ours.post("/api/chat", json=body).json()["prompt_eval_count"] < TRAINED
