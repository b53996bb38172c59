"""The memory that 200 large requests leave in the proxy. The aim is under 128 MB. Linux only.

python -m tests.benchmarks.memory [ROW_NUMBER ...]

Each row has a process of its own, with the system's allocator as it comes. Rows on real templates
need `../shared/templates`.
"""

import json
import subprocess
import sys

from tests.benchmarks.limits import MB, Subject
from tests.fake_server import FakeServer
from tests.profiles import SHARED
from tests.samples import TEMPLATE, hermes, tool, user
from tests.serving import callwright, in_thread

REQUESTS = 200


def long_description(number):
    about = f"{number} " + "word " * (MB // 5)
    return {"tools": [tool("note", {"text": {"type": "string", "description": about}})]}


def long_enum(number):
    values = ["a", *(f"{number:05}-{at:010}" for at in range(MB // 20))]
    return {"tools": [tool("note", {"text": {"type": "string", "enum": values}})]}


def many_objects(number):
    member = {
        "type": "object",
        "properties": {"a": {"type": "string", "description": "word " * 80}},
    }
    return {"tools": [tool("note", {f"p{number}_{at}": member for at in range(2000)})]}


def same_schema(_):
    return long_description(0)


def long_text(number):
    return {"messages": [user(f"{number} " + "word " * (2 * MB // 5))]}


ROWS = [
    ("", long_description),
    ("", long_enum),
    ("", many_objects),
    ("", same_schema),
    ("", long_text),
    ("openai-gpt-oss-120b", long_description),
    ("openai-gpt-oss-120b", long_enum),
    ("openai-gpt-oss-120b", long_text),
    ("Qwen3.5-4B", long_text),
]


def growth(template, request):
    """In MB. On the tests' own template each reply is a call, so its schema is compiled too."""
    reply = hermes("note", {"text": "a"}) if template is TEMPLATE else "Fine."
    fake = FakeServer(template=template, script=[reply], context=1 << 30)
    with (
        in_thread(fake) as backend,
        callwright("--backend", backend, stderr=subprocess.DEVNULL) as (url, process),
        Subject(url, fake, process) as subject,
    ):
        subject.send_chat().raise_for_status()
        before = subject.mebibytes()
        for number in range(REQUESTS):
            body = json.dumps(subject.body(**request(number)))
            subject.post("/v1/chat/completions", content=body).raise_for_status()
            fake.seen.clear()
        return round((subject.mebibytes() - before) * (1 << 20) / MB)


def main(numbers):
    print(f"| Template | {REQUESTS} requests | Growth, MB |")
    for name, request in [ROWS[int(number) - 1] for number in numbers] or ROWS:
        path = SHARED / "templates" / f"{name}.jinja"
        if name and not path.exists():
            continue
        grown = growth(path.read_text() if name else TEMPLATE, request)
        print(
            f"| {name or 'the tests'} | {request.__name__.replace('_', ' ')} | {grown} |",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:])
