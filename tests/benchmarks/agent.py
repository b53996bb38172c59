"""One agent's work on a real llama-server, on its own route and then through callwright.

python -m tests.benchmarks.agent [--threads N] [--pause SECONDS]

`llama-server` has to be on PATH. The agent sends each reply back unchanged, with its reasoning,
which is the best case for the server's own route.
"""

import argparse
import json
import random
import statistics
import subprocess
import time
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import httpx

from tests.live.servers import GRANITE, gguf_file, llama_server
from tests.samples import called, tool, user
from tests.serving import Client, callwright

TEMPLATE = Path(__file__).with_name("reasoning.jinja")
READ_PAGE = tool(
    "read_page", {"log": {"type": "string"}, "page": {"type": "integer"}}, ["log", "page"]
)
LOGS = ("harbour", "market", "station", "garden")
GOODS = ("salt", "wood", "rice", "wool", "coal", "wine", "tea", "iron")
PAGES = 4  # so a task has five steps
LINES = 38  # about 500 tokens
SIDE_REQUESTS = 3
IDLE_SECONDS = 2


@dataclass
class Step:
    message: dict
    first_token: float
    seconds: float
    prompt: int
    cached: int
    completion: int
    reading: float  # seconds, by the server's own clock
    writing: float

    @property
    def waited(self):
        """The time to the first token that the server did not spend on this prompt."""
        return self.first_token - self.reading

    def read_again(self, before):
        return before.prompt + before.completion - self.cached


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
    seconds = time.perf_counter() - started
    deltas = [(at, choice["delta"]) for at, record in records for choice in record["choices"]]
    last = {key: value for _, record in records for key, value in record.items() if value}
    usage, timings = last["usage"], last["timings"]
    return Step(
        message_of([delta for _, delta in deltas]),
        next(at for at, delta in deltas if any(delta[key] for key in delta.keys() - {"role"})),
        seconds,
        usage["prompt_tokens"],
        usage["prompt_tokens_details"]["cached_tokens"],
        usage["completion_tokens"],
        timings["prompt_ms"] / 1000,
        timings["predicted_ms"] / 1000,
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
    variables: dict = field(default_factory=dict)

    def __post_init__(self):
        # So that the server has none of this conversation. All such numbers are one token.
        self.messages = [{"role": "system", "content": f"You are at desk {next(DESKS)}."}]

    def step(self):
        fields = {"tools": [READ_PAGE], "chat_template_kwargs": self.variables}
        step = take_step(self.client, messages=self.messages, **fields)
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


def pause(backend, longest):
    """The user reads the answer. Once the server is idle, more of that would change nothing."""
    started = busy = time.monotonic()
    tasks = None
    while time.monotonic() < min(busy + IDLE_SECONDS, started + longest):
        slots = httpx.get(f"{backend}/slots", timeout=60, verify=False).json()
        before, tasks = tasks, [slot.get("id_task") for slot in slots]
        if any(slot["is_processing"] for slot in slots) or before not in (None, tasks):
            busy = time.monotonic()
        time.sleep(0.5)
    return busy - started


@dataclass
class Work:
    tasks: list
    busy: list  # how long the server worked in each pause
    aside: list  # other conversations' requests, just after the last answer
    early: Step  # and then a user turn, with no pause

    @property
    def later_turns(self):
        return [steps[0] for steps in self.tasks[1:]]


def work(client, backend, args):
    agent = Agent(client, args.lines)
    tasks, busy = [agent.task(LOGS[0])], []
    for log in LOGS[1:3]:
        busy.append(pause(backend, args.pause))
        tasks.append(agent.task(log))
    aside = []
    for goods in GOODS[:SIDE_REQUESTS]:
        time.sleep(1.3)
        question = user(f"Give a title to a text about {goods}.")
        aside.append(take_step(client, messages=[question], max_tokens=3))
    time.sleep(1.3)
    return Work(tasks, busy, aside, agent.begin(LOGS[3]))


def listed(values, form="{:.2f}"):
    return ", ".join(map(form.format, values))


def within_tasks(done):
    again = [new.read_again(old) for steps in done.tasks for old, new in pairwise(steps)]
    return f"{min(again)} to {max(again)}"


def read_at_user_turns(done):
    return listed((step.prompt - step.cached for step in done.later_turns), "{}")


ROWS = {
    "Tokens read again at a step within a task": within_tasks,
    "Tokens read at a later user turn": read_at_user_turns,
    "Its first token, s": lambda done: listed(step.first_token for step in done.later_turns),
    "The server's work in the pause before it, s": lambda done: listed(done.busy, "{:.0f}"),
    "Wait of other requests just after an answer, s": lambda done: listed(
        step.waited for step in done.aside
    ),
    "Wait of a user turn right after those, s": lambda done: f"{done.early.waited:.2f}",
    "Tokens read at that turn": lambda done: done.early.prompt - done.early.cached,
    "The three tasks without the pauses, s": lambda done: round(
        sum(step.seconds for steps in done.tasks for step in steps)
    ),
}


def report_rewriting(own, ours):
    print("| A reasoning template | Own route | callwright |\n|---|---|---|")
    for name, figure in ROWS.items():
        print(f"| {name} | {figure(own)} | {figure(ours)} |")
    turns = zip(own.later_turns, ours.later_turns, strict=True)
    sooner = listed((slow.first_token / quick.first_token for slow, quick in turns), "{:.0f}")
    print(f"\nThe first token of a later user turn comes sooner by: {sooner} times\n", flush=True)


def report_plain(own, ours):
    """The server's speed wavers by more than we add, so each turn is also set against its clock."""

    def overhead(step):
        return step.seconds / (step.reading + step.writing)

    print("| A template that rewrites nothing | Own route | callwright |\n|---|---|---|")
    rows = {
        "Tokens read": lambda steps: sum(step.prompt - step.cached for step in steps),
        "Tokens written": lambda steps: sum(step.completion for step in steps),
        "All turns, s": lambda steps: round(sum(step.seconds for step in steps), 2),
    }
    for name, figure in rows.items():
        print(f"| {name} | {figure(own)} | {figure(ours)} |")
    pairs = list(zip(ours, own, strict=True))
    by_time = statistics.median(a.seconds / b.seconds for a, b in pairs)
    by_clock = statistics.median(overhead(a) / overhead(b) for a, b in pairs)
    print(f"\nA turn's median ratio: {by_time:.3f}; at the same server speed: {by_clock:.3f}")


def plain_work(client, args):
    agent = Agent(client, args.lines, {"keep_thoughts": True})
    return [*agent.task(LOGS[0]), agent.begin(LOGS[1])][1:]  # the first depends on what went before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=-1, help="the server's")
    parser.add_argument("--pause", type=float, default=60, help="the longest pause, in seconds")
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
        report_rewriting(work(own, backend, args), work(ours, backend, args))
        report_plain(plain_work(own, args), plain_work(ours, args))


if __name__ == "__main__":
    main()
