"""The local store, alone and shared. tests/live/test_valkey.py has the one on a server."""

import asyncio
import secrets
import socket
from multiprocessing import Pipe

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.errors import ConfigError
from proxy.settings import Settings, load_settings
from proxy.store.base import StoreError, TooLargeToStoreError
from proxy.store.memory import EntryCache, PipedStore, PipeServer
from proxy.store.opening import open_store

BLOCK = b"x" * 10_000


def test_the_entry_unused_for_longest_makes_room():
    cache = EntryCache(35_000, 60)
    cache.put({"a": BLOCK, "b": BLOCK, "c": BLOCK})
    cache.get(["a"])
    cache.put({"d": BLOCK})
    assert cache.get("abcd") == [BLOCK, None, BLOCK, BLOCK]


def test_an_entry_expires_unless_it_is_used():
    now = 0
    cache = EntryCache(35_000, 60, lambda: now)
    cache.put({"read": b"1", "unread": b"2"})
    now = 50
    cache.get(["read"])
    now = 100
    assert cache.delete("unread") is False
    assert cache.get(["read", "unread"]) == [b"1", None]


def test_what_can_never_fit_is_refused_and_pushes_nothing_out():
    cache = EntryCache(15_000, 60)
    cache.put({"kept": BLOCK})
    with pytest.raises(TooLargeToStoreError, match="store_bytes"):
        cache.put({"a": BLOCK, "b": BLOCK})
    assert cache.get(["kept", "a", "b"]) == [BLOCK, None, None]


@given(st.lists(st.tuples(st.sampled_from("abcdefgh"), st.none() | st.integers(0, 9_000))))
def test_the_bound_holds_and_no_value_is_stale(changes):
    cache, latest = EntryCache(20_000, 60), {}
    for key, size in changes:
        latest[key] = None if size is None else b"x" * size
        if size is None:
            cache.delete(key)
        else:
            cache.put({key: latest[key]})
        assert cache.get([key]) == [latest[key]]
    held = dict(zip(latest, cache.get(list(latest)), strict=True))
    assert all(value in (None, latest[key]) for key, value in held.items())
    assert sum(len(value) for value in held.values() if value) <= 20_000
    cache.put({"all the room": b"x" * 19_000})
    assert cache.get(["all the room"]) != [None]


def test_workers_share_entries_and_a_question_given_up_mixes_up_no_answers():
    async def scenario():
        server = PipeServer(EntryCache(35_000, 60))
        first, second = PipedStore(server.connect()), PipedStore(server.connect())
        await first.put({"a": b"1", "b": b"2"})
        for _ in range(20):
            abandoned = asyncio.create_task(second.get(["a"]))
            await asyncio.sleep(0)
            abandoned.cancel()
            assert await second.get(["b", "c"]) == [b"2", None]
        assert [await second.delete("a"), await first.delete("a")] == [True, False]
        with pytest.raises(TooLargeToStoreError, match="store_bytes"):
            await first.put({"a": BLOCK * 4})
        await first.close()
        await second.close()

    asyncio.run(scenario())


def test_a_worker_whose_parent_is_gone_gets_a_store_error():
    ours, theirs = Pipe()
    theirs.close()
    with pytest.raises(StoreError):
        asyncio.run(PipedStore(ours).get(["a"]))


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("Local", "local"),
        ("OFF\n", "off"),
        (False, "off"),
        ("Valkey://:Pass@host:1/2\n", "redis://:Pass@host:1/2"),
        ("valkeys://host", "rediss://host"),
    ],
)
def test_the_store_setting_as_people_write_it(given, meant):
    assert Settings(store=given).store == meant


@pytest.mark.parametrize(
    "url", ["http://:secret@host", "redis://:secret/1@host", "redis://:1#secret@host", "secret"]
)
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(ConfigError, match="store") as refusal:
        load_settings({"store": url}, {})
    assert "secret" not in refusal.value.message


def test_a_silent_server_delays_one_request_and_is_logged_once_without_the_password(
    caplog, monkeypatch
):
    pytest.importorskip("redis")
    monkeypatch.setattr("proxy.store.redis._TIMEOUT_SECONDS", 0.05)

    async def scenario(listener):
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        store = open_store(Settings(store=f"redis://:secret@{address}"))
        for _ in range(3):
            with pytest.raises(StoreError, match="does not answer"):
                await store.get(["a"])
        await store.close()
        assert caplog.messages == [f"the store at {address} does not answer"]

    with socket.create_server(("127.0.0.1", 0)) as listener:
        asyncio.run(scenario(listener))
        listener.setblocking(False)
        listener.accept()[0].close()
        with pytest.raises(BlockingIOError):
            listener.accept()


def respond(client, text, previous=None):
    body = {"model": "any", "input": text, "previous_response_id": previous}
    return client.post("/v1/responses", json=body).json()


def test_with_the_store_off_only_a_stored_history_is_refused(proxy):
    client = proxy(store="off")
    first = respond(client, "Tea?")
    assert (first["status"], first["store"]) == ("completed", False)
    assert "store is off" in respond(client, "More?", first["id"])["error"]["message"]


def test_a_full_store_forgets_old_responses_and_answers_what_it_cannot_keep(proxy):
    client = proxy(server={"context": 1 << 30}, store_bytes=50_000)
    first, *_, last = (respond(client, secrets.token_hex(5000)) for _ in range(12))
    assert respond(client, "More?", last["id"])["status"] == "completed"
    assert respond(client, "More?", first["id"])["error"]["code"] == "previous_response_not_found"
    too_large = respond(client, secrets.token_hex(60_000))
    assert (too_large["status"], too_large["store"]) == ("completed", False)
