"""Models that bring no template, as on an Ollama on another host."""

import pytest

from proxy.dialects.chat.dialect import CHAT
from proxy.errors import ConfigError
from proxy.models.families import FAMILIES, guess_family
from proxy.models.info import ModelInfo
from tests.profiles import SHARED, profile_of, prompt_of
from tests.proxy.models.test_sources import profile, prompt
from tests.samples import BREW, called, user


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("ChatML", "<|im_start|>user\nV<|im_end|>\n<|im_start|>assistant\n"),
        ("llama3", "V<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n"),
        ("command-r", "V<|END_OF_TURN_TOKEN|><|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>"),
        ("phi3", "<|assistant|>\nA<|end|>\n<|user|>\nV<|end|>\n<|assistant|>\n"),
        ("mistral", "<s>[INST] S\n\nU[/INST] A</s>[INST] V[/INST]"),
        ("gemma", "<start_of_turn>user\nV<end_of_turn>\n<start_of_turn>model\n"),
        ("deepseek2", "S\n\nUser: U\n\nAssistant: A<｜end▁of▁sentence｜>User: V\n\nAssistant:"),
        ("llama2", "<s>[INST] <<SYS>>\nS\n<</SYS>>\n\nU [/INST] A </s><s>[INST] V [/INST]"),
    ],
)
def test_built_in_families(family, expected):
    found = profile(family)
    assert prompt(found).endswith(expected)
    assert set(FAMILIES[family.lower()].stops) <= set(found.format.stops)
    assert found.generic


def test_the_users_sampling_wins_over_the_familys():
    assert profile("gemma").sampling == {"repeat_penalty": 1.0}
    assert profile("gemma", sampling={"repeat_penalty": 1.2}).sampling == {"repeat_penalty": 1.2}


CLASSIC = {"architecture": "llama", "bos_id": 1, "eos_id": 2}


@pytest.mark.parametrize(
    ("signs", "family"),
    [
        ({"architecture": "llama", "eos_id": 128009}, "llama3"),
        ({"architecture": "command-r", "eos_id": 255001}, "command-r"),
        ({"architecture": "phi3"}, "phi3"),
        ({"architecture": "qwen2"}, "chatml"),
        ({"architecture": "gemma2"}, "gemma"),
        ({"architecture": "deepseek2"}, "deepseek2"),
        (CLASSIC | {"control_tokens": frozenset({"<|im_start|>"})}, "chatml"),
        (CLASSIC | {"control_tokens": frozenset({"[INST]"})}, "mistral"),
        (CLASSIC | {"vocabulary_size": 32768}, "mistral"),
        (CLASSIC | {"vocabulary_size": 32000}, "llama2"),
        ({"architecture": "mamba"}, None),
    ],
)
def test_a_family_is_known_by_its_signs(signs, family):
    assert guess_family(ModelInfo(**signs)) == family


def tokens(text):
    return frozenset(text.split())


@pytest.mark.parametrize(("eos", "family"), [("<|im_end|>", "chatml"), ("<|eot_id|>", "llama3")])
def test_a_fine_tuned_model_is_known_by_its_eos_token(eos, family):
    vocabulary = tokens("<|im_start|> <|start_header_id|>")
    assert guess_family(ModelInfo(eos=eos, control_tokens=vocabulary)) == family


MISTRAL = tokens("[INST] [SYSTEM_PROMPT] [TOOL_CALLS]")
GRANITE = {"architecture": "granite", "control_tokens": tokens("<|start_of_role|>")}
GO_CALL = '{{ range .ToolCalls }}<use>{"name": "{{ .Name }}", "args": {{ .Arguments }}}</use>'
NATIVE = [
    ({"architecture": "gptoss"}, "gpt-oss", "gpt-oss"),
    ({"parser": "harmony"}, "gpt-oss", "gpt-oss"),
    ({"renderer": "gemma4-large"}, "gemma4", "gemma-4"),
    ({"architecture": "gemma4"}, "gemma4", "gemma-4"),
    ({"architecture": "granitehybrid"}, "granite", "hermes"),
    (GRANITE | {"added_tokens": tokens("<|tool_call|>")}, "granite3", "granite-3.3"),
    ({"control_tokens": MISTRAL}, "mistral-v7", "mistral-array"),
    ({"control_tokens": MISTRAL | {"[ARGS]"}}, "mistral-v7", "mistral"),
    ({"go_template": "[SYSTEM_PROMPT]{{ .System }}[TOOL_CALLS]"}, "mistral-v7", "mistral-array"),
    ({"architecture": "qwen3moe", "parser": "qwen3-coder"}, "chatml", "qwen3-coder"),
    ({"parser": "functiongemma"}, "gemma", "functiongemma"),
    ({"parser": "qwen3.5"}, "chatml", "qwen3.5"),
    ({"go_template": "<|im_start|>" + GO_CALL}, "chatml", "inferred"),
]
LOOP = [
    {"role": "system", "content": "Be brief."},
    user("Hello."),
    {"role": "assistant", "content": "Hi.", "reasoning_content": "Greet."},
    user("Tea?"),
    called(("abcdefghi", "brew", {"cups": 2, "tea": "mint"})) | {"reasoning_content": "Brew."},
    {"role": "tool", "tool_call_id": "abcdefghi", "content": "Poured."},
]


def loop_prompt(found):
    conversation, _ = CHAT.read({"messages": LOOP, "tools": [BREW]})
    return found.builder_for(conversation).build(conversation).text


@pytest.mark.parametrize(("facts", "family", "name"), NATIVE)
def test_what_the_server_tells_makes_a_model_native(facts, family, name):
    found = profile_of("", **facts)
    assert (found.info.family, found.format.name, found.generic) == (family, name, False)
    text = loop_prompt(found)
    assert all(word in text for word in ("Be brief.", "cups", "mint", "Poured."))


@pytest.mark.parametrize(
    ("facts", "template", "start"),
    [
        ({"architecture": "gemma4"}, "google-gemma-4-31B-it", "<|turn>system"),
        ({"architecture": "gptoss"}, "openai-gpt-oss-120b", "<|start|>developer"),
        ({"architecture": "granite"}, "ibm-granite-granite-4.0", "<|start_of_role|>user"),
    ],
)
def test_a_built_in_template_writes_a_tool_loop_as_the_publishers_does(facts, template, start):
    path = SHARED / "templates" / f"{template}.jinja"
    if not path.is_file():
        pytest.skip("the real templates are not beside the repository")
    # gpt-oss's own template puts a result in quotes.
    theirs = prompt_of(path.read_text(), LOOP, [BREW]).text.replace('"Poured."', "Poured.")
    assert loop_prompt(profile_of("", **facts)).endswith(theirs[theirs.index(start) :])


def test_the_line_that_gives_the_models_own_template_is_printed():
    line = "--template maker/model"
    assert line in profile_of("", architecture="qwen2", hub_id="maker/model").warnings[0]
    with pytest.raises(ConfigError, match=line):
        profile_of("", architecture="mamba", hub_id="maker/model")
