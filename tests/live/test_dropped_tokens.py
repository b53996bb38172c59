"""A real llama-server that drops control tokens, behind a stand-in for Ollama from 0.30.

Those versions run llama-server themselves, and in raw mode do not ask it to keep any token.
"""

import json
import mmap
import shutil
import struct
from contextlib import contextmanager

import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, PlainTextResponse, StreamingResponse
from starlette.routing import Route

from tests.clients import loops
from tests.live.servers import GRANITE, PATIENCE, gguf_file, llama_server, proxied
from tests.samples import user
from tests.serving import in_thread

MARKER_IDS = (100270, 100271)  # <tool_call> and </tool_call>
CONTROL = 3


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Granite, with its call markers made control tokens as they are in many other models."""
    file = shutil.copyfile(gguf_file(GRANITE), tmp_path_factory.mktemp("dropped") / "model.gguf")
    key = b"tokenizer.ggml.token_type"
    with file.open("r+b") as opened, mmap.mmap(opened.fileno(), 0) as data:
        types = data.find(key) + len(key) + struct.calcsize("<IIQ")  # past the array's header
        for token in MARKER_IDS:
            struct.pack_into("<i", data, types + 4 * token, CONTROL)
    yield file
    file.unlink()


@contextmanager
def newer_ollama(server, model, printed):
    """`printed` collects what the server wrote."""

    async def relay(body):
        options = body["options"]
        request = {"prompt": body["prompt"], "stream": True, "stop": options["stop"]}
        request |= {"n_predict": options["num_predict"], "temperature": options["temperature"]}
        if "format" in body:
            request["json_schema"] = body["format"]
        async with (
            httpx.AsyncClient(timeout=PATIENCE, verify=False) as client,
            client.stream("POST", f"{server}/completion", json=request) as response,
        ):
            async for line in response.aiter_lines():
                if line.startswith("data: "):
                    record = json.loads(line.removeprefix("data: "))
                    printed.append(record["content"])
                    yield json.dumps({"response": record["content"], "done": record["stop"]}) + "\n"

    async def generate(request):
        return StreamingResponse(relay(await request.json()))

    routes = [
        Route("/", PlainTextResponse("Ollama is running")),
        Route("/api/version", JSONResponse({"version": "0.33.0"})),
        Route("/api/tags", JSONResponse({"models": [{"name": "granite"}]})),
        Route("/api/show", JSONResponse({"modelfile": f"FROM {model}"})),
        Route("/api/generate", generate, methods=["POST"]),
    ]
    with in_thread(Starlette(routes=routes)) as url:
        yield url


@pytest.mark.parametrize("cured", [False, True], ids=["dropped", "with special"])
def test_a_call_arrives_and_the_probe_tells_whether_its_markers_do(model, cured, capfd):
    printed = []
    with (
        llama_server("-m", model, *(["--special"] if cured else [])) as server,
        newer_ollama(server, model, printed) as backend,
        proxied("--backend", backend, "--no-warm-cache") as client,
    ):
        tools = [{"type": "function", "function": loops.SPEC}]
        answer = client.chat(messages=[user(loops.QUESTION)], tools=tools)
    assert (answer.text, answer.calls) == ("", [("get_weather", {"city": "Oslo"})])
    assert ("<tool_call>" in printed) == cured
    assert ("drops the control tokens" in capfd.readouterr().err) != cured
