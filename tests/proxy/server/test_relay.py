"""Which of several backends a relayed request reaches."""

import gzip
import json

import pytest

from tests.fake_server import FakeServer
from tests.serving import in_thread


@pytest.fixture
def fakes():
    return FakeServer(), FakeServer(models=("nomic",))


@pytest.fixture
def client(serve, stack, fakes):
    writer, embedder = (stack.enter_context(in_thread(fake)) for fake in fakes)
    second = {"backend": embedder, "aliases": ["text-embedding-3-small"]}
    return serve(models={"writer": {"backend": writer}, "embedder": second})


def bodies(fake):
    return [raw for *_, raw in fake.others]


@pytest.mark.parametrize("path", ["/v1/embeddings", "/v1/completions", "/api/embed", "/rerank"])
@pytest.mark.parametrize("name", ["embedder", "Text-Embedding-3-Small", "nomic", "embedder:latest"])
def test_a_request_reaches_its_models_server_under_that_servers_name(client, fakes, path, name):
    client.post(path, json={"input": "Hi.", "model": name})
    assert bodies(fakes[0]) == []
    assert list(map(json.loads, bodies(fakes[1]))) == [{"input": "Hi.", "model": "nomic"}]


@pytest.mark.parametrize("body", [b"", b"plain text", b'{ "input":1 }', b'{"model": "unknown"}'])
def test_any_other_request_reaches_the_first_server_unchanged(client, fakes, body):
    client.post("/echo", content=body)
    assert (bodies(fakes[0]), bodies(fakes[1])) == ([body], [])


def test_a_model_may_be_named_in_a_query_a_form_or_a_packed_body(client, fakes):
    client.get("/echo?model=embedder")
    sound = bytes(range(256)) * 1000
    client.post("/v1/audio/transcriptions", data={"model": "embedder"}, files={"file": sound})
    packed = gzip.compress(b'{"model": "embedder"}')
    client.post("/v1/embeddings", content=packed, headers={"content-encoding": "gzip"})
    _, form, unpacked = bodies(fakes[1])
    assert sound in form
    assert json.loads(unpacked) == {"model": "nomic"}


def test_a_name_in_a_request_to_delete_is_never_translated(client, fakes):
    client.request("DELETE", "/api/delete", json={"model": "writer"})
    assert list(map(json.loads, bodies(fakes[0]))) == [{"model": "writer"}]
