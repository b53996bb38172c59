"""Where templates come from: files, folders, GGUF metadata and the built-in families."""

import json

import gguf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.conversation import Conversation, Message, Tool
from proxy.errors import ConfigError
from proxy.models.gguf import from_metadata, read_gguf
from proxy.models.info import ModelInfo
from proxy.models.profile import build_profile
from proxy.models.sources import load_source
from proxy.settings import ModelSettings
from tests.samples import RING, TEMPLATE

CHAT = tuple(
    Message(role, (text,))
    for role, text in (("system", "S"), ("user", "U"), ("assistant", "A"), ("user", "V"))
)


def profile(source, **settings):
    return build_profile(ModelInfo(), ModelSettings(template=str(source), **settings), 5)


def prompt(found, tools=()):
    conversation = Conversation(CHAT, tools=tuple(map(Tool, tools)))
    return found.builder_for(conversation).build(conversation).text


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    """Written by the `gguf` package, which is the authority on the format."""
    writer = gguf.GGUFWriter(path := tmp_path_factory.mktemp("gguf") / "blob", "llama")
    writer.add_name("Tiny é")
    writer.add_context_length(4096)
    writer.add_token_list(["<unk>", "<s>", "</s>", "word", "<|ctl|>", "<added>"])
    writer.add_token_types([2, 3, 3, 1, 3, 4])
    writer.add_token_scores([0.0] * 6)
    writer.add_token_merges(["a b"])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_add_bos_token(True)
    templates = {"default": "{{ messages }}", "tool_use": TEMPLATE}
    writer.add_chat_template([{"name": k, "template": v} for k, v in templates.items()])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def test_gguf_metadata(model_file):
    info = load_source(str(model_file))
    assert (info.bos, info.eos, info.adds_bos, info.context) == ("<s>", "</s>", True, 4096)
    assert (info.architecture, info.name) == ("llama", "Tiny é")
    assert info.control_tokens == {"<s>", "</s>", "<|ctl|>"}
    assert info.added_tokens == {"<added>"}
    assert info.templates == {"default": "{{ messages }}", "tool_use": TEMPLATE}


@given(cut=st.integers(0, 1500), at=st.integers(0, 700), byte=st.integers(0, 255))
def test_a_damaged_gguf_file_gets_a_clear_error(model_file, cut, at, byte):
    data, damaged = bytearray(model_file.read_bytes()), model_file.with_name("damaged.gguf")
    damaged.write_bytes(data[:cut])
    with pytest.raises(ConfigError, match="damaged GGUF"):
        read_gguf(damaged)
    data[at] = byte
    damaged.write_bytes(data)
    try:
        assert isinstance(read_gguf(damaged), ModelInfo)
    except ConfigError as error:
        assert "damaged GGUF" in error.message


def test_named_templates_prefer_tool_use_when_tools_are_sent(tmp_path):
    plain = "{% for m in messages %}[{{ m.content }}]{% endfor %}"
    config = {
        "bos_token": {"content": "<s>"},
        "chat_template": [
            {"name": "default", "template": plain},
            {"name": "tool_use", "template": TEMPLATE},
        ],
    }
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    for source in (tmp_path / "tokenizer_config.json", f"{tmp_path}/"):
        found = profile(source)
        assert (found.format.name, prompt(found)) == ("hermes", "[S][U][A][V]")
        assert prompt(found, [RING]).startswith("<s><|im_start|>system\nTools:")


def test_a_jinja_file_beside_its_config_and_as_windows_saves_it(tmp_path):
    (tmp_path / "tokenizer_config.json").write_text('{"bos_token": "<s>", "chat_template": "old"}')
    (tmp_path / "chat_template.jinja").write_text(TEMPLATE, encoding="utf-8-sig", newline="\r\n")
    prompts = {prompt(profile(path)) for path in (tmp_path, tmp_path / "chat_template.jinja")}
    assert [text[:24] for text in prompts] == ["<s><|im_start|>system\nS<"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("missing.jinja", None, "--template"),
        ("a.jinja", b"{% if %}", "line 1"),
        ("a.jinja", b"Just words.", "chat template"),
        ("a.jinja", "{{ x }}".encode("utf-16"), "UTF-8"),
        ("a.json", b"{", "not valid JSON"),
        ("tokenizer_config.json", b"{}", "no chat"),
        ("tokenizer_config.json", b'{"chat_template": [3]}', "chat_template"),
    ],
)
def test_a_bad_source_names_its_cause(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(ConfigError, match=cause):
        profile(tmp_path / name)


def test_the_size_of_a_gguf_model_is_that_of_its_tensors(tmp_path):
    writer = gguf.GGUFWriter(path := tmp_path / "model.gguf", "llama")
    writer.add_size_label("7B")
    writer.add_tensor("a", np.zeros((3, 4), np.float32))
    writer.add_tensor("b", np.zeros(5, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert read_gguf(path).parameters == 17


@pytest.mark.parametrize(
    ("label", "size"),
    [("362M", 362e6), ("1.5B", 1.5e9), ("8x7B", 56e9), ("30B-A3B", 30e9), ("mini", None)],
)
def test_without_tensors_the_size_comes_from_the_label(label, size):
    assert from_metadata({"general.size_label": label}, "").parameters == size


@pytest.mark.parametrize(("dtype", "size"), [("BF16", 24), ("I32", None)])
def test_the_size_of_a_folder_is_known_unless_its_weights_are_packed(tmp_path, dtype, size):
    (tmp_path / "chat_template.jinja").write_text(TEMPLATE)
    for part in "ab":
        header = json.dumps({"__metadata__": {}, part: {"dtype": dtype, "shape": [3, 4]}}).encode()
        weights = len(header).to_bytes(8, "little") + header
        (tmp_path / f"model-{part}.safetensors").write_bytes(weights)
    assert load_source(str(tmp_path)).parameters == size
