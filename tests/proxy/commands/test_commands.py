"""The command line and the settings."""

import importlib.util
import json
import socket
import subprocess
import sys

import pytest

from parsers import PRESETS
from proxy.commands.cli import build_parser, main
from proxy.errors import ConfigError
from proxy.models.format_file import dump_format, load_format
from proxy.settings import load_settings
from tests.fake_server import FakeServer
from tests.proxy.turn.playing import PLAIN
from tests.samples import ROOT, TEMPLATE, TEMPLATE_FILE, TOOLS, hermes
from tests.serving import free_port, in_thread


def run(*arguments, typed=""):
    command = [sys.executable, "-m", "proxy", *map(str, arguments)]
    return subprocess.run(
        command, cwd=ROOT, input=typed, capture_output=True, text=True, timeout=90
    )


def test_flags_win_over_variables_and_variables_over_the_file(tmp_path):
    (tmp_path / "t.jinja").touch()
    text = 'port = 1\nworkers = 2\nMax-Tools = 3\ntemplate = "t.jinja"\nbackend-kind = "Ollama"'
    (config := tmp_path / "c.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    environ = {"CALLWRIGHT_CONFIG": str(config), "CALLWRIGHT_PORT": "4", "CALLWRIGHT_WORKERS": "5"}
    settings = load_settings({"port": "6"}, environ | {"CALLWRIGHT_MEND": "false"})
    assert (settings.port, settings.workers, settings.max_tools) == (6, 5, 3)
    assert (settings.mend, settings.backend_kind) == (False, "ollama")
    assert settings.template == str(tmp_path / "t.jinja")


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("[models.tea]\ntemplat = 'x'", "models.tea.templat: unknown key"),
        ("[models.tea]\nbackend = 'ftp://x'", "models.tea.backend"),
        ("[models.a]\naliases = ['B']\n[models.b]", "models.b"),
        ("[models.tea.sampling]\ntemperature = 'warm'", "models.tea.sampling"),
        ("port = 'eighty'", "port"),
        ("port = ", "line 1|end of document"),
    ],
)
def test_a_mistake_in_the_file_names_its_key(tmp_path, text, key):
    (config := tmp_path / "c.toml").write_text(text)
    with pytest.raises(ConfigError, match=key):
        load_settings({"config": str(config)}, {})


def test_every_flag_has_help():
    commands = build_parser()._subparsers._group_actions[0].choices.values()
    assert all(action.help for command in commands for action in command._actions)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--backend", "ftp://x"], "http://127.0.0.1:8080"),
        (["--template", "missing.jinja"], "missing.jinja"),
        (["--format", "hermit"], "hermes"),
        (["--config", "missing.toml"], "missing.toml"),
        ([], "already in use"),
    ],
)
def test_no_ordinary_mistake_ends_in_a_traceback(flags, cause):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = run("serve", "--backend", f"127.0.0.1:{port}", "--port", port, *flags)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert cause in done.stderr


def test_without_the_extra_it_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    monkeypatch.setattr("proxy.commands.serve.configure_logging", lambda as_json: None)
    with pytest.raises(SystemExit):
        main(["serve"])
    assert 'pip install ".[local]"' in capsys.readouterr().err


def inspect(capsys, *flags):
    with pytest.raises(SystemExit, match="0"):
        main(["inspect", str(TEMPLATE_FILE), *map(str, flags)])
    return capsys.readouterr().out


def test_inspect_reports_and_prints_a_format_file_to_start_from(capsys, tmp_path):
    report = inspect(capsys)
    assert all(
        part in report for part in ("hermes (preset", "<tool_call>", "'<|im_end|>'", "names:")
    )
    (file := tmp_path / "mine.json").write_text(
        inspect(capsys, "--print-format").replace("tool_call", "act")
    )
    found = json.loads(inspect(capsys, "--json", "--format", file))
    assert (found["found_by"], found["sample_call"][:5]) == ("given", "<act>")


@pytest.mark.parametrize("fmt", PRESETS.values(), ids=PRESETS)
def test_a_format_survives_its_file(tmp_path, fmt):
    (file := tmp_path / "f.json").write_text(json.dumps(dump_format(fmt)))
    assert load_format(str(file)) == fmt


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"version": 2}, "version 1"),
        ({"cal": {}}, "cal: unknown key"),
        ({"call": {"opn": "x"}}, "call.opn"),
        ({"arguments": {"syntax": "json"}}, "{name}"),
        ({"arguments": {"syntax": "yaml"}}, "syntax should be envelope"),
        ({"arguments": {"syntax": "tags", "open": "{key}"}}, ": arguments.Tags.close: Field"),
    ],
)
def test_a_mistake_in_a_format_file_is_named(tmp_path, fields, cause):
    (file := tmp_path / "f.json").write_text(json.dumps(fields))
    with pytest.raises(ConfigError) as refusal:
        load_format(str(file))
    assert cause in refusal.value.message


def test_chat_shows_calls_and_only_what_each_turn_adds(command, stack, tmp_path):
    url = stack.enter_context(in_thread(FakeServer(script=[hermes("ring"), "Rung.\x1b[2J"])))
    (tools := tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    flags = ("--system", "Be brief.", "--tools", tools, "--show-prompt")
    _, shown, _ = command("chat", "--backend", url, *flags, typed="Ring!\nDing.\n")
    assert "call: ring {}" in shown
    assert (shown.count("Be brief."), shown.count("<tool_response>Ding.")) == (1, 1)
    assert "Rung.\\x1b[2J" in shown


def doctor(command, stack, constrained='{"q": 7}', calling=(), **server):
    """The exit status, and the checks that are not in order."""
    calling = calling or [hermes("get_weather", {"city": "Oslo"})]
    script = ["a", constrained, *calling, "It snows."]
    url = stack.enter_context(in_thread(FakeServer(script=script, **server)))
    status, shown, _ = command("doctor", "--json", "--backend", url)
    checks = json.loads(shown)["checks"]
    assert len(checks) == 10
    return status, {check["name"]: check for check in checks if check["status"] != "ok"}


def test_the_doctor_passes_a_sound_server(command, stack):
    assert doctor(command, stack) == (0, {})


def test_the_doctor_expects_no_markers_from_a_model_that_is_led(command, stack):
    listed = json.dumps([{"name": "get_weather", "arguments": {"city": "Oslo"}}])
    calling = (" request", 'get_weather"', listed)
    status, faults = doctor(command, stack, calling=calling, template=PLAIN, parameters=10**8)
    assert (status, "markers" in faults) == (0, False)


def test_the_doctor_fails_a_server_that_ignores_constraints(command, stack):
    status, faults = doctor(command, stack, constrained="Hello.")
    assert (status, list(faults)) == (1, ["schema constraint"])


def test_the_doctor_names_the_cure_for_dropped_control_tokens_until_it_is_applied(command, stack):
    status, faults = doctor(command, stack, kind="ollama", version="0.33.0")
    assert (status, list(faults)) == (0, ["markers"])
    assert "special = true" in faults["markers"]["fix"]
    assert doctor(command, stack, kind="ollama", version="0.33.0", special=True) == (0, {})


def test_the_doctor_says_how_to_fix_an_unreachable_backend(command):
    status, shown, _ = command("doctor", "--backend", f"127.0.0.1:{free_port()}")
    assert (status, "fix: Start the server" in shown) == (1, True)


def weather_model(seen):
    """Answers each of the doctor's questions as a sound model does."""
    if "Snow, -3" in seen.prompt:
        return "It snows."
    return hermes("get_weather", {"city": "Oslo"}) if "Oslo" in seen.prompt else '{"q": 7}'


def test_the_doctor_checks_every_model_and_one_that_fails_hides_no_other(command, stack):
    def script(seen):
        return "No." if seen.body["model"] == "weak" else weather_model(seen)

    server = FakeServer(script=[script], router=True, models=("weak", "sound"))
    flags = ("doctor", "--backend", stack.enter_context(in_thread(server)))
    assert "--all-models" in command(*flags)[1]
    status, shown, _ = command(*flags, "--all-models", "--json")
    verdicts = [(entry["model"], entry["ok"]) for entry in json.loads(shown)["models"]]
    assert (status, verdicts) == (1, [("weak", False), ("sound", True)])
    assert "1 of 2 models passed" in command(*flags, "--all-models")[1]


def test_checking_every_model_of_a_server_that_is_down_fails(command):
    status, shown, _ = command("doctor", "--all-models", "--backend", f"127.0.0.1:{free_port()}")
    assert (status, "fix: Start the server" in shown) == (1, True)


def test_chat_keeps_the_settings_of_a_models_table(command, stack, tmp_path):
    url = stack.enter_context(in_thread(server := FakeServer()))
    table = f'model = "a"\nbackend = "{url}"\n[models.a]\nsampling = {{top_k = 3}}'
    (config := tmp_path / "c.toml").write_text(table)
    command("chat", "--config", config, typed="Hi.\n")
    assert server.seen[0].body["top_k"] == 3


def test_inspect_reads_a_running_servers_template(command, stack):
    server = FakeServer(router=True, models=("a", "b"), template={"a": TEMPLATE, "b": PLAIN})
    flags = ("inspect", "--json", "--backend", stack.enter_context(in_thread(server)))
    formats = [json.loads(command(*flags, "--model", name)[1])["format"] for name in "ab"]
    assert formats == ["hermes", "generic"]
    assert "--model" in command(*flags)[2]
    assert "--backend" in command("inspect")[2]
