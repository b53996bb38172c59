"""Right calls on a seeded sample of BFCL v4, through callwright and the server's own chat route.

pip install --no-deps bfcl-eval==2026.3.23
python -m tests.benchmarks.bfcl --backend http://127.0.0.1:8080
"""

import argparse
import json
import subprocess
from collections import Counter

import httpx
from tqdm import tqdm

from tests.benchmarks.bfcl_cases import CATEGORIES, sample
from tests.serving import callwright


def ask(client, url, case, options):
    """The calls of one reply; None if the route refused the request."""
    body = {"messages": case.messages, "tools": case.tools, **options}
    response = client.post(f"{url}/v1/chat/completions", json=body)
    if response.status_code != 200:
        return None
    calls = response.json()["choices"][0]["message"].get("tool_calls") or []
    try:
        return [
            {call["function"]["name"]: json.loads(call["function"]["arguments"])} for call in calls
        ]
    except ValueError:
        return [{"unreadable": {}}]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", required=True)
    parser.add_argument("--model", default="default")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--each", type=int, default=20, help="cases of each category")
    parser.add_argument("--fresh", action="store_true", help="only cases never used for tuning")
    parser.add_argument("--only", choices=CATEGORIES, help="run one category of the sample")
    parser.add_argument("--max-tokens", type=int, default=512)
    parser.add_argument("--own-max-tokens", type=int, help="another limit for the server's route")
    parser.add_argument("--no-cache", action="store_true", help="turn llama-server's cache off")
    parser.add_argument("--no-thinking", action="store_true", help="for a model that reasons")
    args = parser.parse_args()
    options = {"model": args.model, "temperature": 0}
    if args.no_cache:
        # What the server has cached changes its rounding, and with that a close greedy choice.
        options["cache_prompt"] = False
    if args.no_thinking:
        options["chat_template_kwargs"] = {"enable_thinking": False}
    right = {"callwright": Counter(), "own route": Counter()}
    refused = Counter()
    flags = ("--backend", args.backend, "--model", args.model)
    with (
        callwright(*flags, stderr=subprocess.DEVNULL) as (url, _),
        httpx.Client(timeout=600) as client,
    ):
        routes = {
            "callwright": (url, args.max_tokens),
            "own route": (args.backend, args.own_max_tokens or args.max_tokens),
        }
        cases = sample(args.seed, args.each, fresh=args.fresh)
        cases = [case for case in cases if args.only in (None, case.category)]
        for case in (bar := tqdm(cases, unit="case")):
            for route, (address, max_tokens) in routes.items():
                calls = ask(client, address, case, options | {"max_tokens": max_tokens})
                refused[route] += calls is None
                right[route][case.category] += calls is not None and case.accepts(calls)
            bar.set_postfix({route: scores.total() for route, scores in right.items()})
    print(f"| Route | {' | '.join(CATEGORIES)} | Total | Refused |")
    for route, scores in right.items():
        cells = [
            route,
            *(scores[category] for category in CATEGORIES),
            scores.total(),
            refused[route],
        ]
        print("| " + " | ".join(map(str, cells)) + " |")


if __name__ == "__main__":
    main()
