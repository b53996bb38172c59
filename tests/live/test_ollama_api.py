"""Ollama's own clients, through callwright, on a model for which the real Ollama refuses tools."""

import shutil
import subprocess

import httpx
import ollama
import pytest

from tests.clients import loops
from tests.live import servers
from tests.samples import user
from tests.serving import callwright

MODEL = "smol"
CONTEXT = 2048


@pytest.fixture(scope="module")
def direct():
    file = servers.gguf_file("HuggingFaceTB/SmolLM2-360M-Instruct")
    with servers.ollama(**{MODEL: file}) as url:
        # On a busy machine, threads that wait for each other make it many times slower.
        ollama.Client(url).create(MODEL, from_=MODEL, parameters={"num_thread": 1})
        yield url


@pytest.fixture(scope="module")
def proxied(direct):
    sampling = '{"temperature": 0}'
    flags = ["--backend", direct, "--context-size", CONTEXT, "--sampling", sampling]
    with callwright(*flags, "--no-warm-cache") as (url, _):
        yield url


def test_the_model_gains_tools_and_tells_the_context_that_is_served(direct, proxied):
    with pytest.raises(ollama.ResponseError, match="does not support tools"):
        loops.ollama_package(direct, False, MODEL)
    own, shown = ollama.Client(direct).show(MODEL), ollama.Client(proxied).show(MODEL)
    assert (own.capabilities, shown.capabilities) == (["completion"], ["completion", "tools"])
    assert shown.modelinfo == own.modelinfo | {"llama.context_length": CONTEXT}
    assert (shown.details, shown.template) == (own.details, own.template)


@pytest.mark.parametrize(
    ("loop", "stream", "limit"),
    [
        (loops.ollama_package, True, {"options": {"num_predict": 40}}),
        (loops.langchain_ollama, False, {"num_predict": 40}),
    ],
    ids=["ollama", "langchain-ollama"],
)
def test_a_tool_loop(proxied, loop, stream, limit):
    loops.asked.clear()
    assert "snow" in loop(proxied, stream, MODEL, **limit).lower()
    assert "Oslo" in loops.asked[0]


def test_a_model_is_loaded_and_unloaded(proxied):
    client = ollama.Client(proxied)
    assert client.chat(MODEL).done_reason == "load"
    assert [entry.context_length for entry in client.ps().models] == [CONTEXT]
    assert client.chat(MODEL, keep_alive=0).done_reason == "unload"


def test_a_model_made_through_the_proxy_answers_as_it_does_on_ollama(direct, proxied):
    client = ollama.Client(proxied)
    client.create("pet", from_=MODEL, system="You are a cat.", parameters={"num_predict": 4})
    options = {"temperature": 0, "num_ctx": CONTEXT, "repeat_penalty": 1.1}
    ours, own = (
        ollama.Client(url).chat("pet", [user("Who are you?")], options=options)
        for url in (proxied, direct)
    )
    assert (ours.message.content, ours.done_reason) == (own.message.content, "length")
    assert ours.prompt_eval_count == own.prompt_eval_count
    client.delete("pet")
    assert [entry.model for entry in client.list().models] == [f"{MODEL}:latest"]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/version", None),
        ("/api/tags", None),
        ("/api/chat", None),
        ("/api/show", {"model": "absent"}),
        ("/api/chat", {"model": "absent", "messages": [user("Hi.")]}),
        ("/api/embed", {"model": "absent", "input": "Hi."}),
        ("/api/pull", {"model": "not a name", "stream": False}),
    ],
)
def test_ollamas_own_answer_comes_through(direct, proxied, path, body):
    method = "POST" if body else "GET"
    own, ours = (httpx.request(method, url + path, json=body) for url in (direct, proxied))
    assert (ours.status_code, ours.content) == (own.status_code, own.content)


def test_a_plain_completion_is_relayed(direct, proxied):
    options = {"temperature": 0, "num_ctx": CONTEXT, "num_predict": 2}
    own, ours = (
        ollama.Client(url).generate(MODEL, "1, 2, 3,", raw=True, options=options).response
        for url in (direct, proxied)
    )
    assert ours == own == " 4"


def test_ollamas_command_line_lists_the_models(proxied, tmp_path):
    program = shutil.which("ollama")
    environment = {"OLLAMA_HOST": proxied, "HOME": str(tmp_path)}
    assert MODEL in subprocess.check_output([program, "list"], env=environment, text=True)
