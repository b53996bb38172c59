"""The tokens that the real Claude Code and opencode wait for, in six sessions in three projects.

python -m tests.benchmarks.waiting_agents [--agent claude ...]

Each agent runs in the sandbox, through callwright, on the hybrid toy model. The toy answers at
once, so a session is its first request and any request for a title. The same requests then go to
the server's own route, and to the toy with full attention. The counts are the server's own.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from proxy.server.app import create_app
from proxy.settings import Settings
from tests.agents import habits, programs
from tests.agents.sandbox import sealed
from tests.benchmarks.waiting import ToyServer, user_of
from tests.live import llama_cpp, toys
from tests.serving import in_thread

AGENTS = {agent.name: agent for agent in (habits.Claude(), habits.Opencode())}
PROJECTS = ("harbour", "market-stall", "weather")
SESSIONS = (
    ("harbour", "What does this project do?"),
    ("market-stall", "Is there a test for the prices?"),
    ("weather", "Explain the main function."),
    ("harbour", "List the open problems."),
    ("market-stall", "How do I run it?"),
    ("weather", "Which files changed last?"),
)
LEARNING_SESSIONS = 3
MOST_TIMES_FULL_ATTENTION = 1.25

_TURNS = ("/v1/messages", "/v1/chat/completions")


def recording(app, requests):
    async def record(scope, receive, send):
        if scope.get("path") not in _TURNS:
            return await app(scope, receive, send)
        requests.append((scope["path"], body := bytearray()))

        async def heard():
            message = await receive()
            body.extend(message.get("body", b""))
            return message

        return await app(scope, heard, send)

    return record


def make_project(name):
    (folder := Path.home() / "code" / name).mkdir(parents=True)
    (folder / "main.py").write_text(f"print({name!r})\n")
    for rules in ("CLAUDE.md", "AGENTS.md"):
        (folder / rules).write_text(f"This is {name}. Keep its functions short.\n")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "-m", f"Begin {name}"]):
        subprocess.run([*git, *command], cwd=folder, check=True, capture_output=True)
    return folder


def run_sessions(agent, program, model):
    """In the sandbox. Gives each session's requests, and the tokens that were read for them."""
    folders = {name: make_project(name) for name in PROJECTS}
    requests, sessions = [], []
    with ToyServer(model, program=program) as server:
        settings = Settings(backend=server.url)
        with in_thread(recording(create_app(settings), requests), settings.port, lifespan="on"):
            for project, question in SESSIONS:
                before = server.tokens_read()
                launch = [sys.executable, "-m", "proxy", "launch", agent.name]
                ended = subprocess.run(
                    [*launch, *agent.arguments(question, first=True)],
                    cwd=folders[project],
                    env=os.environ | agent.quiet | {"PWD": str(folders[project])},
                    capture_output=True,
                    text=True,
                )
                assert toys.ANSWER in ended.stdout, ended.stdout + ended.stderr[-2000:]
                sessions.append((requests.copy(), server.tokens_read() - before))
                requests.clear()
    return sessions


def send_again(sessions, memory, route):
    with user_of(route, ToyServer(toys.toy_file(memory))) as one:
        for requests, _ in sessions:
            before = one.server.tokens_read()
            for path, body in requests:
                headers = {"content-type": "application/json"}
                one.client.post(path, content=bytes(body), headers=headers).raise_for_status()
            yield one.server.tokens_read() - before


def measure(agent):
    with tempfile.TemporaryDirectory() as folder:
        hybrid = toys.toy_file("hybrid")
        sessions = sealed(Path(folder), run_sessions, agent, llama_cpp.server(), hybrid)
    return {
        "Full attention, own route": list(send_again(sessions, "full", "own route")),
        "Full attention, callwright": list(send_again(sessions, "full", "callwright")),
        "Hybrid, own route": list(send_again(sessions, "hybrid", "own route")),
        "Hybrid, callwright": [tokens for _, tokens in sessions],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", nargs="+", choices=AGENTS, default=AGENTS)
    args = parser.parse_args()
    programs.install()
    worst = 0
    for name in args.agent:
        waited = measure(AGENTS[name])
        print(f"\n| {name} |", " | ".join(project for project, _ in SESSIONS), "|")
        print("|---" * (len(SESSIONS) + 1) + "|")
        for row, counts in waited.items():
            print(f"| {row} |", " | ".join(f"{count:,}" for count in counts), "|", flush=True)
        pairs = zip(waited["Hybrid, callwright"], waited["Full attention, callwright"], strict=True)
        worst = max(worst, *[ours / full for ours, full in pairs][LEARNING_SESSIONS:])
    print(f"\nFrom the fourth on, the hybrid reads at most {worst:.2f} times as much.")
    raise SystemExit(worst > MOST_TIMES_FULL_ATTENTION)


if __name__ == "__main__":
    # The sandbox finds a function by its module's name, which is not `__main__` there.
    from tests.benchmarks import waiting_agents

    waiting_agents.main()
