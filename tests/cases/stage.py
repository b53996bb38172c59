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
CONTEXT = 262144
_TOKEN = 3  # characters, so that every marker is split
_LONG, _LONG_PIECE = 20_000, 61  # a long output comes in larger pieces, to save time
_LEAST_OVERLAP = 5
_LOOP_SIZE = 300_000
_FINISHES = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length"}


def shared_template(name):
    for folder in (SHARED / "cases" / "templates", SHARED / "templates"):
        if (path := folder / f"{name}.jinja").exists():
            return path.read_text()
    raise FileNotFoundError(name)


@dataclass
class Script:
    """A server of kind `openai` that honours `stop` and `max_tokens`."""

    first: str = ""
    again: str | None = None  # every later completion that `resume` does not give
    resume: str = ""  # the text that a later completion goes on with, from where the prompt ends
    context: int | None = None
    piece: int = _TOKEN  # characters in each streamed record
    prompts: list = field(default_factory=list)
    _cut: tuple = ()  # the text that `max_tokens` last cut: what was sent, and the rest

    def __call__(self, request):
        if request.url.path == "/v1/models":
            sizes = {"max_model_len": self.context} if self.context else {}
            return httpx.Response(200, json={"data": [{"id": "m", **sizes}]})
        if request.url.path != "/v1/completions":
            return httpx.Response(404)
        body = json.loads(request.content)
        text = self.completion(body["prompt"])
        self.prompts.append(body["prompt"])
        for stop in body["stop"]:
            text = text.partition(stop)[0]
        limit = _TOKEN * (body.get("max_tokens") or len(text))
        text, rest = text[:limit], text[limit:]
        self._cut = (text, rest) if rest else ()
        return httpx.Response(200, content=self._records(text, "length" if rest else "stop"))

    def completion(self, prompt):
        if not self.prompts:
            return self.first
        if self._cut and prompt.endswith(self._cut[0]):
            return self._cut[1]
        for size in range(min(len(prompt), len(self.resume)), _LEAST_OVERLAP - 1, -1):
            if (at := self.resume.find(prompt[-size:])) >= 0:
                return self.resume[at + size :]
        return self.resume if self.again is None else self.again

    async def _records(self, text, finish):
        for at in range(0, len(text), self.piece):
            yield _record(text=text[at : at + self.piece])
        yield _record(text="", finish_reason=finish)


def _record(**choice):
    return f"data: {json.dumps({'choices': [choice]})}\n\n".encode()


class Stage:
    """A proxy for one template. `folder` is where its tokenizer's configuration is written."""

    def __init__(self, folder, template, bos="", eos="", context=None, **settings):
        config = {"chat_template": template, "bos_token": bos, "eos_token": eos}
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
        self.script = Script(context=context)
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

    def play_case(self, case, stream=False):
        """Plays a row of one of the files of cases in tests/data."""
        first = case["output"]
        if loop := case.get("loop"):
            first += loop * (_LOOP_SIZE // len(loop))
        later = {"again": case.get("again"), "resume": case.get("resume", "")}
        if len(first) + len(later["again"] or "") > _LONG:
            later["piece"] = _LONG_PIECE
        return self.play(case["request"], first, route=case["route"], stream=stream, **later)

    def play(self, request, first, again=None, *, route=CHAT, stream=False, **script):
        self.script = Script(first, again, context=self.script.context, **script)
        response = self._runner.run(self._client.post(route, json=request | {"stream": stream}))
        if response.status_code != 200:
            return Answer(error=f"{response.status_code}: {response.text}")
        return _READERS[route](response, stream)


def _messages(response, stream):
    blocks = _streamed_blocks(response) if stream else response.json()["content"]
    end = events(response)[-2].get("delta", {}) if stream else response.json()
    return Answer(
        finish=_FINISHES.get(end.get("stop_reason")),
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
    whole = events(response)[-1]["response"] if stream else response.json()
    items = whole["output"]
    thoughts = [part for item in items if item["type"] == "reasoning" for part in item["content"]]
    parts = [part for item in items if item["type"] == "message" for part in item["content"]]
    calls = [item for item in items if item["type"] == "function_call"]
    return Answer(
        text="".join(part["text"] for part in parts),
        calls=[(call["name"], json.loads(call["arguments"])) for call in calls],
        reasoning="".join(part["text"] for part in thoughts),
        finish=_finish(calls, is_cut=whole["status"] == "incomplete"),
    )


def _ollama(response, _):
    records = [json.loads(line) for line in response.content.splitlines()]
    messages = [record["message"] for record in records]
    calls = [call["function"] for message in messages for call in message.get("tool_calls", ())]
    return Answer(
        text="".join(message["content"] for message in messages),
        reasoning="".join(message.get("thinking", "") for message in messages),
        calls=[(call["name"], call["arguments"]) for call in calls],
        finish=_finish(calls, is_cut=records[-1]["done_reason"] == "length"),
    )


def _finish(calls, *, is_cut):
    """In Chat's words, for a dialect that has none for a reply with calls."""
    if is_cut:
        return "length"
    return "tool_calls" if calls else "stop"


_READERS = {
    CHAT: lambda response, _: fold(response),
    "/v1/messages": _messages,
    "/v1/responses": _responses,
    "/api/chat": _ollama,
}
