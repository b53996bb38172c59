"""Requests on their way in: slow, half-sent, compressed, or many and large."""

import gzip
import json
from contextlib import suppress

import pytest

from proxy.errors import BusyError
from proxy.server.limits import Capacity
from proxy.settings import Settings
from tests.fake_server import Reply
from tests.samples import user
from tests.serving import wait_for

CHAT = "/v1/chat/completions"
GZIP = {"content-encoding": "gzip"}
HEAD = b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\n"


def until_closed(connection):
    received = b""
    with suppress(ConnectionResetError):
        while chunk := connection.recv(4096):
            received += chunk
    return received


def trickle(connection, piece):
    """Sends `piece` again and again, until there is an answer or the connection is closed."""
    connection.settimeout(0.03)
    for _ in range(300):
        try:
            connection.sendall(piece)
            return connection.recv(4096)
        except TimeoutError:
            continue
        except ConnectionError:
            return b""
    raise AssertionError("the proxy went on waiting")


def test_half_sent_requests_hold_no_turn(proxy, stack):
    client = proxy(max_turns=1)
    for _ in range(4):
        stack.enter_context(client.open_request(withheld=10))
    assert client.chat().text == "Hello."


def test_bytes_that_are_only_announced_hold_no_room(proxy, stack):
    client = proxy(max_bytes_in_flight=10_000)
    stack.enter_context(client.connect(HEAD + b"content-length: 9999\r\n\r\n{"))
    assert client.chat().text == "Hello."


@pytest.mark.parametrize("path", [CHAT, "/v1/messages/count_tokens"])
def test_a_body_that_trickles_is_timed_out_by_name(proxy, path):
    with proxy(request_timeout=0.2).open_request(path, withheld=400) as connection:
        assert trickle(connection, b" ").startswith(b"HTTP/1.1 408")
        trickle(connection, b" ")  # the rest of the error, if it came apart
        assert trickle(connection, b" ") == b""


def test_headers_have_a_time_limit_however_they_come(proxy):
    client = proxy(request_timeout=0.2)
    with client.connect() as silent, client.connect(HEAD) as stalled:
        assert until_closed(silent) == b""
        assert b"request_timeout" in until_closed(stalled)
    with client.connect(HEAD) as trickling:
        assert trickle(trickling, b"x-more: 1\r\n")[9:12] in (b"408", b"")
    with client.connect(b"GET /health HTTP/1.1\r\nhost: localhost\r\n\r\n") as reused:
        wait_for(lambda: reused.recv(4096).endswith(b"}"))
        reused.sendall(HEAD)
        assert until_closed(reused).startswith(b"HTTP/1.1 408")


def test_headers_have_a_size_limit(proxy):
    with proxy().connect(HEAD) as connection:
        assert trickle(connection, b"x-more: " + b"1" * 50_000 + b"\r\n")[9:12] == b"431"


def test_the_time_limit_spares_a_slow_turn_and_a_relayed_upload_that_keeps_coming(proxy):
    client = proxy(Reply("Late.", wait=0.5), request_timeout=0.2)
    assert client.chat().text == "Late."
    head = b"PUT /echo HTTP/1.1\r\nhost: localhost\r\ncontent-length: 50\r\n\r\n"
    with client.connect(head) as steady, client.connect(head + b"x") as stalled:
        assert trickle(steady, b"x").startswith(b"HTTP/1.1 200")
        assert until_closed(stalled) == b""


def test_large_requests_are_bounded_together_and_leave_room_for_small_ones(proxy):
    server = {"context": 1 << 30}
    client = proxy(Reply(wait=30), "Hello.", server=server, max_bytes_in_flight=3_000_000)
    large = {"messages": [user("x" * 1_200_000)]}
    with client.open_request(**large):
        wait_for(lambda: client.backend.seen)
        refusal = client.send_chat(**large)
        assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "1")
        assert "max_bytes_in_flight" in refusal.text
        assert client.chat().text == "Hello."
    wait_for(lambda: client.send_chat(**large).status_code == 200)


def test_many_small_objects_count_for_the_memory_that_they_take(proxy):
    limits = {"max_bytes_in_flight": 1_000_000, "max_body_bytes": 2_000_000}
    client = proxy(Reply(wait=30), "Hello.", **limits)
    with client.open_request():
        wait_for(lambda: client.backend.seen)
        assert client.send_chat(metadata="x" * 300_000).status_code == 200
        assert client.send_chat(metadata=[{}] * 100_000).status_code == 429
    refusal = client.send_chat(metadata=[{}] * 200_000)
    assert (refusal.status_code, "lists and objects" in refusal.text) == (413, True)


def test_a_raised_limit_on_one_body_raises_the_default_for_all():
    capacity = Capacity(Settings(max_body_bytes=100 << 20))
    with capacity.claim() as large, capacity.claim() as small, capacity.claim() as another:
        large.hold(100 << 20)
        small.hold(1000)
        with pytest.raises(BusyError):
            another.hold(100 << 20)


def test_a_request_that_is_alone_is_never_refused_for_room(proxy):
    assert proxy(max_bytes_in_flight=1).chat().text == "Hello."


def test_a_gzip_body_reads_as_the_plain_one(proxy):
    client = proxy()
    plain = json.dumps(client.body(messages=[user("Grüße")]), ensure_ascii=False).encode()
    expected = client.post("/apply-template", content=plain).json()
    assert "Grüße" in expected["prompt"]
    in_two_members = gzip.compress(plain[:20]) + gzip.compress(plain[20:])
    for name, content in (("gzip", gzip.compress(plain)), ("X-GZIP", in_two_members)):
        headers = {"content-encoding": name}
        assert client.post("/apply-template", content=content, headers=headers).json() == expected
        assert client.post(CHAT, content=content, headers=headers).status_code == 200


def test_a_compressed_body_that_cannot_be_taken_says_why(proxy):
    client = proxy(max_body_bytes=100_000)
    whole = gzip.compress(json.dumps(client.body()).encode())
    cases = [
        (gzip.compress(b" " * 3_000_000), GZIP, 413, "max_body_bytes"),
        (whole[:-9], GZIP, 400, "gzip"),
        (whole[:10] + b"\xff" * 40, GZIP, 400, "gzip"),
        (b"{}", GZIP, 400, "gzip"),
        (whole, {"content-encoding": "br"}, 415, "'br'"),
    ]
    for content, headers, status, cause in cases:
        response = client.post(CHAT, content=content, headers=headers)
        assert (response.status_code, cause in response.text) == (status, True), response.text


def test_a_route_is_found_however_its_base_url_was_typed(proxy):
    client = proxy()
    for path in ("/chat/completions", "/v1/v1/chat/completions", "/V1//Chat/completions/"):
        assert "x-request-id" in client.post(path, json=client.body()).headers
    assert client.get(CHAT).json()["error"]["code"] == "method_not_allowed"
