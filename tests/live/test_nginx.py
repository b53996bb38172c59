"""deploy/nginx.conf in real nginx, over two replicas with a scripted backend each."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.fake_server import Reply
from tests.live.replicas import NAMES, behind_nginx
from tests.samples import user
from tests.serving import wait_for


@pytest.fixture
def site(tmp_path):
    with behind_nginx(tmp_path) as started:
        yield started


def conversation(number, turns):
    opening = [{"role": "system", "content": "Be brief. " * 3000}, user(f"Topic {number}.")]
    return opening + [{"role": "assistant", "content": "Yes."}, user("And?")] * turns


def test_conversations_are_spread_and_each_stays_on_one_replica(site, stream):
    served_by = [
        {
            site.client.chat(messages=conversation(n, turns), stream=stream).text
            for turns in range(3)
        }
        for n in range(24)
    ]
    assert {len(names) for names in served_by} == {1}
    assert set().union(*served_by) == set(NAMES)


def test_a_session_header_decides(site):
    site.client.headers["x-session-id"] = "one"
    assert len({site.client.chat(messages=conversation(n, 0)).text for n in range(16)}) == 1


def test_streams_flow_and_other_routes_pass_through(site):
    for backend in site.backends.values():
        backend.script = [Reply("Some words", ending="hang")]
    body = site.client.body(stream=True)
    with site.client.stream("POST", "/v1/chat/completions", json=body) as response:
        assert any("Some" in line for line in response.iter_lines())
        (seen,) = (seen for backend in site.backends.values() for seen in backend.seen)
        assert seen.closed_at is None
    wait_for(lambda: seen.closed_at, 5)
    assert site.client.get("/echo?a=1").json()["query"] == "a=1"
    assert site.client.get("/echo", headers={"host": "other.example"}).status_code == 403


def test_no_turn_is_lost_while_a_replica_stops(site):
    for name, backend in site.backends.items():
        backend.script = [Reply(f"{name} one two three", pace=0.3)]

    def ask(number):
        return site.client.chat(messages=conversation(number, 0), stream=True).text

    with ThreadPoolExecutor(48) as pool:
        running = pool.map(ask, range(24))
        wait_for(lambda: sum(len(backend.seen) for backend in site.backends.values()) == 24)
        site.replicas["first"].terminate()
        assert set(running) == {f"{name} one two three" for name in NAMES}
        site.replicas["first"].wait(10)
        assert set(pool.map(ask, range(24))) == {"second one two three"}
