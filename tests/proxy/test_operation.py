"""Faults while the proxy runs, and what it tells of itself."""

import asyncio
import json
import logging
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from proxy.api.observe import LineFormatter
from tests.fake_server import FakeServer, Reply
from tests.samples import MINT, TEMPLATE, hermes, user
from tests.serving import Answer, Client, callwright, in_thread, wait_for


def open_request(client, **fields):
    body = json.dumps(client.body(**fields)).encode()
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect(("127.0.0.1", client.base_url.port))
    head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}"
    connection.sendall(head.encode() + b"\r\n\r\n" + body)
    return connection


@pytest.mark.parametrize("reply", [Reply(wait=30), Reply("Some words", ending="hang")])
def test_c7_a_client_that_leaves_closes_the_backend_request(proxy, stream, reply):
    client = proxy(reply, "Next.")
    with open_request(client, stream=stream):
        wait_for(lambda: client.backend.seen)
    wait_for(lambda: client.backend.seen[0].closed_at, 5)
    assert client.chat().text == "Next."


def test_a_hung_backend_is_a_timeout(proxy):
    client = proxy(Reply(wait=30), Reply("Some", ending="hang"), backend_timeout=0.3)
    assert client.send_chat().status_code == 504
    answer = client.chat(stream=True)
    assert (answer.finish, "silent" in answer.error) == (None, True)


def test_a_backend_killed_mid_stream_is_an_error(serve):
    fake = FakeServer(script=[Reply("Some", ending="hang")])
    with ThreadPoolExecutor() as pool:
        with in_thread(fake) as url:
            client = serve(backend=url)
            pending = pool.submit(client.chat, stream=True)
            wait_for(lambda: fake.seen and fake.seen[0].sent)
        answer = pending.result()
    assert (answer.finish, bool(answer.error)) == (None, True)


def test_a_client_that_stops_reading_holds_the_backend_back_and_is_dropped(proxy):
    tokens = [f"{number} " * 2000 for number in range(5000)]
    options = {"backend_timeout": 1, "keep_alive": 0.1, "max_output_chars": 1 << 30}
    client = proxy(Reply(tokens=tokens), "Next.", **options)
    with open_request(client, stream=True):
        wait_for(lambda: client.backend.seen and client.backend.seen[0].closed_at)
        assert client.backend.seen[0].sent < len(tokens)
        assert client.chat().text == "Next."


def test_a_slow_render_does_not_stall_other_turns(proxy):
    spin = "{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}"
    template = "{% if slow %}" + spin + "{% endif %}" + TEMPLATE
    client = proxy(server={"template": template}, render_timeout=3)
    client.chat()
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(client.send_chat, chat_template_kwargs={"slow": True})
        assert [client.chat().text for _ in range(3)] == ["Hello."] * 3
        assert not slow.done()
        assert "render_timeout" in slow.result().text


def test_256_slow_streams_all_finish_and_leak_nothing(stack):
    fake = FakeServer(script=[Reply("a slow reply", pace=0.3)])
    flags = ("--backend", stack.enter_context(in_thread(fake)))
    url, process = stack.enter_context(callwright(*flags, stderr=subprocess.DEVNULL))
    idle = psutil.Process(process.pid).num_fds()

    async def streams():
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

            async def one():
                body = Client.body(stream=True)
                async with session.post(f"{url}/v1/chat/completions", json=body) as response:
                    return await response.text()

            return await asyncio.gather(*(one() for _ in range(256)))

    assert all(text.endswith("data: [DONE]\n\n") for text in asyncio.run(streams()))
    wait_for(lambda: psutil.Process(process.pid).num_fds() <= idle + 2)


def test_sigterm_lets_turns_finish_within_the_grace_period(stack):
    fake = FakeServer(script=[Reply("In good time.", pace=0.2), Reply("Never", ending="hang")])
    flags = ("--backend", stack.enter_context(in_thread(fake)), "--grace-period", 2)
    url, process = stack.enter_context(callwright(*flags, stderr=subprocess.DEVNULL))
    with Client(url) as client, ThreadPoolExecutor() as pool:
        pending = []
        for count in (1, 2):
            pending.append(pool.submit(client.chat, stream=True))
            wait_for(lambda count=count: len(fake.seen) == count)
        process.send_signal(signal.SIGTERM)
        finished, ended = (turn.result() for turn in pending)
    assert finished == Answer("In good time.", finish="stop")
    assert (ended.finish, ended.error) == (None, "callwright is shutting down")
    process.wait(10)


def samples(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {
        (sample.name.removeprefix("callwright_"), sample.labels.get("outcome")): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_add_up_over_workers_and_logs_hold_no_conversation(stack, tmp_path):
    faulty = hermes("brew", {"tea": "secret-blend"})
    fake = FakeServer(
        script=[lambda seen: json.dumps(MINT) if seen.schema else hermes("ring") + faulty]
    )
    flags = ("--backend", stack.enter_context(in_thread(fake)), "--workers", 2)
    flags += ("--log-format", "json", "--backend-api-key", "secret-key")
    log = stack.enter_context((tmp_path / "log").open("w"))
    url, _ = stack.enter_context(callwright(*flags, stderr=log))
    wait_for(lambda: (tmp_path / "log").read_text().count("ready: ") == 2)

    def turn(_):
        with Client(url) as client:
            return client.send_chat(messages=[user("secret-question")]).headers["x-request-id"]

    with ThreadPoolExecutor(8) as pool, Client(url) as client:
        ids = set(pool.map(turn, range(24)))
        wait_for(lambda: samples(client).get(("turn_seconds_count", None)) == 24)
        found = samples(client)
    assert (
        found["turns_total", "tool_calls"] == found["time_to_first_token_seconds_count", None] == 24
    )
    assert [found["tool_calls_total", kind] for kind in ("parsed", "mended", "failed")] == [
        24,
        24,
        0,
    ]
    assert found["cached_tokens_total", None] == 24 * 3
    text = (tmp_path / "log").read_text()
    assert {json.loads(line).get("request_id") for line in text.splitlines()} - {None} == ids
    assert "secret" not in text


def test_a_log_line_stays_one_line():
    record = logging.makeLogRecord(
        {"msg": "tool %s", "args": ("a\nb\x1b[2J",), "levelname": "INFO"}
    )
    assert LineFormatter(as_json=False).format(record).endswith("tool a\\nb\\x1b[2J")


def test_the_inspector_is_off_by_default_bounded_and_escaped(proxy):
    assert proxy().get("/inspector").status_code == 404
    script = "<script>alert(1)</script>"
    client = proxy(f"<think>{script}</think>{script}{hermes('ring')}", inspector=True, api_key="k")
    client.headers["x-api-key"] = "k"
    for _ in range(52):
        client.chat(messages=[user(script)], model=script)
    del client.headers["x-api-key"]
    assert "Basic" in client.get("/inspector").headers["www-authenticate"]
    page = client.get("/inspector", auth=("", "k")).text
    assert "<script" not in page
    assert page.count('<a href="?turn=') == 50
    assert '<span class="token">&lt;|im_start|&gt;</span>' in page
    assert '<span class="call"><span class="token">&lt;tool_call&gt;' in page
