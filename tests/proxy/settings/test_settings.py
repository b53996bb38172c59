"""Settings as people give them, and files that earlier releases read."""

import json
import tomllib

import pytest

from proxy.errors import ConfigError
from proxy.settings import Settings, load_settings
from tests.samples import ROOT, TEMPLATE_FILE, THINKING_TEMPLATE

VERSION_1 = ROOT / "tests" / "data" / "config-v1.toml"


def test_a_file_of_version_1_opens_whole():
    settings = load_settings({"config": VERSION_1}, {})
    written = tomllib.loads(VERSION_1.read_text())
    del written["models"], written["allowed-hosts"]
    assert settings.model_dump(include=set(written)) == written | {
        "backend": "http://127.0.0.1:8080",
        "template": str(TEMPLATE_FILE),
        "sampling": {"temperature": 0.2},
        "allowed_origins": ("https://app.example",),
    }
    assert settings.allowed_hosts == ("sidecar", "proxy.example")
    assert settings.chat_template_kwargs == {"enable_thinking": False}
    coder = settings.models["coder"]
    assert (coder.sampling, coder.reasoning_effort) == ({"top_k": 20}, "low")


@pytest.mark.parametrize(
    "sampling",
    ['{"chat_template_kwargs": {"enable_thinking": false}}', '{"reasoning_effort": "None"}'],
)
def test_template_defaults_inside_sampling_reach_the_prompt(proxy, sampling):
    client = proxy(server={"template": THINKING_TEMPLATE}, sampling=sampling)
    client.chat()
    (seen,) = client.backend.seen
    assert seen.prompt.endswith("<think></think>")
    assert not {"chat_template_kwargs", "reasoning_effort"} & seen.body.keys()


def test_a_setting_wins_over_its_key_in_sampling():
    settings = Settings(
        sampling={"chat_template_kwargs": {"a": 1, "b": 1}, "reasoning_effort": "low"},
        chat_template_kwargs='{"b": 2}',
        reasoning_effort="high",
    )
    assert (settings.chat_template_kwargs, settings.reasoning_effort) == ({"a": 1, "b": 2}, "high")


@pytest.mark.parametrize("key", ["chat_template_kwargs", "reasoning_effort", "n"])
def test_a_key_in_sampling_that_cannot_be_used_is_a_warning(caplog, key):
    assert Settings(sampling={key: 5, "top_k": 1}).sampling == {"top_k": 1}
    assert f"sampling: {key} is ignored" in caplog.text


def test_keys_from_files_work_on_both_sides(proxy):
    client = proxy(api_key="\ufeffouter\r\n", backend_api_key="inner\n")
    client.headers["authorization"] = "Bearer outer"
    assert client.chat().text == "Hello."
    assert client.backend.seen[0].headers["authorization"] == "Bearer inner"


@pytest.mark.parametrize(
    ("setting", "key"),
    [
        ("api_key", "secret\nmore"),
        ("api_key", "secret\u200b"),
        ("api_key", "\n"),
        ("backend_api_key", "secret\x00"),
        ("backend_api_key", "secret-é"),
    ],
)
def test_a_key_that_cannot_be_a_header_is_refused_unquoted(setting, key):
    with pytest.raises(ConfigError, match=f": {setting}: ") as refusal:
        load_settings({setting: key}, {})
    assert "secret" not in refusal.value.message


@pytest.mark.parametrize(("old", "preset"), [("Harmony", "gpt-oss"), ("glm", "glm-4.7")])
def test_a_format_keeps_its_name_of_version_1(old, preset):
    settings = Settings(format=old, models={"coder": {"format": old}})
    assert (settings.format, settings.models["coder"].format) == (preset, preset)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("32k", 32_768), (" 32 K\n", 32_768), ("1.5M", 3 << 19), ("2GiB", 2 << 30), ("4096", 4096)],
)
def test_a_size_is_understood_wherever_it_is_given(tmp_path, typed, meant):
    (file := tmp_path / "c.toml").write_text(f"[models.a]\ncontext_size = {json.dumps(typed)}")
    environ = {"CALLWRIGHT_STORE_BYTES": typed, "CALLWRIGHT_CONFIG": str(file)}
    settings = load_settings({"reasoning_budget": typed}, environ)
    sizes = (settings.store_bytes, settings.reasoning_budget, settings.models["a"].context_size)
    assert sizes == (meant,) * 3


@pytest.mark.parametrize("typed", ["32x", "k", "-32k", "0k", "32kk", "1,5k", "32.768", True])
def test_what_is_no_size_is_refused(typed):
    with pytest.raises(ConfigError, match="context_size"):
        load_settings({"context_size": typed}, {})


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("contxt_size = 1", "Did you mean context_size?"),
        ("[models.a]\naliasses = []", "Did you mean aliases?"),
        ("context_size = 32k", 'needs quotes, as in "32k"'),
    ],
)
def test_a_slip_in_the_file_gets_a_hint(tmp_path, text, hint):
    (file := tmp_path / "c.toml").write_text(text)
    with pytest.raises(ConfigError) as refusal:
        load_settings({"config": file}, {})
    assert refusal.value.message.endswith(hint)


def test_a_mistyped_variable_is_a_warning_and_those_of_other_programs_are_not(caplog):
    names = ("BAKEND", "SERVICE_HOST", "SERVICE_PORT", "PORT_8484_TCP", "AGENT_KEY", "MODEL")
    load_settings({}, {f"CALLWRIGHT_{name}": "x" for name in names})
    assert caplog.messages == ["CALLWRIGHT_BAKEND is no setting. Did you mean CALLWRIGHT_BACKEND?"]


def test_an_empty_template_is_not_the_files_folder(tmp_path):
    (file := tmp_path / "c.toml").write_text('template = ""')
    assert not load_settings({"config": file}, {}).template
