"""Adapters and registries joined straight to a fake server, with no socket between."""

import asyncio
from dataclasses import dataclass, replace

import httpx

from proxy.backends.base import Completion, Finish, Token, Usage
from proxy.backends.link import Link
from proxy.backends.server import Server
from proxy.models.registry import Registry
from proxy.settings import Settings
from tests.fake_server import BOS, FakeServer

URL = "http://backend.test"


def client_for(fake):
    return httpx.AsyncClient(transport=httpx.ASGITransport(fake), trust_env=False)


def registry_for(fake, **settings):
    return Registry(Settings(backend=URL, **settings), lambda *_: client_for(fake))


@dataclass
class Output:
    pieces: list

    def of(self, kind):
        return [piece for piece in self.pieces if isinstance(piece, kind)]

    @property
    def text(self):
        return "".join(token.text for token in self.of(Token))

    @property
    def logprobs(self):
        return [score for token in self.of(Token) for score in token.logprobs]

    @property
    def usage(self):
        return self.of(Usage)[-1]

    @property
    def finish(self):
        (finish,) = self.of(Finish)
        return finish


class Wired:
    """The adapter that `recognise` picks for a fake server, and its description of a model."""

    def __init__(self, kind, *script, model=None, **server):
        self.fake = FakeServer(kind, list(script), **{"location": "some/model"} | server)
        self.backend, models = asyncio.run(
            Server(Link(URL, client_for(self.fake)), "auto").current()
        )
        model = model or next(iter(models))
        self.info = asyncio.run(self.backend.describe(model))
        self.abilities = asyncio.run(self.backend.abilities(model))
        self.request = Completion(model, f"{BOS}Hi.", self.info, abilities=self.abilities)

    def complete(self, **fields):
        async def collect():
            return [piece async for piece in self.backend.complete(replace(self.request, **fields))]

        return Output(asyncio.run(collect()))

    def count(self, **fields):
        return asyncio.run(self.backend.count(replace(self.request, **fields)))

    @property
    def seen(self):
        return self.fake.seen[-1]
