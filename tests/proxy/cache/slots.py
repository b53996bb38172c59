"""llama-server's one slot, its checkpoints and its files, by the rules of its source.

A token is four characters. `tests/live/test_waiting.py` makes the like moves on the real server.
"""

import json
import random
import secrets
from contextlib import ExitStack
from dataclasses import dataclass, field

import pytest
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from proxy.cache import restarts, slot_cache, warming
from proxy.prompt.builder import shared_size
from proxy.server.app import create_app
from proxy.settings import Settings
from tests.proxy.cache.harness import FORGETFUL_TEMPLATE
from tests.samples import user
from tests.serving import Client, in_thread

REPLY = "Fine."
_OPENING = ["system", "user"]
_USER = "<|im_start|>user\n"


def prose(seed, tokens):
    words = random.Random(seed).choices(["tea", "cup", "pot", "hot", "sip", "urn"], k=tokens)
    return " ".join(words)


def system(seed="head", date="2031-03-14"):
    return {"role": "system", "content": f"{prose(seed, 1500)}\nToday is {date}.\nBe kind."}


def chat(seed, tokens=20, head="head", date="2031-03-14"):
    return [system(head, date), user(prose(seed, tokens))]


@dataclass
class SlotServer:
    has_checkpoints: bool = True
    files: dict | None = None  # as with `--slot-save-path`
    has_chat_route: bool = False
    batch: int = 512
    room: int = 31  # for checkpoints
    context: int = 100_000
    weights: float = 1.0
    keeps_prompt: bool = True
    refuses_prefixes: bool = False
    is_asleep: bool = False
    reply: str = REPLY
    before_saving: object = None
    requests: list = field(default_factory=list)  # the bodies of completions, but for probes
    read: int = 0  # tokens
    wakings: int = 0

    def __post_init__(self):
        self.restart()

    def restart(self):
        self.marker, self.text, self.checkpoints = f"<__media_{secrets.token_hex(8)}__>", "", []

    @property
    def prefixes(self):
        return [body for body in self.requests if body.get("n_predict") == 0]

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        body = await request.json() if request.method == "POST" else {}
        if self.is_asleep and scope["path"] not in ("/props", "/v1/models"):
            self.is_asleep, self.wakings = False, self.wakings + 1
        routes = {
            "/props": self._props,
            "/v1/models": lambda _: {"data": [{"id": "tiny", "owned_by": "llamacpp"}]},
            "/tokenize": lambda _: {"tokens": _tokens(body["content"])},
            "/slots": lambda _: [{"id_task": 1, "n_prompt_tokens": self._size}] * bool(self.text),
            "/slots/0": lambda _: self._act(request.query_params["action"], body.get("filename")),
            "/completion": self._complete,
        }
        if self.has_chat_route and [m["role"] for m in body.get("messages", ())] == _OPENING:
            routes["/apply-template"] = lambda _: {"prompt": _rendered(body)}
            routes["/v1/chat/completions"] = self._chat
        answer = routes.get(scope["path"], lambda _: _refusal(404))(body)
        response = answer if isinstance(answer, Response) else JSONResponse(answer)
        await response(scope, receive, send)

    @property
    def _size(self):
        return len(_tokens(self.text))

    def _props(self, _):
        return {
            "chat_template": FORGETFUL_TEMPLATE,
            "default_generation_settings": {"n_ctx": self.context},
            "modalities": {"vision": True},
            "media_marker": self.marker,
            "model_path": "tiny.gguf",
            "total_slots": 1,
            "is_sleeping": self.is_asleep,
        }

    def _act(self, action, file):
        if self.files is None:
            return _refusal(501)
        if action == "save":
            if self.before_saving:
                self.before_saving()
            self.files[file] = self.text, list(self.checkpoints)
            return {"n_saved": self._size}
        if action == "restore" and file in self.files:
            self.text, self.checkpoints = self.files[file][0], list(self.files[file][1])
            return {"n_restored": self._size}
        return _refusal(400)

    def _chat(self, body):
        prompt = _rendered(body)
        return self._complete(body | {"prompt": prompt}, prompt.rindex(_USER) // 4)

    def _complete(self, body, at_user=0):
        prompt, is_prefix = _text(body["prompt"], self.marker), body.get("n_predict") == 0
        total = len(_tokens(prompt))
        if body.get("n_predict") != 1:
            self.requests.append(body)
        if is_prefix and self.refuses_prefixes:
            return _refusal(500)
        if total >= self.context:
            return _refusal(400, type="exceed_context_size_error")
        cached = self._resume(prompt, body.get("cache_prompt", self.keeps_prompt))
        pauses = [cached, *self._checkpoint(cached, total, at_user), total]
        self.read += total - cached
        written = "" if is_prefix else self.reply
        self.text = prompt + written
        last = {"stop": True, "id_slot": 0, "tokens_evaluated": total, "tokens_predicted": 2}
        last["timings"] = {"cache_n": cached, "prompt_n": total - cached, "prompt_ms": 1}
        last["timings"]["prompt_per_second"] = 100
        if not body.get("stream"):
            scores = [{"top_logprobs": [{"logprob": -self.weights}]}]
            return last | {"completion_probabilities": scores}
        progress = [{"total": total, "cache": cached, "processed": at} for at in pauses]
        records = [*({"prompt_progress": each} for each in progress), {"content": written}, last]
        return Response("".join(f"data: {json.dumps(record)}\n\n" for record in records))

    def _resume(self, prompt, caches):
        shared = min(shared_size(self.text, prompt), len(prompt) - 1) if caches else 0
        cached = shared // 4
        self.checkpoints = [at for at in self.checkpoints if at <= cached]
        if self.has_checkpoints and shared < len(self.text):
            return max(self.checkpoints, default=0)
        return cached

    def _checkpoint(self, cached, total, at_user):
        if not self.has_checkpoints:
            return []
        made = {max(total - 4 - self.batch, cached), max(total - 4, cached)}
        made = sorted(made | {at_user} if at_user > cached else made)
        for at in made:
            if len(self.checkpoints) >= self.room:
                del self.checkpoints[1:]
            if at and at not in self.checkpoints:
                self.checkpoints.append(at)
        return [at for at in made if at > cached]


def _rendered(body):
    turns = [f"<|im_start|>{m['role']}\n{m['content']}<|im_end|>\n" for m in body["messages"]]
    return "".join(turns) + "<|im_start|>assistant\n"


def _tokens(text):
    return [int.from_bytes(text[at : at + 4].encode()) for at in range(0, len(text), 4)]


def _text(prompt, marker):
    if isinstance(prompt, list):
        return "".join(token.to_bytes(16).lstrip(b"\0").decode() for token in prompt)
    if isinstance(prompt, str):
        return prompt
    text, pictures = prompt["prompt_string"], prompt["multimodal_data"]
    assert text.count(marker) == len(pictures)
    for data in pictures:
        text = text.replace(marker, data[-40:].ljust(len(marker)), 1)
    return text


def _refusal(status, **more):
    return JSONResponse({"error": {"code": status, "message": "No.", **more}}, status)


@dataclass
class Visitor:
    """A user of callwright over a `SlotServer`."""

    server: SlotServer
    client: object

    def send(self, messages, **fields):
        return self.client.post("/v1/chat/completions", json={"messages": messages, **fields})

    def waits(self, messages, **fields):
        """The tokens that the server reads for a request."""
        before = self.server.read
        self.response = self.send(messages, **fields)
        assert self.response.status_code == 200, self.response.text
        return self.server.read - before


def answered(messages, text, reply=REPLY):
    return [*messages, {"role": "assistant", "content": reply}, user(text)]


@pytest.fixture
def visitor_on(monkeypatch):
    """Makes a user of a new callwright. Options are settings, or else make a new `SlotServer`."""
    monkeypatch.setattr(slot_cache, "_RECHECK_SECONDS", 0)
    monkeypatch.setattr(slot_cache, "_HANDOVER_SECONDS", 0)
    monkeypatch.setattr(restarts, "_POLL_SECONDS", 0.02)
    monkeypatch.setattr(warming, "_SETTLE_SECONDS", 0.002)
    monkeypatch.setattr(warming, "_POLL_SECONDS", 0.002)
    urls = {}
    with ExitStack() as running:

        def make(server=None, settings=None, store=None, **options):
            server = server or SlotServer(**options)
            if id(server) not in urls:
                urls[id(server)] = running.enter_context(in_thread(server))
            app = create_app(Settings(backend=urls[id(server)], **settings or {}), store=store)
            url = running.enter_context(in_thread(app, lifespan="on"))
            return Visitor(server, running.enter_context(Client(url)))

        yield make
