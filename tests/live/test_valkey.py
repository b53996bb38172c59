"""Two replicas behind nginx that share a real Valkey. `valkey-server` has to be on PATH."""

import signal
import subprocess

import pytest
import redis

from tests.live.replicas import NAMES, behind_nginx
from tests.samples import MINT, called, result, user
from tests.serving import Client, free_port, wait_for

RESPONSES = "/v1/responses"
PASSWORD = "tea-and-biscuits"


class Valkey:
    def __init__(self, folder):
        self._folder = folder
        self._port = free_port()
        self.url = f"valkey://:{PASSWORD}@127.0.0.1:{self._port}"
        self.client = redis.Redis("127.0.0.1", self._port, password=PASSWORD, retry=None)

    def start(self):
        flags = ["--bind", "127.0.0.1", "--port", str(self._port), "--requirepass", PASSWORD]
        command = ["valkey-server", *flags, "--save", ""]
        self.process = subprocess.Popen(command, cwd=self._folder, stdout=subprocess.DEVNULL)
        wait_for(self._answers)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False


@pytest.fixture(scope="module")
def valkey(tmp_path_factory):
    server = Valkey(tmp_path_factory.mktemp("valkey"))
    server.start()
    yield server
    server.stop()


@pytest.fixture(scope="module")
def running(valkey, tmp_path_factory):
    flags = ("--store", valkey.url, "--store-seconds", 600)
    with behind_nginx(tmp_path_factory.mktemp("nginx"), *flags) as site:
        yield site


@pytest.fixture
def site(running):
    for name, backend in running.backends.items():
        backend.script, backend.seen = [name], []
    return running


def respond(client, text, previous=None, session=""):
    body = {"model": "any", "input": text, "previous_response_id": previous}
    return client.post(RESPONSES, json=body, headers={"x-session-id": session})


def said(response):
    return response.raise_for_status().json()["output"][0]["content"][0]["text"]


def test_a_chain_goes_on_whichever_replica_gets_its_next_step(site):
    previous, served_by = None, []
    for step in range(24):
        response = respond(site.client, f"Step {step}.", previous, session=f"session {step}")
        previous = response.json()["id"]
        served_by.append(said(response))
    assert set(served_by) == set(NAMES)
    prompt = site.backends[served_by[-1]].seen[-1].prompt
    assert all(f"Step {step}." in prompt for step in range(24))
    assert prompt.count("first") + prompt.count("second") == 23


def test_a_chain_that_names_no_session_settles_on_one_replica(site):
    previous, served_by = respond(site.client, "Tea?").json()["id"], set()
    for step in range(16):
        response = respond(site.client, [user(f"Step {step}.")], previous)
        previous = response.json()["id"]
        served_by.add(said(response))
    assert len(served_by) == 1


def test_a_response_is_fetched_and_deleted_on_the_other_replica(site):
    with Client(site.urls["first"]) as first, Client(site.urls["second"]) as second:
        stored = respond(first, "Tea?").json()
        path = f"{RESPONSES}/{stored['id']}"
        assert second.get(path).json() == stored
        assert second.delete(path).json()["deleted"]
        assert first.get(path).status_code == 404


def test_entries_expire_and_a_read_renews_them(site, valkey):
    valkey.client.flushall()
    stored = respond(site.client, "Tea?").json()
    keys = valkey.client.keys()
    assert {key.partition(b":")[0] for key in keys} == {b"callwright"}
    assert all(0 < valkey.client.ttl(key) <= 600 for key in keys)
    for key in keys:
        valkey.client.expire(key, 60)
    site.client.get(f"{RESPONSES}/{stored['id']}").raise_for_status()
    assert max(valkey.client.ttl(key) for key in keys) > 60


def check_that_only_a_stored_history_fails(client, stored_id):
    for _ in range(3):  # nginx must not take these for the replicas' own failures
        refusal = respond(client, "More?", stored_id)
        assert refusal.status_code == 503
        assert refusal.json()["error"]["code"] == "store_unavailable"
        assert PASSWORD not in refusal.text
    history = [user("Tea?"), called(("c1", "brew", MINT)), result("c1", "Hot.")]
    assert client.chat(messages=history).text in NAMES
    assert respond(client, "Tea?").json()["store"] is False
    assert client.get("/ready").status_code == 200


def test_a_store_that_has_stopped_fails_only_what_needs_it_until_it_is_back(site, valkey):
    stored_id = respond(site.client, "Tea?").json()["id"]
    valkey.stop()
    try:
        check_that_only_a_stored_history_fails(site.client, stored_id)
    finally:
        valkey.start()
    lost = respond(site.client, "More?", stored_id)
    assert lost.json()["error"]["code"] == "previous_response_not_found"
    assert said(respond(site.client, "More?", respond(site.client, "Tea?").json()["id"])) in NAMES


def test_a_store_that_hangs_fails_only_what_needs_it_until_it_is_back(site, valkey):
    stored_id = respond(site.client, "Tea?").json()["id"]
    valkey.process.send_signal(signal.SIGSTOP)
    try:
        check_that_only_a_stored_history_fails(site.client, stored_id)
    finally:
        valkey.process.send_signal(signal.SIGCONT)
    for url in site.urls.values():
        with Client(url) as replica:
            wait_for(lambda: respond(replica, "More?", stored_id).is_success)
