"""The default limits, the memory that they allow, and how soon the proxy reacts. Linux only.

python -m tests.benchmarks.limits [single] [bursts] [reactions] [conversations]
"""

import base64
import json
import os
import re
import secrets
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.benchmarks.speed import history, many_tools
from tests.fake_server import FakeServer, Reply
from tests.proxy.prompt.test_rendering import SLOW, SLOW_TEMPLATE
from tests.proxy.server.test_safety import doubling_schema
from tests.samples import ROOT, user
from tests.serving import Client, callwright, in_thread, wait_for

CHAT = "/v1/chat/completions"
MB = 1_000_000
# The allocator is set up as in the container image.
VARIABLES = dict(re.findall(r"(MALLOC_\w+)=(\d+)", (ROOT / "deploy" / "Dockerfile").read_text()))


class Subject(Client):
    """A client of a proxy's process, which can read that process's memory."""

    def __init__(self, url, backend, process):
        super().__init__(url, backend, timeout=300)
        self._folder = Path(f"/proc/{process.pid}")

    def mebibytes(self, field="VmRSS"):
        status = (self._folder / "status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) >> 10

    def peak(self):
        """The most memory in use since the last call."""
        peak = self.mebibytes("VmHWM")
        (self._folder / "clear_refs").write_text("5")
        return peak


@contextmanager
def started(*flags):
    fake = FakeServer(template=SLOW_TEMPLATE, context=1 << 30, modalities=("vision",))
    options = {"stderr": subprocess.DEVNULL, "env": os.environ | VARIABLES}
    with (
        in_thread(fake) as backend,
        callwright("--backend", backend, *flags, **options) as (url, process),
        Subject(url, fake, process) as subject,
    ):
        yield subject


def body(**fields):
    return json.dumps(Client.body(**fields), separators=(",", ":"))


def text(size, ending=""):
    return body(messages=[user("word " * (size // 5) + ending)])


def images(size, count):
    picture = b"\x89PNG\r\n\x1a\n" + bytes(size // count * 3 // 4)
    url = "data:image/png;base64," + base64.b64encode(picture).decode()
    return body(messages=[user([{"type": "image_url", "image_url": {"url": url}}] * count)])


def single_requests():
    yield "an ordinary request", body()
    yield "16 MB of text", text(16 * MB)
    yield "16 MB of text with one emoji", text(16 * MB, "🙂")
    yield "16 MB of images", images(16 * MB, 2)
    yield "15 MB of control tokens", body(messages=[user("<|im_end|>" * 1_500_000)])
    yield "100 MB of text", text(100 * MB)
    yield "5 million empty lists", body(metadata=[[]] * 5_000_000)
    yield "100,000 levels of nesting", '{"messages":' + "[" * 100_000 + "]" * 100_000 + "}"
    yield "9,999 messages", body(messages=history(4999))
    yield "200,000 messages", body(messages=[user("a")] * 200_000)
    yield "1,024 tools", body(tools=many_tools(1024))
    yield "20,000 tools", body(tools=many_tools(20_000))
    yield "references that double 40 times", body(tools=[doubling_schema(40)])


def single():
    print("| Request | Status | Seconds | Peak memory, MiB |")
    with started() as subject:
        for name, content in single_requests():
            began = time.perf_counter()
            status = subject.post(CHAT, content=content).status_code
            print(f"| {name} | {status} | {time.perf_counter() - began:.2f} | {subject.peak()} |")
            subject.backend.seen.clear()
        subject.backend.script = [Reply(tokens=[f"{n} " * 2000 for n in range(5000)])]
        print(f"| 40 MB of output | {subject.chat().finish} | | {subject.peak()} |")


def bursts_of_requests():
    yield "12 of 5 MB of text", 12, text(5 * MB)
    yield "12 of 5 MB of text with one emoji", 12, text(5 * MB, "🙂")
    yield "12 of 5 MB of images", 12, images(5 * MB, 1)
    yield "12 of 4 MB of small objects", 12, body(metadata=[{"a": 0}] * 500_000)
    yield "4 of 16 MB of text with one emoji", 4, text(16 * MB, "🙂")
    yield "128 of 400 kB of text with one emoji", 128, text(400_000, "🙂")


def bursts():
    """With a full store, beside a proxy whose bytes in flight have no bound."""
    print("| Requests at once | Statuses | Peak memory, MiB | With no bound | Ratio |")
    with started() as bounded, started("--max-bytes-in-flight", 1 << 40) as unbounded:
        for subject in (bounded, unbounded):
            fill_store(subject)
        for name, count, content in bursts_of_requests():
            statuses, peak = burst(bounded, count, content)
            _, baseline = burst(unbounded, count, content)
            print(f"| {name} | {statuses} | {peak} | {baseline} | {peak / baseline:.2f} |")


def fill_store(subject):
    def stored_id():
        request = {"model": "any", "input": secrets.token_hex(MB // 2)}
        return subject.post("/v1/responses", json=request).json()["id"]

    first, *_ = [stored_id() for _ in range(80)]
    assert subject.get(f"/v1/responses/{first}").status_code == 404, "the store is not full"


def burst(subject, count, content):
    """The backend holds each turn open, so that what is admitted is in memory all at once."""
    subject.backend.script, subject.backend.seen = [Reply("Done.", wait=8)], []
    with ThreadPoolExecutor(count) as pool:
        statuses = Counter(pool.map(post_alone, [subject.url] * count, [content] * count))
    return dict(sorted(statuses.items())), subject.peak()


def post_alone(url, content):
    with Client(url, timeout=300) as client:
        return client.post(CHAT, content=content).status_code


def seconds_to_close(subject, reply, stream):
    backend = subject.backend
    backend.script, backend.seen = [reply], []
    with subject.open_request(stream=stream):
        wait_for(lambda: backend.seen)
        time.sleep(0.05)
        left = time.monotonic()
    return wait_for(lambda: backend.seen[0].closed_at) - left


def longest_gap(subject):
    """Between two events of a stream that is paced at 20 ms."""
    subject.backend.script = [Reply("word " * 100, pace=0.02)]
    with subject.stream("POST", CHAT, json=subject.body(stream=True)) as response:
        longest, last = 0, time.monotonic()
        for _ in response.iter_raw():
            longest, last = max(longest, time.monotonic() - last), time.monotonic()
    return longest


def slowest_greeting(subject):
    subject.backend.script = ["Hello."]
    return max(subject.send_chat().elapsed.total_seconds() for _ in range(10))


def reactions():
    with started() as subject:
        replies = (Reply(wait=30), Reply("Some", ending="hang")) * 5
        closings = [
            seconds_to_close(subject, reply, stream)
            for reply in replies
            for stream in (False, True)
        ]
        print(f"Backend request closed after a disconnect: {max(closings) * 1e3:.0f} ms at most")
        measures = {"Longest gap in a stream": longest_gap, "Slowest greeting": slowest_greeting}
        for name, measure in measures.items():
            alone = measure(subject)
            with ExitStack() as stack:
                for _ in range(6):
                    stack.enter_context(subject.open_request(**SLOW))
                time.sleep(0.5)
                beside = measure(subject)
            print(f"{name}: {alone * 1e3:.0f} ms alone, {beside * 1e3:.0f} ms beside six renders")


def conversations():
    """Each is stored as a response and remembered for replay, and the store fills early on."""
    print("| Conversations | Memory, MiB |")
    with started() as subject:
        subject.backend.script = [Reply(tokens=["Some thought. " * 150])]
        for number in range(1, 10_001):
            request = {"model": "any", "input": f"Topic {number}. " + "word " * 4000}
            subject.post("/v1/responses", json=request).raise_for_status()
            subject.backend.seen.clear()
            if number % 2000 == 0 or number == 1:
                print(f"| {number} | {subject.mebibytes()} |")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (single, bursts, reactions, conversations)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
