"""Each server's own traps."""

import json

import gguf
import pytest

from proxy.backends.link import refusal
from proxy.conversation import Media
from proxy.errors import (
    BackendError,
    ConfigError,
    ContextOverflowError,
    NotReadyError,
    RefusedError,
    RequestError,
)
from tests.fake_server import Reply
from tests.proxy.backends.wiring import Wired
from tests.samples import SHARED, needs_shared

CACHE_FULL = "Context size has been exceeded."


@pytest.mark.parametrize(
    "reply",
    [
        Reply(CACHE_FULL, status=500),
        Reply(
            "One", ending={"error": {"code": 500, "message": CACHE_FULL, "type": "server_error"}}
        ),
    ],
    ids=["at once", "after a token"],
)
def test_llama_servers_full_cache_is_not_the_clients_overflow(reply):
    with pytest.raises(NotReadyError, match="try again"):
        Wired("llamacpp", reply).complete()


def test_llama_server_takes_audio_and_its_marker_after_a_restart():
    wired = Wired("llamacpp", modalities=("vision", "audio"))
    assert (wired.abilities.media, wired.abilities.reserved) == (
        {"image", "audio"},
        (wired.fake.marker,),
    )
    wired.fake.marker = "<__media_other__>"
    sound = Media("audio", "audio/wav", "UklGRg==")
    wired.complete(prompt=f"Hear {wired.abilities.media_marker}", media=(sound,))
    assert wired.seen.body["prompt"] == {
        "prompt_string": "Hear <__media_other__>",
        "multimodal_data": ["UklGRg=="],
    }


@pytest.mark.parametrize("kind", ["llamacpp", "ollama"])
def test_the_models_size_is_known(kind):
    assert Wired(kind, parameters=361_821_120).info.parameters == 361_821_120


@pytest.mark.parametrize(
    ("kind", "server"), [("llamacpp", {"router": True}), ("llamacpp", {}), ("ollama", {})]
)
def test_a_request_that_may_not_load_the_model(kind, server):
    wired = Wired(kind, **server)
    assert wired.complete(may_load=False).text == "Hello."
    wired.fake.loaded = set()
    with pytest.raises(NotReadyError):
        wired.complete(may_load=False)
    assert wired.fake.loaded == set()


def test_another_context_size_counts_as_loading_on_ollama():
    with pytest.raises(NotReadyError):
        Wired("ollama").complete(may_load=False, options={"options": {"num_ctx": 2048}})


@pytest.mark.parametrize(
    ("kind", "option"), [("tgi", {"min_p": 0.1}), ("ollama", {"logit_bias": {"1": 2}})]
)
def test_an_option_that_the_server_lacks_is_refused(kind, option):
    with pytest.raises(RequestError, match=next(iter(option))):
        Wired(kind).complete(options=option)


def test_an_unknown_option_passes_only_if_the_settings_name_it():
    wired = Wired("llamacpp")
    options = {"new_sampler": 1, "other": 2, "n": 3}
    wired.complete(options=options, own_options=frozenset({"new_sampler", "n"}))
    assert wired.seen.body.keys() & options.keys() == {"new_sampler"}


@pytest.mark.parametrize(
    ("options", "sent"),
    [({}, 32768), ({"num_ctx": 9000}, 9000), ({"options": {"num_ctx": 70}}, 70)],
)
def test_ollama_gets_an_explicit_context_and_may_not_cut_the_prompt(options, sent):
    wired = Wired("ollama", context=131072)
    wired.complete(options=options)
    body = wired.seen.body
    assert (body["truncate"], body["shift"], body["think"]) == (False, False, False)
    assert body["options"]["num_ctx"] == sent


@pytest.mark.parametrize("options", [{"options": 5}, {"options": {"num_ctx": "big"}}])
def test_misshapen_options_for_ollama_are_the_clients_error(options):
    with pytest.raises(RequestError):
        Wired("ollama").complete(options=options)


def test_ollama_is_resumed_after_a_run_of_equal_tokens():
    wired = Wired("ollama", Reply(tokens=["="] * 31, ending="cut"), "= done")
    assert wired.complete().text == "=" * 32 + " done"
    assert wired.seen.prompt.endswith("=" * 31)


NAMED = {"general.architecture": "llama", "tokenizer.chat_template.tool_use": "{% tools %}"}


def test_an_ollama_model_keeps_both_its_templates():
    info = Wired("ollama", show={"template": "{% chat %}", "model_info": NAMED}).info
    assert info.templates == {"default": "{% chat %}", "tool_use": "{% tools %}"}


def test_ollamas_default_template_is_read_from_the_models_file(tmp_path):
    writer = gguf.GGUFWriter(file := tmp_path / "sha256-1", "llama")
    writer.add_chat_template("{% chat %}")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    show = {"template": "{{ .Prompt }}", "model_info": NAMED, "modelfile": f"FROM /no\nFROM {file}"}
    info = Wired("ollama", show=show).info
    assert info.templates == {"default": "{% chat %}", "tool_use": "{% tools %}"}


def test_what_ollama_tells_in_place_of_a_template():
    metadata = {
        "general.license.link": "https://huggingface.co/maker/chat-8b/blob/main/LICENSE",
        "general.base_model.0.repo_url": "https://huggingface.co/maker/base-8b",
    }
    modelfile = "FROM /elsewhere\nRENDERER qwen3-coder\r\nPARSER Harmony\n"
    show = {"template": "{{ .System }}", "modelfile": modelfile, "model_info": metadata}
    info = Wired("ollama", show=show).info
    assert (info.templates, info.go_template) == ({}, "{{ .System }}")
    assert (info.renderer, info.parser, info.hub_id) == ("qwen3-coder", "harmony", "maker/chat-8b")


def test_an_mlx_model_takes_no_constraint_and_prints_control_tokens():
    wired = Wired("ollama", version="0.33.0", show={"details": {"format": "safetensors"}})
    wired.complete(schema={"type": "object"})
    assert (wired.abilities.constraints, wired.seen.schema) == (False, None)
    assert not wired.info.drops_control_tokens
    assert Wired("ollama", version="0.33.0").info.drops_control_tokens


@pytest.mark.parametrize(
    "show", [{"remote_host": "https://cloud.test"}, {"capabilities": ["embedding"]}]
)
def test_ollamas_cloud_and_embedding_models_cannot_be_described(show):
    with pytest.raises(ConfigError):
        Wired("ollama", show=show)


def test_vllm_gives_added_tokens_as_plain_strings():
    info = Wired("vllm", control=("<|start_of_role|>", "<table>")).info
    assert "<|start_of_role|>" in info.control_tokens
    assert "<table>" not in info.control_tokens


@needs_shared
def test_a_real_vllms_tokenizer_info(monkeypatch):
    told = json.loads((SHARED / "cases" / "vllm-tokenizer-info.json").read_text())
    monkeypatch.setattr("tests.fakes.openai.Vllm.tokenizer_info", lambda *_: told)
    info = Wired("vllm").info
    assert (info.templates["default"], info.eos) == (told["chat_template"], "<|end_of_text|>")


@pytest.mark.parametrize(
    ("message", "tokens"),
    [
        ("maximum context length is 2048 tokens. It contains at least 2049 input tokens", None),
        ("maximum context length is 2048 tokens. The upper bound for 2048 input tokens", None),
        ("maximum context length is 2048 tokens. Your request has 2070 input tokens", 2070),
        ("The decoder prompt (length 2080) is longer than the maximum model length of 2048.", 2080),
        ("Input length (2100 tokens) exceeds the maximum allowed length (2048 tokens).", 2100),
    ],
)
def test_a_prompts_size_is_believed_only_where_it_was_counted(message, tokens):
    error = refusal(400, json.dumps({"error": {"message": message}}).encode())
    assert isinstance(error, ContextOverflowError)
    assert (error.tokens, error.limit) == (tokens, 2048)


@pytest.mark.parametrize("kind", ["vllm", "sglang"])
def test_a_lora_adapter_has_its_parents_context(kind):
    wired = Wired(kind, model="sql", models=("base", "sql"), adapters={"sql": "base"}, context=900)
    wired.complete()
    assert wired.info.context == 900
    assert wired.seen.body["lora_path" if kind == "sglang" else "model"] == "sql"


def test_sglang_with_incremental_text_and_scores():
    output = Wired("sglang", "one two three", incremental=True).complete(logprobs=0)
    assert output.text == "".join(score.token for score in output.logprobs) == "one two three"


@pytest.mark.parametrize(
    ("status", "error"), [(400, RefusedError), (503, NotReadyError), (None, BackendError)]
)
def test_sglang_refuses_inside_a_stream(status, error):
    finish = {"type": "abort", "status_code": status, "message": "bad grammar"}
    reply = Reply(ending={"text": "", "meta_info": {"finish_reason": finish}})
    with pytest.raises(error, match="bad grammar"):
        Wired("sglang", reply).complete()


@pytest.mark.parametrize("schema", [{"type": "object"}, {"anyOf": [{"type": "array"}]}])
def test_tgi_is_not_sent_a_schema_that_it_would_refuse(schema):
    wired = Wired("tgi", "{}")
    assert (wired.complete(schema=schema).text, wired.seen.schema) == ("{}", None)


@pytest.mark.parametrize("kind", ["koboldcpp", "tabbyapi"])
def test_a_template_and_a_context_from_props(kind):
    wired = Wired(kind, context=4096)
    assert (wired.info.templates, wired.info.context) == ({"default": wired.fake.template}, 4096)


def test_tabbyapi_serves_only_the_model_that_it_runs():
    assert Wired("tabbyapi", models=("on-disk", "running")).request.model == "running"


def test_sglang_gets_a_cache_salt_beside_its_sampling_options():
    wired = Wired("sglang")
    wired.complete(options={"cache_salt": "mine"})
    assert (wired.seen.body["cache_salt"], wired.seen.body["extra_key"]) == ("mine", "mine")
    assert "cache_salt" not in wired.seen.options
