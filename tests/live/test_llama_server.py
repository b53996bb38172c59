"""What only llama-server does: route among models, and share one cache among its slots."""

from concurrent.futures import ThreadPoolExecutor

from tests.live.servers import GRANITE, SMOLVLM, gguf_file, llama_server, proxied
from tests.samples import user


def test_a_router_knows_its_aliases_and_loads_only_the_model_that_is_asked(tmp_path):
    models = {"eyes": gguf_file(SMOLVLM), "hands": gguf_file(GRANITE)}
    tables = [f"[{name}]\nmodel = {file}\nalias = my-{name}\n" for name, file in models.items()]
    (presets := tmp_path / "presets.ini").write_text("".join(tables))
    with llama_server("--models-preset", presets) as url, proxied("--backend", url) as client:
        answer = client.chat(model="my-eyes", tools=[], max_tokens=1)
        assert answer.usage["completion_tokens"] == 1
        assert "<end_of_utterance>" in client.prompt(model="eyes")
        listed = client.get("/v1/models").json()["data"]
        states = {entry["id"]: entry["status"]["value"] for entry in listed}
        assert states == {"eyes": "loaded", "hands": "unloaded"}
        assert client.send_chat(model="feet").status_code == 404


def test_a_cache_that_others_have_filled_is_no_fault_of_the_request():
    def ask(word, tokens):
        messages = [user(f"{word} " * 120)]
        return client.send_chat(messages=messages, tools=[], max_tokens=tokens, ignore_eos=True)

    with (
        llama_server("-m", gguf_file(SMOLVLM), "-c", 256) as url,
        proxied("--backend", url, "--no-warm-cache") as client,
        ThreadPoolExecutor() as pool,
    ):
        crowded = list(pool.map(ask, ["one", "two"], [100, 100]))
        assert 503 in [response.status_code for response in crowded]
        assert {response.status_code for response in crowded} <= {200, 503}
        assert ask("one", 1).status_code == 200
