"""`callwright ... | head` ends quietly."""

import io
import os
import subprocess
import sys

import pytest

from proxy.commands.cli import main
from tests.fake_server import FakeServer
from tests.samples import ROOT, TEMPLATE_FILE
from tests.serving import in_thread


@pytest.fixture
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe:
        yield pipe


def test_nothing_is_printed_even_as_the_interpreter_exits(closed_pipe):
    command = [sys.executable, "-m", "proxy", "inspect", TEMPLATE_FILE]
    ended = subprocess.run(command, stdout=closed_pipe, stderr=subprocess.PIPE, cwd=ROOT)
    assert (ended.returncode, ended.stderr) == (141, b"")


@pytest.mark.parametrize("command", [["chat"], ["doctor"], ["chat", "--help"]], ids=" ".join)
def test_a_command_ends_as_if_by_sigpipe(closed_pipe, monkeypatch, command):
    monkeypatch.setattr(sys, "stdin", io.StringIO("Hi.\n"))
    monkeypatch.setattr(sys, "stdout", closed_pipe)
    with in_thread(FakeServer()) as url, pytest.raises(SystemExit) as ended:
        main([*command, "--backend", url])
    assert ended.value.code == 141
