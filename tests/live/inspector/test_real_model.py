"""The page against granite-4.0-350m on a real llama-server."""

import json

import httpx
from playwright.sync_api import expect
from starlette.requests import Request
from starlette.responses import Response

from tests.live.inspector.pages import calls_of, shown_calls, whole_prompts
from tests.samples import result, tool, user
from tests.serving import in_thread

WEATHER = tool("get_weather", {"city": {"type": "string"}}, ["city"])


def recording(url, completions):
    """A relay to `url` that keeps each completion's request and records."""

    async def relay(scope, receive, send):
        request = Request(scope, receive)
        body = await request.body()
        async with httpx.AsyncClient(base_url=url, timeout=120, verify=False) as server:
            reply = await server.request(
                request.method, request.url.path, params=request.url.query, content=body
            )
        lines = [line for line in reply.content.split(b"\n") if line.startswith(b"data: {")]
        if lines:
            completions.append((json.loads(body), [json.loads(line[6:]) for line in lines]))
        response = Response(reply.content, reply.status_code, None, reply.headers["content-type"])
        await response(scope, receive, send)

    return relay


def test_the_page_agrees_with_the_server_and_the_client(granite_server, stack, serve, visit):
    completions = []
    backend = stack.enter_context(in_thread(recording(granite_server, completions)))
    client = serve(backend=backend, inspector=True, warm_cache=False, sampling={"temperature": 0})
    client.timeout = 120
    page = visit(client)
    page.get_by_role("button", name="Follow").click()
    history = [user("What is the weather in Oslo?")]
    for finish in ("tool_calls", "stop"):
        response = client.send_chat(messages=history, tools=[WEATHER], max_tokens=60)
        message, usage = response.json()["choices"][0]["message"], response.json()["usage"]
        request, records = completions[-1]
        turn = page.locator(f"article[data-turn={response.headers['x-request-id']}]")
        expect(turn.locator(".finish")).to_have_text(finish)
        assert whole_prompts(page, 1) == [request["prompt"]]
        written = "".join(record["content"] for record in records)
        assert page.text_content(".output") == written.removesuffix("<|end_of_text|>")
        assert shown_calls(page) == calls_of(message)
        assert "".join(page.locator("#reply .text").all_text_contents()) == (
            message["content"] or ""
        )
        counts = f"{usage['prompt_tokens']} prompt tokens, {usage['completion_tokens']} written"
        assert page.text_content("#tokens h4") == counts
        history += [message, *(result(call[1], "Snow.") for call in calls_of(message))]
    assert f"Cached{records[-1]['timings']['cache_n']}" in page.text_content("#tokens")
    assert "Snow." in page.text_content(".prompt .new")
