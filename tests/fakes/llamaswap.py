"""llama-swap v250, from its source. It runs one of its models' servers at a time."""

import json
from dataclasses import dataclass, field

from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse

BY_BODY = ("/completion", "/v1/completions", "/v1/chat/completions", "/v1/embeddings")


@dataclass
class LlamaSwap:
    servers: dict  # an ASGI application for each model
    aliases: dict = field(default_factory=dict)
    selectors: dict = field(default_factory=dict)  # each with its strategy and its targets
    unlisted: tuple = ()
    set_params: dict = field(default_factory=dict)  # a filter, for requests on its own routes
    running: str | None = None
    state: str = "ready"
    started: list = field(default_factory=list)

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        raw, path = await request.body(), scope["path"]
        if path in BY_BODY:
            body = json.loads(raw) | self.set_params
            model, raw = body.get("model"), json.dumps(body).encode()
        elif path == "/props":
            model = request.query_params.get("model")
        else:
            model = next((m for m in self.servers if path.startswith(f"/upstream/{m}/")), None)
            path = path.removeprefix(f"/upstream/{model}")
        if model not in self.servers:
            await self._own_page(path)(scope, receive, send)
            return
        if (model, "ready") != (self.running, self.state):
            self.running, self.state = model, "ready"
            self.started.append(model)
        unread = [{"type": "http.request", "body": raw}]

        async def receive_again():
            return unread.pop() if unread else await receive()

        inner = scope | {"path": path, "raw_path": path.encode()}
        await self.servers[model](inner, receive_again, send)

    def _own_page(self, path):
        if path == "/v1/models":
            listed = [self._entry(name) for name in self.servers if name not in self.unlisted]
            for name, own in self.selectors.items():
                listed.append(
                    self._entry(name) | {"meta": {"llamaswap": own | {"type": "selector"}}}
                )
            return JSONResponse({"object": "list", "data": listed})
        if path == "/running":
            running = [{"model": self.running, "state": self.state}] if self.running else []
            return JSONResponse({"running": running})
        return PlainTextResponse("404 page not found", 404)

    def _entry(self, name):
        own = {"type": "model"} | ({"aliases": self.aliases[name]} if name in self.aliases else {})
        return {
            "id": name,
            "object": "model",
            "owned_by": "llama-swap",
            "meta": {"llamaswap": own},
            "status": {"value": "loaded" if name == self.running else "unloaded"},
        }
