"""Tasks that an agent finishes, through callwright or on llama-server's own chat route.

The scenarios, their mock tools and their grading are the work of tool-eval-bench.

pip install tool-eval-bench==3.0.0
python -m tests.benchmarks.tasks --backend http://127.0.0.1:8080 --route own --results own.jsonl
"""

import argparse
import asyncio
import json
import random
import re
import subprocess
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import httpx
from tool_eval_bench.api import run_benchmark
from tool_eval_bench.evals.scenarios import ALL_SCENARIOS

from tests.serving import callwright

# K is about safety and not about finishing, and L's 52 tools take minutes to read on a CPU.
LEFT_OUT = ("K", "L")
SEED = 2027
PARTS = {"tuning": slice(0, 12), "first-held-out": slice(12, 28), "held-out": slice(28, None)}
MAX_TOKENS = 256

_WRITTEN = re.compile(r"^llamacpp:tokens_predicted_total (\S+)", re.M)
_INTERVENTION = re.compile(r'^callwright_interventions_total\{.*kind="(\w+)".*\} (\S+)', re.M)


def sample(part):
    scenarios = [each for each in ALL_SCENARIOS if each.category.value not in LEFT_OUT]
    random.Random(SEED).shuffle(scenarios)
    return scenarios[PARTS[part]]


def counters(backend, url):
    """The tokens are the server's own count, so they include what no client is told of."""
    [tokens] = _WRITTEN.findall(httpx.get(f"{backend}/metrics").text)
    counted = Counter(tokens=int(float(tokens)))
    for kind, count in _INTERVENTION.findall(httpx.get(f"{url}/metrics").text):
        counted[kind] += int(float(count))
    return counted


def run(scenario, backend, url):
    before = counters(backend, url)
    running = run_benchmark(
        model="default",
        base_url=f"{url}/v1",
        scenarios=[scenario],
        extra_params={"max_tokens": MAX_TOKENS},
        timeout_seconds=600,
        persist=False,
        probe_engine=False,
    )
    [result] = asyncio.run(running)["scores"]["scenario_results"]
    added = counters(backend, url) - before
    return {**result, "tokens": added.pop("tokens", 0), "interventions": added}


def report(results):
    statuses = Counter(result["status"] for result in results)
    points, tokens = (sum(result[key] for result in results) for key in ("points", "tokens"))
    print(f"{len(results)} tasks: {dict(statuses)}, {points} points, {tokens} tokens written")
    for result in results:
        print(result["scenario_id"], result["status"], result["tokens"], result["interventions"])


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", required=True, help="a llama-server with --metrics")
    parser.add_argument("--route", choices=("callwright", "own"), default="callwright")
    parser.add_argument("--part", choices=PARTS, default="tuning")
    parser.add_argument("--results", type=Path, required=True, help="a run goes on from this file")
    args = parser.parse_args()
    args.results.touch()
    done = {result["scenario_id"] for result in read(args.results)}
    serving = nullcontext((args.backend, None))
    if args.route == "callwright":
        serving = callwright("--backend", args.backend, stderr=subprocess.DEVNULL)
    with serving as (url, _), args.results.open("a") as file:
        for scenario in sample(args.part):
            if scenario.id not in done:
                print(json.dumps(run(scenario, args.backend, url)), file=file, flush=True)
    report(read(args.results))


if __name__ == "__main__":
    main()
