"""Servers that serve no template as such, and need no `--template` all the same."""

import json
from pathlib import Path

import gguf
import pytest

from tests.fake_server import BOS, EOS, FakeServer
from tests.samples import MINT, TEMPLATE, THINKING_TEMPLATE, hermes
from tests.serving import in_thread

CALL = hermes("brew", MINT)


@pytest.fixture
def start(serve, stack):
    def start(kind, path="", settings=None, **server):
        fake = FakeServer(kind, [CALL], **server)
        url = stack.enter_context(in_thread(fake, server_header=False))
        return serve(fake, backend=url + path, **settings or {})

    return start


def context_of(client):
    return client.get("/v1/models").json()["data"][0].get("context_length")


@pytest.mark.parametrize("path", ["", "/engines/v1"])
def test_docker_gives_the_template_among_its_metadata(start, path, stream):
    client = start("docker", path, models=("docker.io/ai/qwen3:latest", "ai/other:1B"))
    assert client.chat(model="qwen3", stream=stream).calls == [("brew", MINT)]
    assert "Tools:" in client.backend.seen[0].prompt
    assert client.backend.seen[0].body["model"] == "docker.io/ai/qwen3:latest"
    assert context_of(client) is None  # the trained size is not what it serves


def test_without_metadata_docker_gives_the_architecture(start):
    assert (
        "<start_of_turn>" in start("docker", template="", show={"architecture": "gemma3"}).prompt()
    )


def test_lemonade_names_its_file(start, tmp_path):
    writer = gguf.GGUFWriter(file := tmp_path / "chat.gguf", "qwen3")
    writer.add_chat_template(TEMPLATE)
    writer.add_context_length(262144)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    client = start("lemonade", location=str(file), context=4096)
    assert client.chat().calls == [("brew", MINT)]
    assert context_of(client) == 4096


def test_on_another_host_its_checkpoint_is_named(start):
    refused = start("lemonade", location="/elsewhere/chat.gguf").send_chat()
    assert refused.status_code == 503
    assert refused.json()["error"]["message"].endswith("add: --template maker/chat-GGUF")


@pytest.mark.parametrize("version", ["v0", "v1"])
def test_lm_studio_gives_the_architecture_and_the_loaded_context(start, version, caplog):
    client = start("lmstudio", version=version, show={"architecture": "qwen3"}, context=4096)
    assert client.chat().calls == [("brew", MINT)]
    assert "built-in chatml is a guess" in caplog.text
    assert context_of(client) == 4096


@pytest.mark.parametrize(
    ("name", "known"), [("meta-llama-3.1-8b-instruct", True), ("hermes-3-llama-3.1-8b", False)]
)
def test_an_architecture_of_many_families_needs_the_name_too(start, name, known):
    response = start("lmstudio", models=(name,), show={"architecture": "llama"}).send_chat()
    assert (response.status_code == 200) is known
    assert (f"add: --template maker/{name}" in response.text) is not known


@pytest.fixture
def folder(tmp_path):
    config = {"chat_template": TEMPLATE, "bos_token": BOS, "eos_token": EOS}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    return str(tmp_path)


def test_mlx_names_its_folder_and_keeps_the_model_that_it_was_started_with(start, folder):
    client = start("mlx", models=(folder,), special=True)
    assert client.chat(top_k=-1).calls == [("brew", MINT)]
    body = client.backend.seen[0].body
    assert (body["model"], body["top_k"]) == ("default_model", 0)


def test_an_unknown_server_that_names_its_model_by_a_path_needs_no_template(start, folder):
    assert start("openai", models=(folder,)).chat().calls == [("brew", MINT)]


def mlx_writing(start, folder, reply):
    """The model goes on from whatever part of `reply` the prompt ends in."""
    client = start("mlx", models=(folder,))
    client.backend.script = [lambda seen: reply.removeprefix(seen.prompt.split("assistant\n")[-1])]
    return client


def test_calls_that_mlx_took_out_are_written_again_from_their_opener(start, folder, stream):
    client = mlx_writing(start, folder, f"I brew.\n{CALL}\n{hermes('ring')}")
    answer = client.chat(stream=stream)
    assert (answer.text, answer.calls) == ("I brew.", [("brew", MINT), ("ring", {})])
    assert len(client.backend.seen) == 3


def test_an_example_that_mlx_took_out_never_becomes_a_call(start, folder, stream):
    answer = mlx_writing(start, folder, f"So:\n```\n{CALL}\n```\nSee?\n").chat(stream=stream)
    assert ("--chat-template plain" in answer.error, answer.calls) == (True, [])


def test_a_call_that_mlx_takes_out_again_is_an_error_that_names_the_flag(start, folder):
    client = start("mlx", models=(folder,))
    assert "--chat-template plain" in client.chat().error
    assert len(client.backend.seen) == 2


def thinker(seen):
    """Of the server's stop strings, only one for the opening of the reasoning is imitated."""
    if "<think>\n" in seen.stop:
        return "<think>\n"
    return "<think>\nHm.</think>Yes.".removeprefix("<think>" * seen.prompt.endswith("<think>"))


@pytest.mark.parametrize(
    ("reply", "reasoning", "text", "requests"),
    [(thinker, "Hm.", "Yes.", 2), ("No need to think.", "", "No need to think.", 1)],
)
def test_mlx_gives_up_reasoning_that_the_model_opens(
    start, folder, stream, reply, reasoning, text, requests
):
    (Path(folder) / "chat_template.jinja").write_text(THINKING_TEMPLATE)
    client = start("mlx", models=(folder,), special=True)
    client.backend.script = [reply]
    answer = client.chat(stream=stream)
    assert (answer.reasoning, answer.text, len(client.backend.seen)) == (reasoning, text, requests)
    assert client.backend.seen[0].cap > 100_000


def test_a_model_that_mlx_does_not_list_is_not_taken_for_one_that_it_does(start, folder):
    settings = {"model": "maker/mine", "template": folder}
    client = start("mlx", settings=settings, models=("maker/other",), special=True)
    client.chat()
    assert client.backend.seen[0].body["model"] == "maker/mine"
