"""One agent's working day over a scripted model. It runs inside the sandbox.

The first turn edits a file, looks at a picture, uses an MCP tool and gets a long answer.
The second is short. The third is so long that it does not fit in the context beside the others.
"""

import os
import random
import string
import struct
import subprocess
import sys
import zlib
from dataclasses import dataclass, field
from pathlib import Path

from proxy.commands.discovery import USUAL_PORTS
from proxy.server.app import create_app
from proxy.settings import Settings
from tests.agents.habits import BEFORE
from tests.fake_server import FakeServer, Reply
from tests.fakes import llamacpp
from tests.samples import THINKING_TEMPLATE, hermes
from tests.serving import in_thread

CONTEXT = 65_536
KEY = "a key for this test"
FIRST_ANSWER = "The greeting is changed."
SECOND_QUESTION = "Is tea hot?"
SECOND_ANSWER = "Tea is hot."
LAST_ANSWER = "The notes are read."
SUMMARY = "So far the greeting was changed, and tea was discussed."


def count(text):
    """As in many tokenizers, each digit is a token. So agents underestimate a text of figures."""
    digits = sum(map(text.count, string.digits))
    return (len(text) - digits) // 4 + digits + 1


def figures(tokens):
    return "".join(random.Random(tokens).choices(string.digits, k=tokens))


def red_picture():
    def chunk(kind, data):
        checksum = struct.pack(">I", zlib.crc32(kind + data))
        return struct.pack(">I", len(data)) + kind + data + checksum

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 32, 32, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress((b"\0" + b"\xff\0\0" * 32) * 32))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


@dataclass
class Step:
    prompt: str
    media: list
    output: str


@dataclass
class Turn:
    """One run of the agent. Requests for titles and summaries are not among its steps."""

    steps: list = field(default_factory=list)
    overflows: int = 0  # prompts that the server refused
    status: int | None = None
    printed: str = ""
    logged: str = ""


@dataclass
class Day:
    turns: list = field(default_factory=list)
    edited: bytes = b""
    changed_settings: list = field(default_factory=list)
    strayed: list = field(default_factory=list)  # requests to the user's usual provider


class Model(FakeServer):
    """Gives the agent's own requests the replies in `planned`, and side requests a summary."""

    def __init__(self, agent):
        super().__init__(
            script=[self._reply],
            template=THINKING_TEMPLATE,
            context=CONTEXT,
            modalities=("vision",),
        )
        self.agent = agent
        self.planned = []
        self.turn = Turn()

    def _complete(self, seen):
        if count(seen.prompt) >= self.context:
            self.turn.overflows += 1
        return super()._complete(seen)

    def _is_side_request(self, seen):
        if "system\nTools:" not in seen.prompt[:100]:
            return True
        since_last_reply = seen.prompt.rsplit("<|im_start|>assistant", 2)[-2]
        return self.agent.summary_request and self.agent.summary_request in since_last_reply

    def _reply(self, seen):
        if seen.cap in (0, 1):  # warming the cache
            return ""
        if self._is_side_request(seen):
            return SUMMARY
        text = self.planned.pop(0) if self.planned else "Nothing more was planned."
        self.turn.steps.append(Step(seen.prompt, seen.media, text))
        if len(text) < 1000:
            return text
        return Reply(tokens=[text[at : at + 100] for at in range(0, len(text), 100)])


def _take_turn(model, text, replies, *, first=False):
    agent = model.agent
    model.turn, model.planned = Turn(), replies
    launch = [sys.executable, "-m", "proxy", "launch", agent.name]
    ended = subprocess.run(
        [*launch, *agent.arguments(text, first=first)],
        env=os.environ | agent.quiet | {"CALLWRIGHT_API_KEY": KEY},
        capture_output=True,
        text=True,
    )
    model.turn.status, model.turn.printed = ended.returncode, ended.stdout
    model.turn.logged = ended.stderr
    assert model.turn.steps, f"the agent never reached the model: {ended.stderr[-2000:]}"
    return model.turn


def _take_turns(model, backend):
    calls = [
        f"<think>Step {number}.</think>{hermes(*call)}"
        for number, call in enumerate(model.agent.calls())
    ]
    settings = Settings(backend=backend, api_key=KEY)
    with in_thread(create_app(settings), settings.port, lifespan="on"):
        long_answer = f"{FIRST_ANSWER} {figures(4000)}"
        yield _take_turn(model, "Change the greeting.", [*calls, long_answer], first=True)
        yield _take_turn(model, SECOND_QUESTION, [SECOND_ANSWER])
    too_long = figures(CONTEXT - count(model.turn.steps[-1].prompt) + 200)
    # From here on no proxy is running, so `launch` finds the model's server and starts one.
    yield _take_turn(model, f"Read my notes: {too_long}", [LAST_ANSWER])
    if SUMMARY not in model.turn.steps[-1].prompt:  # Codex makes room when its user speaks again
        yield _take_turn(model, "Go on.", [LAST_ANSWER])


def work(agent):
    llamacpp.count = count
    model, usual_provider = Model(agent), FakeServer()
    Path("greet.py").write_text(BEFORE)
    Path("logo.png").write_bytes(red_picture())
    with in_thread(model, USUAL_PORTS[0]) as backend, in_thread(usual_provider) as elsewhere:
        settings = {Path.home() / name: text for name, text in agent.own_files(elsewhere).items()}
        for path, text in settings.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        os.environ.update(agent.own_variables(elsewhere), HTTP_PROXY=elsewhere)
        turns = list(_take_turns(model, backend))
    changed = [path.name for path, text in settings.items() if path.read_text() != text]
    strayed = [path for _, path, *_ in usual_provider.others]
    return Day(turns, Path("greet.py").read_bytes(), changed, strayed)
