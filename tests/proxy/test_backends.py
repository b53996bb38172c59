"""One contract for every adapter, then each server's own traps."""

import pytest

from tests.fake_server import BOS, CACHED, EOS, KINDS, FakeServer, Reply, count
from tests.samples import MINT, TEMPLATE, hermes, user
from tests.serving import Answer, free_port, in_thread, wait_for


@pytest.mark.parametrize("kind", KINDS)
class TestContract:
    def test_text_and_calls_arrive_with_their_special_tokens(self, proxy, kind, stream):
        client = proxy(f"<think>Hm.</think>Ré\u2028sumé\n{hermes('brew', MINT)}", kind=kind)
        answer = client.chat(stream=stream, temperature=0, top_p=1, repeat_penalty=1.1, seed=7)
        assert answer == Answer("Ré\u2028sumé", [("brew", MINT)], "tool_calls", "Hm.")
        assert len(client.backend.seen) == 1

    def test_the_model_sees_the_prompt_with_one_bos(self, proxy, kind):
        client = proxy(kind=kind)
        client.chat()
        assert client.backend.seen[0].prompt == client.prompt()
        assert client.backend.seen[0].prompt.count(BOS) == 1

    def test_no_default_cap_cuts_a_long_answer(self, proxy, kind):
        text = " ".join(map(str, range(400)))
        assert proxy(text, kind=kind).chat() == Answer(text, finish="stop")

    def test_the_token_limit_and_usage(self, proxy, kind):
        client = proxy("one two three four five", kind=kind)
        answer = client.chat(max_completion_tokens=2)
        assert answer == Answer("one two ", finish="length")
        assert answer.usage["prompt_tokens"] == count(client.prompt())
        assert answer.usage["completion_tokens"] == 2
        cached = 0 if kind in ("ollama", "tgi") else CACHED
        assert answer.usage["prompt_tokens_details"]["cached_tokens"] == cached

    def test_a_limit_beyond_the_context_is_clamped(self, proxy, kind):
        client = proxy("Fine.", kind=kind, server={"context": 600})
        assert client.chat(max_tokens=32000).text == "Fine."

    def test_the_end_of_the_turn_is_never_shown(self, proxy, kind):
        assert proxy(f"Bye.{EOS}\nmore", kind=kind).chat() == Answer("Bye.", finish="stop")

    def test_a15_overflow(self, proxy, kind, stream):
        client = proxy(kind=kind, server={"context": 600})
        response = client.send_chat(messages=[user("word " * 1000)], stream=stream)
        assert response.status_code == 400
        assert response.json()["error"]["code"] == "context_length_exceeded"

    def test_the_constraint_reaches_servers_that_have_one(self, proxy, kind):
        client = proxy('{"a": 1}', kind=kind)
        answer = client.chat(tools=[], response_format={"type": "json_object"})
        assert answer.text == '{"a": 1}'
        assert client.backend.seen[0].schema == (
            None if kind in ("openai", "tgi") else {"type": "object"}
        )

    @pytest.mark.parametrize("ending", ["error", "cut", "garbage"])
    def test_c5_a_failed_turn_never_looks_finished(self, proxy, kind, ending):
        client = proxy(Reply("Some words", ending=ending), kind=kind)
        assert client.send_chat().status_code == 502
        answer = client.chat(stream=True)
        assert (answer.text, answer.finish) == ("Some words", None)
        assert answer.error

    def test_options_reach_the_server(self, proxy, kind):
        client = proxy(kind=kind)
        client.chat(temperature=0.3, top_k=5, seed=9, user="nobody")
        options = client.backend.seen[0].options
        assert (options["temperature"], options["top_k"]) == (0.3, 5)
        assert options["sampling_seed" if kind == "sglang" else "seed"] == 9
        assert "user" not in options


def test_sglang_with_incremental_text(proxy):
    client = proxy("one two three", kind="sglang", server={"incremental": True})
    assert client.chat().text == "one two three"


@pytest.mark.parametrize(("kind", "option"), [("tgi", "min_p"), ("ollama", "logit_bias")])
def test_an_option_that_the_server_lacks_is_refused(proxy, kind, option):
    response = proxy(kind=kind).send_chat(**{option: {"1": 2} if option == "logit_bias" else 0.1})
    assert response.status_code == 400
    assert option in response.text


@pytest.mark.parametrize(("setting", "sent"), [(None, 32768), (9000, 9000)])
def test_ollama_gets_an_explicit_context_and_may_not_cut_the_prompt(proxy, setting, sent):
    client = proxy(kind="ollama", server={"context": 131072}, context_size=setting)
    client.chat()
    body = client.backend.seen[0].body
    assert (body["truncate"], body["shift"], body["think"]) == (False, False, False)
    assert (body["options"]["num_ctx"], body["options"]["repeat_penalty"]) == (sent, 1.0)


def test_ollama_is_resumed_after_a_run_of_equal_tokens(proxy):
    client = proxy(Reply(tokens=["="] * 31, ending="cut"), "= done", kind="ollama")
    assert client.chat() == Answer("=" * 32 + " done", finish="stop")
    assert client.backend.seen[1].prompt.endswith("=" * 31)


def test_b1_newer_ollama_drops_the_markers(proxy, caplog, stream):
    reply = f"On it.\n{hermes('brew', MINT)}\n{hermes('ring')}"
    client = proxy(reply, kind="ollama", server={"version": "0.33.0"})
    expected = Answer("On it.", [("brew", MINT), ("ring", {})], "tool_calls")
    assert client.chat(stream=stream) == expected
    assert "drops the control tokens" in caplog.text


def test_b1_mistral_without_its_markers(proxy):
    server = {"version": "0.30.0", "control": ("[TOOL_CALLS]", "[ARGS]")}
    reply = 'I will ring.[TOOL_CALLS]ring[ARGS]{}[TOOL_CALLS]note[ARGS]{"text": "ring{}"}'
    client = proxy(reply, kind="ollama", server=server, format="mistral")
    calls = [("ring", {}), ("note", {"text": "ring{}"})]
    assert client.chat() == Answer("I will ring.", calls, "tool_calls")


def test_b1_a_format_that_cannot_be_read_without_markers_is_announced(proxy, caplog):
    server = {"version": "0.31.0", "control": ("<|channel|>", "<|message|>", "<|start|>")}
    proxy(kind="ollama", server=server, format="gpt-oss").chat()
    assert "gpt-oss format cannot be read" in caplog.text
    assert "llama-server" in caplog.text


def test_a_remote_ollama_gets_a_guessed_family(proxy, caplog):
    info = {"general.architecture": "gemma2"}
    server = {"show": {"template": "{{ .Prompt }}", "model_info": info}}
    client = proxy(kind="ollama", server=server)
    client.chat(tools=[])
    assert client.backend.seen[0].body["prompt"].startswith("<start_of_turn>user\nHi.")
    assert "<end_of_turn>" in client.backend.seen[0].stop
    assert "built-in gemma is a guess" in caplog.text
    refused = proxy(kind="ollama", server=server, guess_template=False).send_chat()
    assert refused.status_code == 503
    assert "--template" in refused.text


def test_a_router_has_a_profile_for_each_model(proxy):
    templates = {"a": TEMPLATE, "b": TEMPLATE.replace("Tools:", "Other:")}
    client = proxy(server={"router": True, "models": ("a", "b"), "template": templates})
    assert [model["id"] for model in client.get("/v1/models").json()["data"]] == ["a", "b"]
    assert "Tools:" in client.prompt(model="a")
    assert "Other:" in client.prompt(model="B")
    client.chat(model="b")
    assert client.backend.seen[0].body["model"] == "b"
    assert client.send_chat(model="/etc/passwd").status_code == 404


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
