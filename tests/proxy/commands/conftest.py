import io
import os

import pytest

from proxy.commands.cli import main

RECORDING = """
[ "$1" = debug ] && { echo "$CATALOG"; exit; }
env -0 > "$0.variables"; printf '%s\\0' "$@" > "$0.arguments"
for flag; do case $flag in model_catalog_json=*) eval "cp ${flag#*=} $0.catalog"; esac; done
exit 7
"""


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Puts a shell script on PATH under each agent's name."""
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")

    def install(script=RECORDING):
        for name in ("claude", "codex", "opencode"):
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}")
            (tmp_path / name).chmod(0o755)

    install()
    return install


@pytest.fixture
def launch(programs, tmp_path):
    """Gives the arguments and the variables that the agent got."""

    def run(agent, *arguments):
        with pytest.raises(SystemExit, match="7"):
            main(["launch", agent, *map(str, arguments)])
        variables = (tmp_path / f"{agent}.variables").read_text().split("\0")[:-1]
        given = (tmp_path / f"{agent}.arguments").read_text().split("\0")[:-1]
        return given, dict(variable.split("=", 1) for variable in variables)

    return run


@pytest.fixture(autouse=True)
def nothing_of_this_machine(monkeypatch, tmp_path):
    """No test here looks at the ports, the home or the variables of whoever runs it."""
    monkeypatch.setattr("proxy.commands.discovery.USUAL_PORTS", ())
    monkeypatch.setattr(
        "proxy.commands.launch.claude_permissions._MANAGED_FOLDER", tmp_path / "etc"
    )
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name in ("OLLAMA_HOST", "CLAUDE_CONFIG_DIR") or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs a command in this process, and gives its exit status, output and error output."""

    def call(*arguments, typed=""):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        with pytest.raises(SystemExit) as ending:
            main([*map(str, arguments)])
        return ending.value.code, *capsys.readouterr()

    return call
