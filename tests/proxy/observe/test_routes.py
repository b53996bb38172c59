"""The inspector's routes: who may read them, and that no key leaves by them."""

import json
import re
from urllib.parse import urljoin

import pytest

from proxy.observe.observers import Observers
from tests.fake_server import Reply
from tests.proxy.observe.reading import latest, part, rows
from tests.samples import user

KEY, BACKEND_KEY = 'the-"own"-key', "the-backends-key"


def test_when_it_is_off_nothing_is_kept_or_relayed(proxy, monkeypatch):
    ended = []
    observers = Observers(at_end=[ended.append])
    monkeypatch.setattr("proxy.server.app.Observers", lambda **_: observers)
    client = proxy()
    client.chat()
    for path in ("/inspector", "/inspector/turns"):
        response = client.get(path)
        assert (response.status_code, "--inspector" in response.text) == (404, True)
    assert (observers.at_beginning, ended[0].request, ended[0].reply) == ([], b"", None)


@pytest.mark.parametrize("path", ["/inspector", "/Inspector/", "/inspector?turn=req_1"])
def test_the_page_needs_only_its_own_files_under_a_strict_policy(inspected, path):
    client = inspected()
    page = client.get(path)
    policy = page.headers["content-security-policy"]
    assert policy.startswith("default-src 'none'")
    assert "unsafe" not in policy
    links = re.findall(r'(?:href|src)="([^"]+)"', page.text)
    assert len(links) > 2
    for link in links:
        address = urljoin(client.url + path, link)
        assert address.startswith(f"{client.url}/inspector/page/")
        assert client.get(address).status_code == 200


def test_each_route_needs_the_key_and_a_refused_turn_is_listed(inspected):
    client = inspected(api_key=KEY)
    client.send_chat()
    for path in ("", "/page/main.js", "/models", "/turns", "/turns/req_1/request", "/other"):
        assert "Basic" in client.get(f"/inspector{path}").headers["www-authenticate"]
    client.auth = ("anyone", KEY)
    assert [(row["status"], row["outcome"]) for row in rows(client)] == [(401, "invalid_api_key")]
    assert client.get("/inspector/models").json() == ["tiny"]


def test_what_is_not_kept_is_a_404_and_never_another_turn(inspected):
    client = inspected()
    client.chat()
    own = f"turns/{latest(client)['id']}"
    for path in ("turns/req_1", f"{own}/prompts/0", f"{own}/prompts/2", f"{own}/prompts/x"):
        assert client.get(f"/inspector/{path}").status_code == 404
    for path in ("page/index.html", "page/none.js", "other"):
        assert client.get(f"/inspector/{path}").status_code == 404


@pytest.mark.parametrize(
    ("parts", "shown"),
    [
        (["<note>A\nrule.</note>", "<note>Another.</note>", "List them."], "List them."),
        (["<task>List them.</task>"], "<task>List them.</task>"),
        (["Why is <b>this</b> bold?"], "Why is <b>this</b> bold?"),
    ],
)
def test_a_row_shows_the_users_words_among_an_agents_reminders(inspected, parts, shown):
    client = inspected()
    asked = user([{"type": "text", "text": text} for text in parts])
    messages = [asked, {"role": "system", "content": "Today is Monday."}]
    client.post("/v1/messages", json={"model": "tiny", "max_tokens": 99, "messages": messages})
    (row,) = rows(client)
    assert (row["topic"], row["last"]["text"]) == (shown, shown)


def test_a_cursor_leaves_out_the_rows_that_the_page_has(inspected):
    client = inspected()
    client.chat()
    rows(client)
    cursor = client.get("/inspector/turns").json()["cursor"]
    client.chat(messages=[user("Second.")])
    ids = [row["id"] for row in reversed(rows(client))]
    listing = client.get("/inspector/turns", params={"after": cursor}).json()
    assert (listing["ids"], [row["last"]["text"] for row in listing["rows"]]) == (ids, ["Second."])
    of_another_process = client.get("/inspector/turns", params={"after": "0-1"}).json()
    assert len(of_another_process["rows"]) == 2


def test_no_key_is_shown_wherever_it_stands(inspected, stream):
    keys = f"{KEY} {BACKEND_KEY}"
    script = (f"Yours: {keys}", Reply(f"bad key {BACKEND_KEY}", status=500))
    client = inspected(*script, api_key=KEY, backend_api_key=BACKEND_KEY)
    client.headers["x-api-key"] = KEY
    for _ in script:
        client.chat(messages=[user(f"Mine: {keys}")], stream=stream)
    shown = [client.get("/inspector/turns").text]
    for row in rows(client):
        shown.append(client.get(f"/inspector/turns/{row['id']}").text)
        shown += [part(client, row, name).text for name in ("request", "reply", "prompts/1")]
    assert [text for text in shown if re.search("own|backends", text)] == []
    assert part(client, rows(client)[0], "reply").status_code == 404
    assert "Mine: ****" in json.loads(shown[2])["messages"][0]["content"]


def test_a_hosted_services_credentials_leave_the_request_and_nothing_else_does(inspected):
    client = inspected()
    template = (
        '{ "input":"Hi.", "api_key" :"%s", "top_p": 1.00,\n'
        '"mcp_servers": [7, {"authorization_token": "%s"}], "tools": [\n'
        '{"type": "mcp", "authorization": "%s", "headers": %s},\n'
        '{"type": "function", "name": "get", "parameters": {"properties": {"headers": {}}}}]}'
    )
    client.post("/v1/responses", content=template % ("a", "b", "c", '{"x-key": "d"}'))
    stars = "*" * 8
    assert part(client, latest(client), "request").text == template % (stars, stars, stars, "{}")
