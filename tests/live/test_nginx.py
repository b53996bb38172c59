"""deploy/nginx.conf in real nginx, over two replicas with a scripted backend each."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.fake_server import FakeServer, Reply
from tests.samples import ROOT, user
from tests.serving import Client, callwright, free_port, in_process, in_thread, wait_for

NAMES = ("first", "second")
FOLDERS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@pytest.fixture
def site(stack, tmp_path):
    text = (ROOT / "deploy" / "nginx.conf").read_text()
    address = f"127.0.0.1:{free_port()}"
    text = text.replace("127.0.0.1:8080", address)
    backends, replicas = {}, {}
    for name, port in zip(NAMES, (8484, 8485), strict=True):
        backends[name] = FakeServer(script=[name])
        backend = stack.enter_context(in_thread(backends[name]))
        url, replicas[name] = stack.enter_context(callwright("--backend", backend))
        text = text.replace(f"127.0.0.1:{port} ", f"{url.removeprefix('http://')} ")
    folders = "".join(f"{folder}_temp_path {folder};" for folder in FOLDERS)
    main = f"daemon off; pid pid; events {{}} http {{ access_log off; {folders}\n{text} }}"
    (tmp_path / "nginx.conf").write_text(main)
    command = ["nginx", "-e", "stderr", "-p", tmp_path, "-c", tmp_path / "nginx.conf"]
    stack.enter_context(in_process(command, f"http://{address}/ready"))
    client = stack.enter_context(Client(f"http://{address}"))
    return SimpleNamespace(client=client, backends=backends, replicas=replicas)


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
