"""CPU and memory of the proxy's process, beside a relay that copies bytes and beside LiteLLM.

python -m tests.benchmarks.speed [--litellm PATH_OF_ITS_COMMAND] [--beside FOLDER_OF_A_CHECKOUT]
"""

import argparse
import asyncio
import json
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import psutil
from tqdm import tqdm

from tests.benchmarks.paced_backend import SEEDS, events
from tests.samples import NOTE, TEMPLATE_FILE, TOOLS, called, result, tool, user
from tests.serving import free_port, in_process

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
KEY = f"sk-{secrets.token_hex(32)}"  # LiteLLM does not start without one


def body(reply, messages=None, tools=TOOLS):
    request = {"model": "paced", "stream": True, "seed": SEEDS[reply], "tools": tools}
    return json.dumps(request | {"messages": messages or [user("Take a note.")]})


def history(steps):
    turns = (
        (called((f"c{n}", "note", {"text": "a"})), result(f"c{n}", "ok " * 50))
        for n in range(steps)
    )
    return [user("Take notes."), *(message for turn in turns for message in turn)]


def many_tools(count):
    fields = {f"field_{n}": {"type": "string", "description": "Some text."} for n in range(5)}
    return [NOTE, *(tool(f"tool_{n}", fields) for n in range(count - 1))]


@dataclass
class Subject:
    url: str
    process: psutil.Process

    def __post_init__(self):
        self.cpu_at_start = self.cpu()

    def cpu(self):
        times = self.process.cpu_times()
        return times.user + times.system

    def megabytes(self):
        return self.process.memory_info().rss / 1e6

    def load(self, request, at_once, each=1):
        """The CPU seconds for one request, and the most memory in use."""
        before = self.cpu()
        peak = asyncio.run(self._load(request, at_once, each))
        return (self.cpu() - before) / (at_once * each), peak

    async def _load(self, request, at_once, each):
        async def client():
            for _ in range(each):
                async with session.post(f"{self.url}/v1/chat/completions", data=request) as reply:
                    text = await reply.text()
                assert '"finish_reason":"tool_calls"' in text, text[-500:]

        headers = {"content-type": "application/json", "authorization": f"Bearer {KEY}"}
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
            clients, peak = asyncio.gather(*(client() for _ in range(at_once))), 0
            while not clients.done():
                await asyncio.wait([clients], timeout=0.2)
                peak = max(peak, self.megabytes())
            await clients
        return peak


def start(stack, command, ready="/ready", **options):
    port = free_port()
    url, command = f"http://127.0.0.1:{port}", [str(part).format(port=port) for part in command]
    process = stack.enter_context(in_process(command, url + ready, 120, **QUIET, **options))
    return Subject(url, psutil.Process(process.pid))


def start_litellm(stack, command, backend):
    model = {"model": "openai/paced", "api_base": f"{backend}/v1", "api_key": "none"}
    config = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "litellm.yaml"
    config.write_text(
        json.dumps({"model_list": [{"model_name": "paced", "litellm_params": model}]})
    )
    flags = ["--config", config, "--host", "127.0.0.1", "--port", "{port}", "--telemetry", "False"]
    variables = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MASTER_KEY": KEY}
    return start(stack, [command, *flags], "/health/liveliness", env=variables)


def event_cost(subject):
    return subject.load(body("paced"), 64)[0] / len(events("paced", False)) * 1e6


def request_cost(subject):
    return subject.load(body("short"), 8, 30)[0] * 1e3


def in_turns(measure, subjects, rounds):
    """Each subject's median. They take turns, so that a busy minute burdens them alike."""
    results = [[measure(subject) for subject in subjects] for _ in tqdm(range(rounds))]
    return [statistics.median(column) for column in zip(*results, strict=True)]


def compared(subjects):
    yield "CPU from start to ready, s", [subject.cpu_at_start for subject in subjects]
    for subject in subjects:
        subject.load(body("short"), 8, 10)  # to warm up
    yield "CPU for a short request, ms", in_turns(request_cost, subjects, rounds=5)
    yield "CPU for an event of 64 paced streams, µs", in_turns(event_cost, subjects, rounds=3)
    yield "Memory at 256 streams, MB", [subject.load(body("slow"), 256)[1] for subject in subjects]


def growth(subject):
    pairs = {
        "an argument of 20 and 200 kB": (body("argument"), body("argument x10")),
        "200 and 2,000 messages": [body("short", history(n)) for n in (100, 1000)],
        "50 and 500 tools": [body("short", tools=many_tools(n)) for n in (50, 500)],
    }
    for what, (small, large) in pairs.items():
        costs = subject.load(small, 1, 40)[0], subject.load(large, 1, 6)[0]
        yield f"CPU for {what}, ms", *(cost * 1e3 for cost in costs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--litellm", help="the litellm command, from an environment of its own")
    parser.add_argument("--beside", help="another checkout of callwright, such as an older one")
    args = parser.parse_args()
    python = [sys.executable, "-m"]
    with ExitStack() as stack:
        paced = [*python, "tests.benchmarks.paced_backend", "{port}"]
        backend = start(stack, paced, "/v1/models").url
        serve = ["serve", "--port", "{port}", "--backend", backend, "--template", TEMPLATE_FILE]
        serve += ["--api-key", KEY]
        subjects = {
            "callwright": start(stack, [*python, "proxy", *serve]),
            "byte relay": start(stack, [*python, "tests.benchmarks.relay", "{port}", backend]),
        }
        if args.beside:
            command = ["env", "-C", args.beside, *python, "proxy", *serve]
            subjects["other checkout"] = start(stack, command)
        if args.litellm:
            subjects["LiteLLM"] = start_litellm(stack, args.litellm, backend)
        print(f"| Measure | {' | '.join(subjects)} |")
        for measure, (ours, *theirs) in compared(list(subjects.values())):
            others = (f"{figure:.3g} (ours x{ours / figure:.2f})" for figure in theirs)
            print(f"| {measure} | {ours:.3g} | {' | '.join(others)} |")
        for measure, small, large in growth(subjects["callwright"]):
            print(f"| {measure} | {small:.3g} | {large:.3g} | x{large / small:.2f} |")


if __name__ == "__main__":
    main()
