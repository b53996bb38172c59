"""Measures on a real server: a turn's time, the prefix cache, and forced calls to strict tools.

python -m tests.benchmarks.real_server {time,cache,strict} --backend http://127.0.0.1:8080
"""

import argparse
import random
import statistics
import subprocess
import time
from collections import Counter

import jsonschema
from tqdm import tqdm, trange

from tests.samples import tool, user
from tests.serving import Client, callwright, fold

CITIES = "Oslo Lima Cairo Hanoi Perth Quito Accra Kyoto Turin Porto".split()  # noqa: SIM905
WEATHER = tool("get_weather", {"city": {"type": "string"}}, ["city"])


def closed(**properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return schema | {"additionalProperties": False}


TEXT = {"type": "string"}
STRICT = {
    "book_trip": closed(
        traveller=closed(name=TEXT, age={"type": "integer", "minimum": 0, "maximum": 120}),
        legs={
            "type": "array",
            "items": closed(city=TEXT, by={"enum": ["train", "plane", "ferry"]}),
            "minItems": 1,
        },
    ),
    "send_parcel": closed(
        to=closed(city=TEXT, postcode={"type": "string", "pattern": r"^\d{5}$"}),
        contents=closed(kilograms={"type": "number"}, fragile={"type": "boolean"}),
        note={"anyOf": [TEXT, {"type": "null"}]},
    ),
}
REQUESTS = (
    "Book a train to {} for Kim, who is 34.",
    "Send 2 kg of glassware to {}, postcode 10115.",
    "I want to go to {}.",
    "Get a box of books to my aunt in {}.",
    "Tell me a joke about {}.",
)


def turn_time(routes, model):
    """The same greedy turn through each route in turn, with a warm cache and a cold one."""
    seconds = {name: Counter() for name in routes}
    for number in trange(20):
        asked = {"messages": [user(f"What is the weather in {CITIES[number % 10]}?")]}
        for name in sorted(routes, reverse=number % 2 == 1):
            for cache in (False, True):
                options = {"model": model, "temperature": 0, "cache_prompt": cache}
                started = time.perf_counter()
                answer = routes[name].chat(**asked, **options, tools=[WEATHER], stream=True)
                seconds[name][cache, number] = time.perf_counter() - started
                assert answer.calls, answer
    for cache in (False, True):
        ours, own = ([row[cache, n] for n in range(20)] for row in seconds.values())
        ratio = statistics.median(a / b for a, b in zip(ours, own, strict=True))
        times = f"{statistics.median(ours):.3f} s and {statistics.median(own):.3f} s"
        print(f"{'warm' if cache else 'cold'} cache: {times}, median ratio {ratio:.3f}")


def cache_reuse(routes, model):
    """Ten steps of an agent's loop: five calls, each with its result and an answer."""
    # Each route gets a system prompt that the server has not seen, of the same length in tokens.
    for number, (name, client) in zip(
        random.sample(range(100, 1000), 2), routes.items(), strict=True
    ):
        messages = [{"role": "system", "content": f"{number} is this desk's number."}]
        cached = total = 0
        cities = iter(CITIES)
        for _ in trange(10, desc=name):
            if messages[-1]["role"] != "tool":
                messages.append(user(f"What is the weather in {next(cities)}?"))
            asked = {"messages": messages, "tools": [WEATHER], "temperature": 0, "max_tokens": 100}
            reply = client.send_chat(model=model, **asked).json()
            messages.append(message := reply["choices"][0]["message"])
            for call in message.get("tool_calls") or ():
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": "Rain."})
            cached += reply["usage"]["prompt_tokens_details"]["cached_tokens"]
            total += reply["usage"]["prompt_tokens"]
        print(f"{name}: {cached} of {total} prompt tokens were cached")


def strict_calls(routes, model):
    tools = [tool(name, parameters=schema, strict=True) for name, schema in STRICT.items()]
    outcomes = Counter()
    for seed, text in enumerate(tqdm([text.format(c) for c in CITIES for text in REQUESTS])):
        options = {"temperature": 1, "seed": seed, "max_tokens": 400, "tool_choice": "required"}
        answer = fold(
            routes["callwright"].send_chat(
                model=model, messages=[user(text)], tools=tools, **options
            )
        )
        checks = [
            jsonschema.Draft202012Validator(STRICT[name]).is_valid(value)
            for name, value in answer.calls
        ]
        if all(checks) and (checks or answer.finish == "length"):
            outcomes["valid" if checks else "cut by the token limit"] += 1
        else:
            outcomes[f"failed: {answer.error or answer}"] += 1
    print(dict(outcomes))
    metrics = routes["callwright"].get("/metrics").text.splitlines()
    print(*(line for line in metrics if line.startswith("callwright_tool_calls_total")), sep="\n")


def main():
    measures = {"time": turn_time, "cache": cache_reuse, "strict": strict_calls}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--backend", required=True)
    parser.add_argument("--model", default="default")
    args = parser.parse_args()
    flags = ("--backend", args.backend, "--model", args.model)
    with (
        callwright(*flags, stderr=subprocess.DEVNULL) as (url, _),
        Client(url, timeout=600) as ours,
        Client(args.backend, timeout=600) as own,
    ):
        # llama-server drops a connection after a stream, without saying so.
        ours.headers["connection"] = own.headers["connection"] = "close"
        measures[args.measure]({"callwright": ours, "own route": own}, args.model)


if __name__ == "__main__":
    main()
