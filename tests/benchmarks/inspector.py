"""The proxy's CPU and memory with the inspector on, beside the same proxy with it off.

python -m tests.benchmarks.inspector
"""

import sys
from contextlib import ExitStack
from statistics import median

from tests.benchmarks.speed import body, start
from tests.samples import TEMPLATE_FILE, user

ROUNDS = 5
LOADS = {
    "a short request": (body("short"), 100),
    "a request of 100 kB": (body("short", [user("Take a note. " * 7700)]), 50),
}


def main():
    python = [sys.executable, "-m"]
    with ExitStack() as stack:
        backend = start(stack, [*python, "tests.benchmarks.paced_backend", "{port}"], "/v1/models")
        serve = [*python, "proxy", "serve", "--port", "{port}", "--backend", backend.url]
        serve += ["--template", TEMPLATE_FILE]
        off, on = start(stack, serve), start(stack, [*serve, "--inspector"])
        for what, (request, each) in LOADS.items():
            costs = [[one.load(request, 4, each)[0] for one in (off, on)] for _ in range(ROUNDS)]
            ratio = median(cost_on / cost_off for cost_off, cost_on in costs)
            print(f"CPU for {what}: x{ratio:.2f} of {median(c for c, _ in costs) * 1e3:.2f} ms")
        print(f"Memory after that: {off.megabytes():.0f} MB off, {on.megabytes():.0f} MB on")


if __name__ == "__main__":
    main()
