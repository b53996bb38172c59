"""The whole proxy in this process, in front of a completion server that plays a script."""

import asyncio
import json
from dataclasses import dataclass, field

import httpx

from proxy.server.app import create_app
from proxy.settings import Settings
from tests.samples import SHARED
from tests.serving import Answer, events, fold

CHAT = "/v1/chat/completions"
_PIECE = 3  # characters in each streamed record, so that every marker is split


def shared_template(name):
    for folder in (SHARED / "cases" / "templates", SHARED / "templates"):
        if (path := folder / f"{name}.jinja").exists():
            return path.read_text()
    raise FileNotFoundError(name)


@dataclass
class Script:
    """A server of kind `openai` that honours `stop`."""

    first: str = ""
    again: str = ""  # every later completion
    prompts: list = field(default_factory=list)

    def __call__(self, request):
        if request.url.path == "/v1/models":
            return httpx.Response(200, json={"data": [{"id": "m"}]})
        if request.url.path != "/v1/completions":
            return httpx.Response(404)
        body = json.loads(request.content)
        text = self.again if self.prompts else self.first
        self.prompts.append(body["prompt"])
        for stop in body["stop"]:
            text = text.partition(stop)[0]
        choices = [{"text": text[at : at + _PIECE]} for at in range(0, len(text), _PIECE)]
        choices.append({"text": "", "finish_reason": "stop"})
        lines = (f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices)
        return httpx.Response(200, stream=httpx.ByteStream("".join(lines).encode()))


class Stage:
    """A proxy for one template. `folder` is where its tokenizer's configuration is written."""

    def __init__(self, folder, template, bos="", eos="", **settings):
        config = {"chat_template": template, "bos_token": bos, "eos_token": eos}
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
        self.script = Script()
        self._runner = asyncio.Runner()
        backend = httpx.MockTransport(lambda request: self.script(request))
        self._app = create_app(
            Settings(
                backend="http://backend.test",
                backend_kind="openai",
                template=str(folder),
                **settings,
            ),
            lambda *_: httpx.AsyncClient(transport=backend),
        )
        self._lifespan = self._app.router.lifespan_context(self._app)
        transport = httpx.ASGITransport(self._app)
        self._client = httpx.AsyncClient(transport=transport, base_url="http://localhost")

    def __enter__(self):
        self._runner.run(self._lifespan.__aenter__())
        return self

    def __exit__(self, *_):
        self._runner.run(self._lifespan.__aexit__(None, None, None))
        self._runner.close()

    def play(self, request, first, again="", *, route=CHAT, stream=False):
        self.script = Script(first, again)
        response = self._runner.run(self._client.post(route, json=request | {"stream": stream}))
        if response.status_code != 200:
            return Answer(error=f"{response.status_code}: {response.text}")
        return _READERS[route](response, stream)


def _messages(response, stream):
    blocks = _streamed_blocks(response) if stream else response.json()["content"]
    return Answer(
        text="".join(block.get("text", "") for block in blocks),
        reasoning="".join(block.get("thinking", "") for block in blocks),
        calls=[(block["name"], block["input"]) for block in blocks if "input" in block],
    )


def _streamed_blocks(response):
    blocks = []
    for event in events(response):
        if event["type"] == "content_block_start":
            blocks.append(event["content_block"])
        elif event["type"] == "content_block_delta":
            for key, piece in event["delta"].items():
                blocks[-1][key] = blocks[-1].get(key, "") + piece
    for block in blocks:
        if "partial_json" in block:
            block["input"] = json.loads(block["partial_json"])
    return blocks


def _responses(response, stream):
    items = (events(response)[-1]["response"] if stream else response.json())["output"]
    parts = [part for item in items if item["type"] == "message" for part in item["content"]]
    calls = [item for item in items if item["type"] == "function_call"]
    return Answer(
        text="".join(part["text"] for part in parts),
        calls=[(call["name"], json.loads(call["arguments"])) for call in calls],
    )


_READERS = {
    CHAT: lambda response, _: fold(response),
    "/v1/messages": _messages,
    "/v1/responses": _responses,
}
