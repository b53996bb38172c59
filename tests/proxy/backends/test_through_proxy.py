"""Whole turns on each server. `backends/` tests the adapters alone."""

import json
from dataclasses import replace

import pytest

from parsers import PRESETS
from proxy.models.format_file import dump_format
from tests.fake_server import BOS, EOS, IMITATIONS, FakeServer, Reply
from tests.samples import MINT, TEMPLATE, hermes, user
from tests.serving import Answer, free_port, in_thread, wait_for


@pytest.mark.parametrize("kind", IMITATIONS)
def test_a_turn_an_overflow_and_a_broken_stream(proxy, kind):
    reply = f"<think>Hm.</think>Ré\u2028sumé\n{hermes('brew', MINT)}{EOS}\nmore"
    client = proxy(reply, Reply("Some words", ending="cut"), kind=kind, server={"context": 600})
    options = {"temperature": 0, "top_p": 1, "repeat_penalty": 1.1, "max_tokens": 32000}
    answer = client.chat(stream=True, **options)
    assert answer == Answer("Ré\u2028sumé", [("brew", MINT)], "tool_calls", "Hm.")
    assert [seen.prompt for seen in client.backend.seen] == [
        BOS + client.prompt().removeprefix(BOS)
    ]

    overflow = client.send_chat(messages=[user("word " * 1000)], stream=True)
    assert overflow.status_code == 400
    assert overflow.json()["error"]["code"] == "context_length_exceeded"

    assert client.send_chat().status_code == 502
    broken = client.chat(stream=True)
    assert (broken.text, broken.finish) == ("Some words", None)
    assert broken.error


@pytest.mark.parametrize(
    ("reply", "sent", "text"),
    [
        ("Bye.<|end5|>\nmore", [], "Bye."),
        ("Bye.<|end5|><|end0|>more", [], "Bye."),
        ("Bye.THE ENDmore", [], "Bye."),
        ("好。<|end5|>是一个标记。", [], "好。<|end5|>是一个标记。"),
        ("Bye.<|end5|>more", ["<|end5|>"], "Bye."),
    ],
)
def test_a_format_files_stops_end_the_reply_unless_mentioned(proxy, tmp_path, reply, sent, text):
    stops = [*(f"<|end{number}|>" for number in range(6)), "THE END"]  # more than vLLM takes
    (file := tmp_path / "format.json").write_text(
        json.dumps(dump_format(replace(PRESETS["hermes"], stops=tuple(stops))))
    )
    client = proxy(reply, kind="vllm", format=str(file))
    assert client.chat(stop=sent) == Answer(text, finish="stop")
    assert not client.backend.seen[0].stop


def test_a_full_cache_and_a_misshapen_record_have_their_own_statuses(proxy):
    full = Reply(
        "One", ending={"error": {"code": 500, "message": "Context size has been exceeded."}}
    )
    client = proxy(full, Reply(ending={"content": 5, "stop": True}))
    assert [client.send_chat().status_code for _ in range(2)] == [503, 502]


def test_ollama_gets_the_context_size_of_the_settings_and_no_penalty(proxy):
    client = proxy(kind="ollama", context_size=9000)
    client.chat()
    options = client.backend.seen[0].options
    assert (options["num_ctx"], options["repeat_penalty"]) == (9000, 1.0)


def test_newer_ollama_drops_the_markers(proxy, caplog, stream):
    reply = f"On it.\n{hermes('brew', MINT)}\n{hermes('ring')}"
    client = proxy(reply, kind="ollama", server={"version": "0.33.0"})
    expected = Answer("On it.", [("brew", MINT), ("ring", {})], "tool_calls")
    assert client.chat(stream=stream) == expected
    assert "drops the control tokens" in caplog.text


def test_mistral_without_its_markers(proxy):
    server = {"version": "0.30.0", "control": ("[TOOL_CALLS]", "[ARGS]")}
    reply = 'I will ring.[TOOL_CALLS]ring[ARGS]{}[TOOL_CALLS]note[ARGS]{"text": "ring{}"}'
    client = proxy(reply, kind="ollama", server=server, format="mistral")
    calls = [("ring", {}), ("note", {"text": "ring{}"})]
    assert client.chat() == Answer("I will ring.", calls, "tool_calls")


def test_a_remote_ollama_gets_a_guessed_family(proxy, caplog):
    info = {"general.architecture": "gemma2"}
    server = {"show": {"template": "{{ .Prompt }}", "model_info": info}}
    client = proxy(kind="ollama", server=server)
    client.chat(tools=[])
    assert client.backend.seen[0].body["prompt"].startswith("<start_of_turn>user\nHi.")
    assert client.backend.seen[0].stop == []  # and not the Modelfile's: the parser finds the end
    assert "built-in gemma is a guess" in caplog.text
    refused = proxy(kind="ollama", server=server, guess_template=False).send_chat()
    assert refused.status_code == 503
    assert "--template" in refused.text


def test_the_backend_may_start_late_and_come_back_with_another_model(serve):
    port = free_port()
    client = serve(backend=f"HTTP://127.0.0.1:{port}/v1/")
    assert client.get("/health").status_code == 200
    assert (client.get("/ready").status_code, client.send_chat().status_code) == (503, 503)
    with in_thread(first := FakeServer(loading=True), port):
        assert client.send_chat().status_code == 503
        first.loading = False
        assert client.chat().text == "Hello."
    assert client.send_chat().status_code == 502
    assert client.get("/ready").status_code == 503
    with in_thread(FakeServer("ollama", template=TEMPLATE.replace("Tools:", "Other:")), port):
        wait_for(lambda: client.get("/ready").status_code == 200)
        assert "Other:" in client.prompt()


def test_named_models_have_their_own_backend_format_and_sampling(serve, stack):
    first, second = FakeServer(), FakeServer("ollama", models=("x", "y"))
    urls = [stack.enter_context(in_thread(fake)) for fake in (first, second)]
    models = {
        "quick": {"backend": urls[0], "aliases": ["gpt-4o"], "sampling": {"temperature": 0.1}},
        "deep": {"backend": urls[1], "model": "y", "template": "llama3"},
    }
    client = serve(models=models)
    client.chat(model="GPT-4o")
    client.chat(model="quick", temperature=0.9)
    client.chat(model="deep")
    assert [seen.options["temperature"] for seen in first.seen] == [0.1, 0.9]
    assert second.seen[0].body["model"] == "y:latest"
    assert "<|start_header_id|>" in second.seen[0].prompt
    assert client.send_chat(model="other").status_code == 404
