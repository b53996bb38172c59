"""The time to a later user turn's first token, on llama-server's own route and through callwright.

python -m tests.benchmarks.agent [--threads N]

The agent sends each reply back unchanged, with its reasoning, which is the best case for the
server's own route.
"""

import argparse
import json
import random
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.live.servers import GRANITE, gguf_file, llama_server
from tests.samples import called, tool, user
from tests.serving import Client, callwright

TEMPLATE = Path(__file__).with_name("reasoning.jinja")
READ_PAGE = tool(
    "read_page", {"log": {"type": "string"}, "page": {"type": "integer"}}, ["log", "page"]
)
LOGS = ("harbour", "market", "station")
GOODS = ("salt", "wood", "rice", "wool", "coal", "wine", "tea", "iron")
PAGES = 4  # so a task has five steps
LINES = 38  # about 500 tokens
IDLE_SECONDS = 2


@dataclass
class Step:
    message: dict
    first_token: float
    read: int  # tokens


def take_step(client, **fields):
    options = {"temperature": 0, "max_tokens": 80, "stream_options": {"include_usage": True}}
    body = {"model": "default", "stream": True, **options, **fields}
    started = time.perf_counter()
    records = []
    with client.stream("POST", "/v1/chat/completions", json=body) as response:
        response.raise_for_status()
        for line in response.iter_lines():
            if line.startswith("data: {"):
                records.append((time.perf_counter() - started, json.loads(line[6:])))
    deltas = [(at, choice["delta"]) for at, record in records for choice in record["choices"]]
    usage = next(record["usage"] for _, record in records if record.get("usage"))
    return Step(
        message_of([delta for _, delta in deltas]),
        next(at for at, delta in deltas if any(delta[key] for key in delta.keys() - {"role"})),
        usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"],
    )


def message_of(deltas):
    def joined(pieces, key):
        return "".join(piece.get(key) or "" for piece in pieces)

    message = {"role": "assistant"}
    if calls := [call for delta in deltas for call in delta.get("tool_calls", ())]:
        functions = [call["function"] for call in calls]
        message = called(
            (calls[0]["id"], joined(functions, "name"), joined(functions, "arguments"))
        )
    return message | {key: joined(deltas, key) for key in ("content", "reasoning_content")}


def page(log, number, lines):
    draw = random.Random(f"{log} {number}")
    entries = [
        f"Day {day}: {draw.randint(2, 99)} loads of {draw.choice(GOODS)} came in."
        for day in range(1, lines + 1)
    ]
    ending = "The log ends here." if number == PAGES else f"Go on to page {number + 1}."
    return "\n".join([*entries, ending])


@dataclass
class Agent:
    client: Client
    lines: int

    def __post_init__(self):
        # So that the server has none of this conversation. All such numbers are one token.
        self.messages = [{"role": "system", "content": f"You are at desk {next(DESKS)}."}]

    def step(self):
        step = take_step(self.client, messages=self.messages, tools=[READ_PAGE])
        self.messages.append(step.message)
        assert step.message["reasoning_content"], f"the model did not reason: {step.message}"
        return step

    def begin(self, log):
        self.messages.append(user(f'Read the log "{log}", from page 1 on.'))
        return self.step()

    def task(self, log):
        steps = [self.begin(log)]
        for number in range(1, PAGES + 1):
            calls = steps[-1].message.get("tool_calls")
            assert calls, f"the model stopped reading: {steps[-1].message}"
            result = {"tool_call_id": calls[0]["id"], "content": page(log, number, self.lines)}
            self.messages.append({"role": "tool", **result})
            steps.append(self.step())
        assert "tool_calls" not in steps[-1].message, "the model did not stop reading"
        return steps


DESKS = iter(range(100, 1000))


def pause(backend):
    """The user reads the answer. Once the server is idle, more of that would change nothing."""
    busy = time.monotonic()
    tasks = None
    while time.monotonic() < busy + IDLE_SECONDS:
        slots = httpx.get(f"{backend}/slots", timeout=60, verify=False).json()
        before, tasks = tasks, [slot.get("id_task") for slot in slots]
        if any(slot["is_processing"] for slot in slots) or before not in (None, tasks):
            busy = time.monotonic()
        time.sleep(0.5)


def later_turns(client, backend, args):
    """The first step of each task but the first."""
    agent = Agent(client, args.lines)
    agent.task(LOGS[0])
    pause(backend)
    second = agent.task(LOGS[1])[0]
    pause(backend)
    return second, agent.begin(LOGS[2])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=-1, help="the server's")
    parser.add_argument("--lines", type=int, default=LINES, help="in each result")
    args = parser.parse_args()
    flags = ("-m", gguf_file(GRANITE), "-c", 16384, "-t", args.threads)
    with (
        llama_server(*flags, "--jinja", "--chat-template-file", TEMPLATE) as backend,
        callwright("--backend", backend, stderr=subprocess.DEVNULL) as (url, _),
        Client(backend, timeout=900) as own,
        Client(url, timeout=900) as ours,
    ):
        # llama-server drops a connection after a stream, without saying so.
        own.headers["connection"] = ours.headers["connection"] = "close"
        turns = [later_turns(client, backend, args) for client in (own, ours)]
    print("| A later user turn | Own route | callwright | Sooner by |\n|---|---|---|---|")
    for number, (slow, quick) in enumerate(zip(*turns, strict=True), 2):
        cells = [f"{step.read} tokens, {step.first_token:.2f} s" for step in (slow, quick)]
        print(f"| {number} |", " | ".join(cells), f"| {slow.first_token / quick.first_token:.0f} |")


if __name__ == "__main__":
    main()
