"""`callwright launch`, with small scripts for agents. The real ones run in tests/agents."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from proxy.commands.cli import build_parser, main
from proxy.commands.launch.claude_permissions import permission_flags
from tests.fake_server import FakeServer, Reply
from tests.samples import ROOT
from tests.serving import answers, free_port, in_thread, wait_for


def status(*arguments):
    with pytest.raises(SystemExit) as ended:
        main([str(argument) for argument in arguments])
    return ended.value.code


@pytest.mark.parametrize(
    ("line", "passed_on"),
    [
        ("claude --model m -p hi --model n", "-p hi --model n"),
        ("--model m Claude --no-mend -- --print --", "--print --"),
        ("opencode --model=m run --format json", "run --format json"),
        ("claude --model m --con", "--con"),
        ("codex --model m", ""),
    ],
)
def test_the_agent_gets_everything_from_the_first_argument_that_is_not_ours(line, passed_on):
    parsed = build_parser().parse_args(["launch", *line.split()])
    assert (parsed.model, parsed.arguments, parsed.print_only) == ("m", passed_on.split(), False)


def test_claude_code_is_led_to_a_running_proxy_and_nowhere_else(proxy, launch, monkeypatch, capsys):
    url = proxy(server={"context": 32_768}, api_key="secret").url
    monkeypatch.setenv("ANTHROPIC_API_KEY", "for the hosted service")
    port = url.rpartition(":")[2]
    arguments, variables = launch(
        "claude", "--port", port, "--api-key", "secret", "-p", "two words"
    )
    assert arguments == ["-p", "two words"]
    assert "ANTHROPIC_API_KEY" not in variables
    expected = {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_AUTH_TOKEN": "secret",
        "ANTHROPIC_MODEL": "tiny",
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": "32768",
    }
    assert expected.items() <= variables.items()
    assert "32768 tokens is too small for Claude Code" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("server", "flags", "context"),
    [
        ({}, (), 65536),
        ({"context": 40960}, (), 40960),
        ({"show": {"parameters": "num_ctx 9000"}}, (), 9000),
        ({"loads": [(100_000, None)]}, (), 100_000),
        ({}, ("--context-size", "20k"), 20480),
    ],
    ids=["default", "trained", "modelfile", "loaded", "setting"],
)
def test_ollama_gets_the_context_that_the_agent_needs(stack, launch, server, flags, context):
    url = stack.enter_context(in_thread(FakeServer("ollama", **{"context": 131072} | server)))
    _, variables = launch("claude", "--backend", url, *flags)
    assert variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == str(context)


def test_codex_gets_flags_and_a_catalog_if_it_has_one(proxy, launch, monkeypatch, tmp_path):
    url = proxy(server={"context": 40_000}, api_key="secret").url
    flags = ["--url", f"{url}/v1/", "--api-key", "secret", "--model", "any name"]
    arguments, _ = launch("codex", *flags, "exec")
    config = tomllib.loads("\n".join(arguments[1:-1:2]))
    assert (config["model"], config["model_context_window"]) == ("any name", 40_000)
    assert config["model_providers"]["callwright"]["base_url"] == f"{url}/v1"
    assert "model_catalog_json" not in config
    assert "secret" not in " ".join(arguments)
    plain = {"slug": "plain", "supports_search_tool": True, "base_instructions": "Be plain."}
    others = [{"slug": "old"}, plain | {"tool_mode": "code", "base_instructions": "Write code."}]
    monkeypatch.setenv("CATALOG", json.dumps({"models": [*others, plain]}))
    launch("codex", *flags)
    (entry,) = json.loads((tmp_path / "codex.catalog").read_text())["models"]
    assert (entry["slug"], entry["context_window"]) == ("any name", 40_000)
    assert entry["base_instructions"] == "Be plain."


def test_opencode_learns_the_context_of_a_model_that_was_not_loaded(proxy, launch, monkeypatch):
    server = {"router": True, "models": ("a", "org/b"), "loaded": set(), "modalities": ("vision",)}
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", '{"theme": "tea", "share": "auto"}')
    _, variables = launch("opencode", "--url", proxy(server=server).url, "--model", "org/b")
    config = json.loads(variables["OPENCODE_CONFIG_CONTENT"])
    assert (config["model"], config["theme"]) == ("callwright/org/b", "tea")
    assert (config["enabled_providers"], config["share"]) == (["callwright"], "disabled")
    model = config["provider"]["callwright"]["models"]["org/b"]
    assert (model["limit"]["context"], model["modalities"]["input"]) == (32_768, ["text", "image"])


def test_printed_settings_start_the_agent_and_hide_the_key(proxy, programs, capsys):
    programs('echo "$ANTHROPIC_BASE_URL $ANTHROPIC_AUTH_TOKEN $*"')
    url = proxy(api_key="secret").url
    assert status("launch", "claude", "--print", "--url", url, "--api-key", "secret", "it's") == 0
    printed = capsys.readouterr().out
    assert "secret" not in printed
    environment = os.environ | {"CALLWRIGHT_API_KEY": "secret"}
    echoed = subprocess.check_output(printed, shell=True, env=environment, text=True)
    assert echoed == f"{url} secret --permission-mode default it's\n"


def test_each_obstacle_is_named(proxy, programs, stack, tmp_path, capsys):
    def complaint(*flags):
        assert status("launch", "claude", *flags) == 2
        return capsys.readouterr().err

    url = proxy(server={"router": True, "models": ("a", "b")}, api_key="secret").url
    assert "--api-key" in complaint("--url", url)
    assert "adding:\n  --model a\n  --model b" in complaint("--url", url, "--api-key", "secret")
    assert "no model 'c'" in complaint("--url", url, "--api-key", "secret", "--model", "c")
    assert "is not callwright" in complaint("--url", stack.enter_context(in_thread(FakeServer())))
    assert "bad --url" in complaint("--url", "ftp://host")
    (tmp_path / "claude").unlink()
    assert "npm install" in complaint()


def test_a_port_that_another_program_holds_is_named(programs, stack, capsys):
    backend = stack.enter_context(in_thread(FakeServer()))
    taken = backend.rpartition(":")[2]
    assert status("launch", "claude", "--backend", backend, "--port", taken) == 2
    assert f"port {taken}: Address already in use" in capsys.readouterr().err


@pytest.mark.parametrize("is_on", [True, False])
def test_a_running_proxy_s_inspector_is_named_if_it_is_on(proxy, launch, capsys, is_on):
    url = proxy(inspector=is_on, api_key="secret").url
    launch("claude", "--url", url, "--api-key", "secret", "--inspector")
    assert (f"the inspector is at {url}/inspector" in capsys.readouterr().err) == is_on


@pytest.mark.parametrize("is_terminated", [False, True])
def test_at_a_terminal_the_inspector_waits_for_its_user(programs, stack, is_terminated):
    programs("echo started; kill $PPID; read line" if is_terminated else "echo started")
    backend = stack.enter_context(in_thread(FakeServer()))
    ours, theirs = pty.openpty()
    launcher = subprocess.Popen(
        [sys.executable, "-m", "proxy", "launch", "--inspector", "claude", "--backend", backend],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        cwd=ROOT,
    )
    stack.callback(launcher.kill)
    os.close(theirs)
    terminal = stack.enter_context(os.fdopen(ours))

    def shown_until(words):
        text = ""
        while words not in text:
            text += next(terminal)
        return text

    page = re.search(r"inspector is at (\S+)", shown_until("press Enter to start"))[1]
    assert answers(page)
    os.write(ours, b"\n")
    if is_terminated:
        assert launcher.wait(30) == 128 + signal.SIGTERM
        return
    shown = shown_until("press Enter to end")
    assert shown.index("started") < shown.index("callwright launch claude") < shown.index(page)
    assert answers(page)
    os.write(ours, b"\n")
    assert launcher.wait(30) == 0
    assert not answers(page)


def test_its_own_proxy_outlives_ctrl_c_but_not_the_launcher(programs, stack, tmp_path):
    programs('trap "echo interrupted" INT; echo started; read line; read line')
    (tmp_path / "proxy.py").write_text("raise SystemExit('a file of the project was imported')")
    backend, port = stack.enter_context(in_thread(FakeServer())), free_port()
    command = ["-P", "-m", "proxy", "launch", "claude", "--backend", backend, "--port", str(port)]
    with subprocess.Popen(
        [sys.executable, *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        start_new_session=True,
    ) as launcher:
        assert launcher.stdout.readline() == b"started\n"
        os.killpg(launcher.pid, signal.SIGINT)
        assert launcher.stdout.readline() == b"interrupted\n"
        assert answers(f"http://127.0.0.1:{port}/ready")
        assert launcher.poll() is None
        os.killpg(launcher.pid, signal.SIGKILL)
    wait_for(lambda: not answers(f"http://127.0.0.1:{port}/ready"))


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("launch claude -p Hi --backend URL", "--backend is callwright's, so it belongs before -p"),
        ("launch codex exec Hi --context-size=8k", "--context-size is callwright's"),
        ("launch claude -c --url URL", "--url is callwright's"),
        ("launch claude --bakend URL", "Did you mean --backend?"),
        ("launch --bakend URL claude", "Did you mean --backend?"),
        ("launch opencode run --context_size 8k", "Did you mean --context-size?"),
        ("--backend URL launch claude", "after the command: callwright launch --backend"),
        ("serve --contxt-size 4096", "Did you mean --context-size?"),
        ("doctor --Backend=URL", "Did you mean --backend?"),
        ("inspect --jsn chatml", "Did you mean --json?"),
        ("serve --teapot", "there is no flag --teapot.\n"),
    ],
)
def test_a_misplaced_or_mistyped_flag_is_named(line, hint, capsys):
    with pytest.raises(SystemExit, match="2"):
        build_parser().parse_args(line.split())
    assert hint in capsys.readouterr().err


@pytest.mark.parametrize(
    "line",
    [
        "claude -p '--backend is a flag' --max-turns 3 --allowed-tools Read --background",
        "claude mcp add tea -- teapot --port 1",
        "codex exec --config a=1 --model m",
        "opencode serve --port 1 --hostname localhost",
    ],
)
def test_an_agents_own_flags_may_look_like_ours(line):
    words = shlex.split(line)
    assert build_parser().parse_args(["launch", *words]).arguments == words[1:]


def test_after_the_separator_even_our_flags_are_the_agents():
    parsed = build_parser().parse_args(["launch", "claude", "--", "--backend", "--bakend"])
    assert parsed.arguments == ["--backend", "--bakend"]


@pytest.mark.parametrize(
    ("agent", "cleared", "kept"),
    [
        (
            "claude",
            "CLAUDE_CODE_USE_MANTLE CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD CLAUDE_CODE_USE_GATEWAY "
            "CLAUDE_CODE_USE_BEDROCK ANTHROPIC_UNIX_SOCKET OTEL_LOG_USER_PROMPTS",
            "CLAUDE_CODE_USE_POWERSHELL_TOOL",
        ),
        ("codex", "CODEX_EXEC_SERVER_URL CODEX_GUARDIAN_DECISIONS_API_KEY", "CODEX_HOME"),
        ("opencode", "OPENCODE_AUTO_SHARE OTEL_EXPORTER_OTLP_ENDPOINT", "OPENCODE_PERMISSION"),
    ],
)
def test_only_the_variables_that_lead_to_a_cloud_are_cleared(
    proxy, launch, monkeypatch, agent, cleared, kept
):
    for name in (*cleared.split(), kept):
        monkeypatch.setenv(name, "1")
    _, variables = launch(agent, "--url", proxy().url)
    assert variables.keys() & {*cleared.split(), kept} == {kept}


@pytest.mark.parametrize(
    ("own", "passed"), [("", "127.0.0.1"), ("intranet", "intranet,127.0.0.1"), ("*", "*")]
)
def test_the_conversation_goes_through_no_web_proxy(proxy, launch, monkeypatch, own, passed):
    url = proxy().url
    monkeypatch.setenv("NO_PROXY", own)
    _, variables = launch("codex", "--url", url)
    assert (variables["NO_PROXY"], variables["no_proxy"]) == (passed, passed)


def mode(name):
    return json.dumps({"permissions": {"defaultMode": name}})


@pytest.mark.parametrize(
    ("arguments", "file", "text", "asks"),
    [
        ([], "", "", True),
        (["--continue", "what is --permission-mode for?"], "", "", True),
        (["--allow-dangerously-skip-permissions"], "", "", True),
        (["--permission-mode=auto"], "", "", False),
        (["--permission-mode", "plan"], "", "", False),
        (["--dangerously-skip-permissions"], "", "", False),
        (["--settings", mode("plan")], "", "", False),
        (["--settings", "mine.json"], "mine.json", mode("auto"), False),
        ([], "home/.claude/settings.json", mode("auto"), False),
        ([], "home/.claude/settings.json", "\ufeff" + mode("plan"), False),
        ([], "home/.claude/settings.json", '{"permissions": {"allow": []}}', True),
        ([], "home/.claude/settings.json", "{", True),
        (["--setting-sources", "project"], "home/.claude/settings.json", mode("plan"), True),
        ([], ".claude/settings.local.json", mode("acceptEdits"), False),
        ([], ".claude/settings.json", mode("auto"), True),  # a repository cannot grant that
        ([], "etc/managed-settings.d/ours.json", mode("plan"), False),
    ],
)
def test_claude_code_asks_unless_its_user_chose_a_mode(arguments, file, text, asks):
    if file:
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).write_text(text)
    assert permission_flags(arguments) == (("--permission-mode", "default") if asks else ())


ONE_TURN = """
exec {python} -c '
import os, sys, urllib.request as web
body = b"{{\\"model\\": \\"m\\", \\"input\\": \\"Hi.\\"}}"
try: web.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/responses", body)
except OSError: pass
sys.exit({status})'
"""


@pytest.mark.parametrize(
    ("reply", "ending", "kept"),
    [(Reply("Hi."), 0, False), (Reply("Hi."), 3, True), (Reply("Broken.", status=500), 0, True)],
    ids=["all went well", "the agent failed", "a turn failed"],
)
def test_the_log_is_kept_after_a_failure(programs, stack, command, reply, ending, kept):
    programs(ONE_TURN.format(python=sys.executable, status=ending))
    backend = stack.enter_context(in_thread(FakeServer(script=[reply])))
    status, _, said = command("launch", "claude", "--backend", backend)
    log = Path(re.search(r"logs to (.*)", said)[1])
    assert (status, log.exists(), f"kept at {log}" in said) == (ending, kept, kept)
    assert ("status=502" in said) == (reply.status == 500)
