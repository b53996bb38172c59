"""The default limits under a memory cap, and how soon the proxy reacts. Linux only.

python -m tests.benchmarks.limits
"""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from tests.benchmarks.speed import history, many_tools
from tests.fake_server import FakeServer, Reply
from tests.proxy.test_safety import doubling_schema
from tests.samples import TEMPLATE, user
from tests.serving import Client, callwright, in_thread, wait_for

CAP = 512 << 20
# As quadratic in the number of messages as Gemma 4's template is.
SLOW = (
    "{% if slow %}{% for a in messages %}{% for b in messages %}{% endfor %}{% endfor %}{% endif %}"
)


def requests():
    def body(**fields):
        return json.dumps(Client.body(**fields), separators=(",", ":"))

    yield "an ordinary request", body()
    yield "a body of 15 MB", body(messages=[user("word " * 3_000_000)])
    yield "a body of 15 MB of control tokens", body(messages=[user("<|im_end|>" * 1_500_000)])
    yield "a body of 100 MB", body(messages=[user("word " * 20_000_000)])
    yield "5 million empty lists", body(metadata=[[]] * 5_000_000)
    yield "100,000 levels of nesting", '{"messages":' + "[" * 100_000 + "]" * 100_000 + "}"
    yield "9,999 messages", body(messages=history(4999))
    yield "200,000 messages", body(messages=[user("a")] * 200_000)
    yield "1,024 tools", body(tools=many_tools(1024))
    yield "20,000 tools", body(tools=many_tools(20_000))
    yield "references that double 40 times", body(tools=[doubling_schema(40)])


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1000


def report_limits(client, process):
    print("| Request | Status | Seconds | Peak memory so far, MB |")
    for name, content in requests():
        started = time.perf_counter()
        status = client.post("/v1/chat/completions", content=content).status_code
        seconds = time.perf_counter() - started
        print(f"| {name} | {status} | {seconds:.2f} | {peak_megabytes(process)} |")
    client.backend.script = [Reply(tokens=[f"{n} " * 2000 for n in range(5000)])]
    answer = client.chat()
    print(f"| 40 MB of output | {answer.finish} | | {peak_megabytes(process)} |")


def seconds_to_close(client, reply, stream):
    backend = client.backend
    backend.script, backend.seen = [reply], []
    with client.open_request(stream=stream):
        wait_for(lambda: backend.seen)
        time.sleep(0.05)
        left = time.monotonic()
    return wait_for(lambda: backend.seen[0].closed_at) - left


def longest_gap(client, meanwhile):
    """Between two events of a stream that is paced at 20 ms."""
    client.backend.script = [Reply("word " * 100, pace=0.02), "Done."]
    with (
        client.stream("POST", "/v1/chat/completions", json=client.body(stream=True)) as response,
        ThreadPoolExecutor() as pool,
    ):
        pool.submit(meanwhile)
        longest, last = 0, time.monotonic()
        for _ in response.iter_raw():
            longest, last = max(longest, time.monotonic() - last), time.monotonic()
    return longest


def main():
    fake = FakeServer(template=SLOW + TEMPLATE, context=1 << 30)
    with (
        in_thread(fake) as backend,
        callwright("--backend", backend, stderr=subprocess.DEVNULL) as (url, process),
        Client(url, fake, timeout=120) as client,
    ):
        psutil.Process(process.pid).rlimit(psutil.RLIMIT_DATA, (CAP, CAP))
        report_limits(client, process)
        cases = [
            (r, s) for r in (Reply(wait=30), Reply("Some", ending="hang")) for s in (False, True)
        ]
        slowest = max(seconds_to_close(client, *case) for case in cases * 5)
        print(f"Backend request closed after a disconnect: {slowest * 1e3:.0f} ms at most")
        slow = {"messages": history(1500), "chat_template_kwargs": {"slow": True}}
        alone, beside = (longest_gap(client, job) for job in (list, lambda: client.chat(**slow)))
        print(f"Longest gap: {alone * 1e3:.0f} ms alone, {beside * 1e3:.0f} ms beside a render")


if __name__ == "__main__":
    main()
