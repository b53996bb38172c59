"""The same requests on llama-server's own chat route and through callwright."""

import json
import re
import shutil
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.clients import loops
from tests.live import sounds
from tests.live.servers import GRANITE, PATIENCE, SMOLVLM, gguf_file, llama_server, proxied
from tests.pictures import QUESTION, Chat
from tests.samples import called, result, user
from tests.serving import Client, fold, records, scores

TOOLS = [{"type": "function", "function": loops.SPEC}]
ASKED = [user(loops.QUESTION)]
ANSWERED = [*ASKED, called(("k", "get_weather", {"city": "Oslo"})), result("k", loops.RESULT)]
CAPITAL = {"messages": [user("Norway's capital?")], "temperature": 0, "max_tokens": 4}
SCHEMA = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}
FEATURES = {
    "text": {},
    "a system message": {"messages": [{"role": "system", "content": "Be brief."}, user("Hi.")]},
    "content parts": {"messages": [user([{"type": "text", "text": "Norway's capital?"}])]},
    "a stop string": {"stop": [" of"]},
    "a seed": {"temperature": 1.5, "seed": 7, "top_k": 3},
    "logit_bias": {"logit_bias": {"1000": 100}},
    "llama.cpp's own samplers": {"temperature": 9, "samplers": ["top_k"], "top_k": 1},
    "n_predict": {"n_predict": 2},
    "a grammar": {"grammar": 'root ::= "Bergen"'},
    "a call": {"messages": ASKED, "tools": TOOLS, "max_tokens": 40},
    "an answer after a result": {"messages": ANSWERED, "tools": TOOLS},
}


@contextmanager
def both_routes(url):
    with Client(url, timeout=PATIENCE) as own, proxied("--backend", url, "--no-warm-cache") as ours:
        own.headers["connection"] = "close"  # llama-server drops it after a stream, unannounced
        yield own, ours


@pytest.fixture(scope="module")
def routes(granite_server):
    with both_routes(granite_server) as clients:
        # The first long prompt shows callwright that this model needs no checkpoints.
        clients[1].chat(messages=ASKED, tools=TOOLS, max_tokens=1)
        yield clients


def ask(routes, path="/v1/chat/completions", **fields):
    """Both find the prompt in one slot's cache, so the server computes the very same numbers."""
    request = {"model": "any", "id_slot": 0, **CAPITAL, **fields}
    routes[0].post(path, json=request | {"max_tokens": 1})
    responses = [client.post(path, json=request) for client in routes]
    assert [response.status_code for response in responses] == [200, 200], responses[1].text
    return responses


@pytest.mark.parametrize("feature", FEATURES)
def test_the_reply_is_the_same(routes, feature):
    responses = ask(routes, **FEATURES[feature])
    own, ours = map(fold, responses)
    assert ours == own
    assert ours.text or ours.calls
    for key in ("prompt_tokens", "prompt_tokens_details"):
        assert ours.usage[key] == own.usage[key]
    theirs, mine = (response.json()["timings"] for response in responses)
    assert mine.keys() >= theirs.keys()


def test_a_response_format(routes):
    spec = {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}}
    for response in ask(routes, response_format=spec, max_tokens=30):
        assert json.loads(fold(response).text)["city"] == "Oslo"


def test_logprobs_and_timings(routes, stream):
    responses = ask(routes, logprobs=True, top_logprobs=2, stream=stream)
    own, ours = map(scores, responses)
    assert len(ours) == 4
    for theirs, mine in zip(own, ours, strict=True):
        assert (mine["token"], mine["bytes"]) == (theirs["token"], theirs["bytes"])
        assert mine["logprob"] == pytest.approx(theirs["logprob"], abs=1e-3)
        assert [top["token"] for top in mine["top_logprobs"]][:1] == [theirs["token"]]
        assert len(mine["top_logprobs"]) == len(theirs["top_logprobs"]) == 2
    theirs, mine = (records(response)[-1]["timings"] for response in responses)
    assert mine.keys() >= theirs.keys()
    assert mine["predicted_n"] == theirs["predicted_n"]


def test_several_choices(routes):
    own, ours = (
        [(choice["index"], choice["message"]["content"]) for choice in response.json()["choices"]]
        for response in ask(routes, n=2, id_slot=-1)
    )
    assert (ours, len(ours)) == (own, 2)


def test_anthropics_and_the_responses_api(routes):
    own, ours = (response.json()["content"][0]["text"] for response in ask(routes, "/v1/messages"))
    assert ours == own
    request = {
        "model": "any",
        "input": "Norway's capital?",
        "temperature": 0,
        "max_output_tokens": 4,
    }
    for client in routes:
        (message,) = client.post("/v1/responses", json=request).json()["output"]
        assert message["content"][0]["text"] == own


def test_the_list_of_models_keeps_all_that_the_server_says(routes):
    lists = [client.get("/v1/models").json() for client in routes]
    assert lists[0]["models"] == lists[1]["models"]
    (own,), (ours,) = (listed["data"] for listed in lists)
    del own["created"], own["owned_by"]  # the time of the request, and who answered it
    assert {key: ours.get(key) for key in own} == own


def test_a_picture(vision_server):
    with both_routes(vision_server) as routes:
        own, ours = map(fold, ask(routes, messages=[Chat().asking(QUESTION, "red")]))
    assert (ours, ours.usage["prompt_tokens"]) == (own, own.usage["prompt_tokens"])
    assert "red" in ours.text.lower()


def test_a_sound(tmp_path):
    encoder = sounds.write_encoder(tmp_path / "encoder.gguf")
    heard = set()
    with (
        llama_server("-m", gguf_file(SMOLVLM), "--mmproj", encoder) as url,
        both_routes(url) as both,
    ):
        for hertz in (220, 3000):
            message = user([sounds.tone(hertz), {"type": "text", "text": "What is this?"}])
            responses = ask(both, messages=[message], max_tokens=1, logprobs=True, top_logprobs=1)
            own, ours = (scores(response)[0]["logprob"] for response in responses)
            assert ours == pytest.approx(own, abs=1e-3)
            heard.add(ours)
    assert len(heard) == 2


def test_llama_servers_web_page_chats_and_shows_its_speed():
    """Our own build has no page, so this takes the packaged server on PATH."""
    with (
        llama_server("-m", gguf_file(GRANITE), "-fa", "off", program="llama-server") as url,
        proxied("--backend", url) as ours,
        sync_playwright() as driver,
    ):
        flags = ["--disable-background-networking", "--disable-component-update"]
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page()
        page.set_default_timeout(patience := 120_000)
        # What is typed while the page starts is lost, on the server's own address too.
        with page.expect_response(re.compile("chat/completions")) as reply:
            page.goto(f"{ours.url}/?{urlencode({'q': 'The capital of Norway, in one word?'})}")
        assert (reply.value.status, reply.value.url) == (200, f"{ours.url}/v1/chat/completions")
        expect(page.get_by_text("Oslo").first).to_be_visible(timeout=patience)
        expect(page.get_by_text(re.compile(r"\d t(okens)?/s")).first).to_be_visible(
            timeout=patience
        )
        browser.close()
