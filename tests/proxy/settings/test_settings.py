"""Settings as people give them, and files that earlier releases read."""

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
