"""Real servers on loopback, in threads or processes, and a client for the proxy."""

import asyncio
import json
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field

import httpx
import uvicorn

from tests.samples import ROOT, TOOLS, user


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def answers(url):
    try:
        return httpx.get(url, verify=False).status_code == 200
    except httpx.TransportError:
        return False


class _PromptServer(uvicorn.Server):
    """uvicorn sleeps for tenths of a second as it runs and stops, which adds up over many tests."""

    def __init__(self, config):
        super().__init__(config)
        self.running = threading.Event()
        self.stop = Future()

    async def main_loop(self):
        self.running.set()
        await asyncio.wrap_future(self.stop)

    async def shutdown(self, sockets=None):
        for server in self.servers:
            server.close()
        if tasks := set(self.server_state.tasks):
            _, unfinished = await asyncio.wait(tasks, timeout=0.02)
            for task in unfinished:
                task.cancel()
            await asyncio.wait(tasks, timeout=2)
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await self.lifespan.shutdown()


@contextmanager
def in_thread(app, port=0, lifespan="off", **options):
    listener = socket.create_server(("127.0.0.1", port), backlog=1024)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    config = uvicorn.Config(app, log_config=None, lifespan=lifespan, ws="none", **options)
    server = _PromptServer(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    assert server.running.wait(20), "the server did not start"
    try:
        yield url
    finally:
        server.stop.set_result(None)
        thread.join(10)


@contextmanager
def in_process(command, ready_url, seconds=60, **options):
    process = subprocess.Popen([str(part) for part in command], cwd=ROOT, **options)
    try:
        wait_for(lambda: process.poll() is not None or answers(ready_url), seconds)
        assert process.poll() is None, f"{command[0]} ended at once"
        yield process
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()


@contextmanager
def callwright(*flags, seconds=60, **options):
    """`callwright serve` in a process of its own. Gives its URL and the process."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [sys.executable, "-m", "proxy", "serve", "--port", port, *flags]
    with in_process(command, f"{url}/ready", seconds, **options) as process:
        yield url, process


def events(response):
    """The JSON of each `data:` line."""
    lines = response.text.split("\n")
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


def records(response):
    """The events of a stream, or the one record of a whole reply."""
    return events(response) or [response.json()]


def scores(response):
    """The logprobs of a chat reply, streamed or not."""
    choices = [choice for record in records(response) for choice in record["choices"]]
    scored = [choice["logprobs"] for choice in choices if choice.get("logprobs")]
    return [entry for logprobs in scored for entry in logprobs["content"]]


@dataclass
class Answer:
    text: str = ""
    calls: list = field(default_factory=list)
    finish: str | None = None
    reasoning: str = ""
    error: str | None = None
    usage: dict | None = field(default=None, compare=False)


def fold(response):
    """A chat reply, streamed or not."""
    answer, calls = Answer(), {}
    streamed = "event-stream" in response.headers["content-type"]
    for record in events(response) if streamed else [response.json()]:
        answer.usage = record.get("usage") or answer.usage
        answer.error = record.get("error", {}).get("message")
        for choice in record.get("choices", ()):
            delta = choice["delta" if streamed else "message"]
            answer.text += delta.get("content") or ""
            answer.reasoning += delta.get("reasoning_content") or ""
            answer.finish = choice["finish_reason"] or answer.finish
            for at, call in enumerate(delta.get("tool_calls", ())):
                parts = calls.setdefault(call.get("index", at), ["", ""])
                parts[0] += call["function"].get("name", "")
                parts[1] += call["function"]["arguments"]
    answer.calls = [(name, json.loads(arguments)) for name, arguments in calls.values()]
    return answer


class Client(httpx.Client):
    """Talks to a proxy. `backend` is the fake server behind it, if there is one."""

    def __init__(self, url, backend=None, timeout=30):
        super().__init__(base_url=url, timeout=timeout, verify=False)
        self.url = url
        self.backend = backend

    @staticmethod
    def body(**fields):
        return {"model": "any", "messages": [user("Hi.")], "tools": TOOLS} | fields

    def send_chat(self, **fields):
        return self.post("/v1/chat/completions", json=self.body(**fields))

    def chat(self, **fields):
        return fold(self.send_chat(**fields))

    def connect(self, sending=b""):
        """A bare connection, for requests that no HTTP client would send or leave as they are."""
        connection = socket.socket()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.settimeout(20)
        connection.connect(("127.0.0.1", self.base_url.port))
        connection.sendall(sending)
        return connection

    def open_request(self, path="/v1/chat/completions", *, withheld=0, **fields):
        """Sends a request, but for its last `withheld` bytes, and reads nothing."""
        body = json.dumps(self.body(**fields)).encode()
        head = f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n"
        return self.connect(head.encode() + body[: len(body) - withheld])

    def prompt(self, **fields):
        response = self.post("/apply-template", json=self.body(**fields))
        assert response.status_code == 200, response.text
        return response.json()["prompt"]
