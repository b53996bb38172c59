"""The key, browsers, limits and the pass-through."""

import json
import socket

import pytest

from tests.fake_server import Reply
from tests.samples import tool, user
from tests.serving import wait_for

GUARDED = ["/v1/models", "/metrics", "/inspector", "/echo", "/v1/messages", "/apply-template"]


def test_the_key_guards_every_route_but_two_and_is_never_forwarded(proxy):
    client = proxy(api_key="outer", backend_api_key="inner")
    for headers in ({}, {"authorization": "Bearer wrong"}, {"x-api-key": b"\xff"}):
        assert {client.get(path, headers=headers).status_code for path in GUARDED} == {401}
    assert {client.get(path).status_code for path in ("/health", "/ready")} == {200}
    assert client.get("/echo", auth=("", "outer")).status_code == 401
    for headers in ({"authorization": "bearer outer"}, {"x-api-key": "outer"}):
        assert client.get("/echo", headers=headers).status_code == 200
        assert client.post("/v1/chat/completions", json=client.body(), headers=headers).is_success
    sent = [seen.headers for seen in client.backend.seen] + [o[2] for o in client.backend.others]
    assert {headers["authorization"] for headers in sent} == {"Bearer inner"}
    assert "outer" not in str(sent)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://page.example"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"host": "rebound.example", "origin": "http://rebound.example"}, 403),
        ({"host": "localhost.example"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"host": "localhost:9", "origin": "http://localhost:9"}, 200),
        ({"host": "[::1]:9"}, 200),
        ({"host": "Sidecar:8484"}, 200),
        ({"origin": "https://app.example"}, 200),
    ],
)
def test_with_no_key_a_foreign_page_cannot_drive_the_proxy(proxy, headers, status):
    client = proxy(allowed_origins="https://App.example/", allowed_hosts="sidecar")
    assert client.get("/echo", headers=headers).status_code == status
    response = client.post("/v1/chat/completions", json=client.body(), headers=headers)
    assert response.status_code == status
    allowed = headers.get("origin") == "https://app.example"
    assert ("access-control-allow-origin" in response.headers) == allowed


def test_beyond_loopback_hosts_are_checked_once_some_are_listed(proxy):
    for listed, status in (((), 200), ("sidecar", 403)):
        client = proxy(host="0.0.0.0", allowed_hosts=listed)
        assert client.get("/echo", headers={"host": "rebound.example"}).status_code == status


def doubling_schema(levels):
    definitions = {
        f"d{level}": {"allOf": [{"$ref": f"#/$defs/d{level + 1}"}] * 2} for level in range(levels)
    }
    entry = tool("bomb", {"x": {"$ref": "#/$defs/d0"}})
    entry["function"]["parameters"]["$defs"] = definitions | {f"d{levels}": {}}
    return entry


def test_each_limit_is_refused_by_name(proxy):
    client = proxy(max_body_bytes=300_000, max_messages=3, max_tools=4)
    cases = {
        "max_body_bytes": {"messages": [user("x" * 300_000)]},
        "max_nesting": {"metadata": json.loads("[" * 70 + "]" * 70)},
        "max_messages": {"messages": [user("x")] * 4},
        "max_tools": {"tools": [tool(f"t{n}") for n in range(5)]},
        "max_schema_nodes": {"tools": [doubling_schema(60)]},
    }
    for setting, fields in cases.items():
        response = client.send_chat(**fields)
        assert response.status_code == (413 if setting == "max_body_bytes" else 400)
        assert setting in response.text
    very_deep = b'{"metadata": %b}' % (b"[" * 50_000 + b"]" * 50_000)
    assert "max_nesting" in client.post("/v1/messages", content=very_deep).text
    chunked = client.post("/v1/responses", content=iter([b" " * 100_000] * 4))
    assert chunked.status_code == 413
    assert client.backend.seen == []


def test_output_past_its_limit_is_cut(proxy):
    answer = proxy("word " * 100, max_output_chars=40).chat()
    assert (answer.finish, len(answer.text) < 50) == ("length", True)


def test_turns_past_the_limit_are_refused(proxy):
    client = proxy(Reply("Busy", ending="hang"), "Free.", max_turns=1)
    with client.stream("POST", "/v1/chat/completions", json=client.body(stream=True)):
        assert client.send_chat().status_code == 429
    wait_for(lambda: client.send_chat().status_code == 200)


def test_other_routes_pass_through_unchanged(proxy):
    client = proxy()
    headers = {"connection": "x-mine", "x-mine": "1", "x-trace": "7"}
    response = client.put("/echo/a%2Fb?q=%20&r", content=iter([b"x" * 70_000] * 2), headers=headers)
    assert response.json() == {"path": "/echo/a%2Fb", "query": "q=%20&r", "size": 140_000}
    assert ("x-kept" in response.headers, "x-hop" in response.headers) == (True, False)
    method, _, sent, _ = client.backend.others[-1]
    assert (method, sent["x-trace"], "x-mine" in sent) == ("PUT", "7", False)
    assert client.get("/missing").status_code == 404
    assert proxy(passthrough=False).get("/echo").status_code == 404


def test_a_relayed_stream_flows_and_ends_when_the_client_leaves(proxy):
    client = proxy(Reply("First", ending="hang"))
    with client.stream("POST", "/completion", json={"prompt": "x"}) as response:
        assert "Firs" in next(response.iter_lines())
    wait_for(lambda: client.backend.seen[0].closed_at, 5)


def test_no_request_can_steer_the_relay_to_another_host(proxy):
    client, bystander = proxy(), proxy()
    other = bystander.url.removeprefix("http://")
    targets = [f"http://{other}/echo", f"//{other}/echo", f"@{other}/echo", "/echo/../props", "*"]
    for target in targets:
        with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
            connection.sendall(f"GET {target} HTTP/1.1\r\nhost: {other}\r\n\r\n".encode())
            assert connection.recv(12)[-3:] in (b"200", b"400", b"404"), target
    assert bystander.backend.others == []
    assert other not in {sent["host"] for _, _, sent, _ in client.backend.others}
