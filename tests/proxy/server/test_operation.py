"""Faults while the proxy runs, and what it tells of itself."""

import asyncio
import logging
import subprocess
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import psutil
import pytest

from proxy.observe.logs import LineFormatter
from proxy.observe.observers import Observers
from tests.fake_server import FakeServer, Reply
from tests.serving import Client, callwright, in_thread, wait_for


@pytest.mark.parametrize("reply", [Reply(wait=30), Reply("Some words", ending="hang")])
def test_a_client_that_leaves_closes_the_backend_request(proxy, stream, reply):
    client = proxy(reply, "Next.")
    with client.open_request(stream=stream):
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
    with client.open_request(stream=True):
        wait_for(lambda: client.backend.seen and client.backend.seen[0].closed_at)
        assert client.backend.seen[0].sent < len(tokens)
        assert client.chat().text == "Next."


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


def test_a_stream_that_breaks_keeps_the_status_that_its_client_saw(proxy, caplog):
    caplog.set_level(logging.INFO)
    client = proxy(Reply("Some words", ending="error"))
    assert client.send_chat(stream=True).status_code == 200
    assert client.send_chat().status_code == 502
    wait_for(lambda: len(turns(caplog)) == 2)
    assert turns(caplog) == [(200, "backend_error"), (502, "backend_error")]


def test_a_refused_key_is_a_turn_in_the_log_unless_a_browser_or_scraper_sent_it(proxy, caplog):
    caplog.set_level(logging.INFO)
    client = proxy(api_key="right", inspector=True)
    for path in ("/inspector", "/metrics", "/favicon.ico"):
        assert client.get(path).status_code == 401
    assert client.send_chat().status_code == 401
    assert turns(caplog) == [(401, "invalid_api_key")]


def turns(caplog):
    lines = [record.fields for record in caplog.records if record.message == "turn"]
    return [(line["status"], line["outcome"]) for line in lines]


def test_observers_see_a_turn_while_it_runs_and_cannot_break_it(proxy, monkeypatch):
    begun, ended = [], []
    observers = Observers([lambda _: 1 / 0, begun.append], [ended.append])
    monkeypatch.setattr("proxy.server.app.Observers", lambda **_: observers)
    client = proxy(Reply("Some words", ending="hang"))
    with client.open_request(stream=True):
        wait_for(lambda: begun and begun[0].steps and begun[0].first_token)
        assert ended == []
    wait_for(lambda: ended)
    assert (ended[0] is begun[0], ended[0].status) == (True, 499)


def test_a_log_line_stays_one_line():
    record = logging.makeLogRecord(
        {"msg": "tool %s", "args": ("a\nb\x1b[2J",), "levelname": "INFO"}
    )
    assert LineFormatter(as_json=False).format(record).endswith("tool a\\nb\\x1b[2J")
