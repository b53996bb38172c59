"""`callwright serve` as a process: its workers, its signals and what it leaves behind."""

import json
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.fake_server import FakeServer, Reply
from tests.samples import MINT, hermes, user
from tests.serving import Answer, Client, callwright, in_thread, wait_for


@pytest.fixture
def start(stack, tmp_path):
    """Starts the command, with its log in `tmp_path/log` and `tmp_path/tmp` for its files."""

    def started(fake, workers, *flags):
        (tmp_path / "tmp").mkdir()
        flags += ("--backend", stack.enter_context(in_thread(fake)), "--workers", workers)
        log = stack.enter_context((tmp_path / "log").open("w"))
        variables = os.environ | {"TMPDIR": str(tmp_path / "tmp")}
        url, process = stack.enter_context(callwright(*flags, stderr=log, env=variables))
        wait_for(lambda: (tmp_path / "log").read_text().count("ready: ") == workers, 60)
        return stack.enter_context(Client(url)), process

    return started


def is_refused(client):
    try:
        socket.create_connection(("127.0.0.1", client.base_url.port)).close()
    except ConnectionError:
        return True
    return False


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_refuses_new_clients_and_gives_turns_the_grace_period(start, tmp_path, workers):
    fake = FakeServer(script=[Reply("In good time.", pace=0.2), Reply("Never", ending="hang")])
    client, process = start(fake, workers, "--grace-period", 2, "--inspector")
    with ThreadPoolExecutor() as pool:
        finishing = pool.submit(client.chat, stream=True)
        wait_for(lambda: len(fake.seen) == 1)
        hanging = pool.submit(client.chat, stream=True)
        wait_for(lambda: len(fake.seen) == 2)
        process.send_signal(signal.SIGTERM)
        wait_for(lambda: is_refused(client))
        assert not hanging.done()
    assert finishing.result() == Answer("In good time.", finish="stop")
    assert (hanging.result().finish, hanging.result().error) == (
        None,
        "callwright is shutting down",
    )
    process.wait(10)
    assert list((tmp_path / "tmp").iterdir()) == []
    assert f"{client.url}/inspector" in (tmp_path / "log").read_text()


def samples(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {
        (sample.name.removeprefix("callwright_"), sample.labels.get("outcome")): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_add_up_over_workers_and_logs_hold_no_conversation(start, tmp_path):
    faulty = hermes("brew", {"tea": "secret-blend"})
    fake = FakeServer(script=[hermes("ring") + faulty])
    client, _ = start(fake, 2, "--log-format", "json", "--backend-api-key", "secret", "--no-mend")

    def turn(_):
        with Client(client.url) as own:
            return own.send_chat(messages=[user("secret-question")]).headers["x-request-id"]

    with ThreadPoolExecutor(8) as pool:
        ids = set(pool.map(turn, range(24)))
    wait_for(lambda: samples(client).get(("turn_seconds_count", None)) == 24)
    found = samples(client)
    assert found["turns_total", "tool_calls"] == 24
    assert found["time_to_first_token_seconds_count", None] == 24
    calls = [found["tool_calls_total", kind] for kind in ("parsed", "mended", "failed")]
    assert calls == [24, 0, 24]
    assert found["cached_tokens_total", None] == 24 * 3
    text = (tmp_path / "log").read_text()
    assert {json.loads(line).get("request_id") for line in text.splitlines()} - {None} == ids
    assert "secret" not in text


def test_the_store_outlives_the_workers_and_nothing_outlives_a_killed_parent(start, tmp_path):
    client, process = start(FakeServer(script=[hermes("brew", MINT)]), 2)
    stored = client.post("/v1/responses", json={"model": "any", "input": "Tea?"}).json()
    children = psutil.Process(process.pid).children()
    workers = [child for child in children if "spawn_main" in " ".join(child.cmdline())]
    for worker in workers:
        worker.suspend()
    time.sleep(0.6)  # they die while the parent, which pings twice a second, awaits an answer
    for worker in workers:
        worker.kill()
    wait_for(lambda: (tmp_path / "log").read_text().count("ready: ") == 4, 45)
    with Client(client.url) as later:
        assert later.get(f"/v1/responses/{stored['id']}").json()["output"] == stored["output"]
    children = psutil.Process(process.pid).children()
    process.kill()
    wait_for(lambda: all(has_ended(child) for child in children))
    assert list((tmp_path / "tmp").iterdir()) == []


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
