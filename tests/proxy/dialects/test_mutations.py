"""Whatever one field of a request is changed to, the reply is no internal error."""

import asyncio
import copy
import json
import random

import httpx
import pytest

from proxy.server.app import create_app
from proxy.settings import Settings
from tests.fake_server import FakeServer
from tests.proxy.dialects.rich_requests import REQUESTS
from tests.samples import MINT, hermes

ABSENT = object()
HUGE = "<1e999>"  # stands for that number, which Python would spell Infinity
VALUES = [ABSENT, None, True, 0, -1, 1.5, 10**30, HUGE, "", "x", "\ud83d", [], ["x"], [[]], [{}]]
VALUES += [[None], {}, {"type": []}, {"type": "x"}, {"name": ["x"]}]


def paths(node, path=()):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield (*path, key)
            yield from paths(node[key], (*path, key))


def mutated(body, path, value):
    holder = body = copy.deepcopy(body)
    for key in path[:-1]:
        holder = holder[key]
    if value is ABSENT:
        del holder[path[-1]]
    else:
        holder[path[-1]] = value
    return json.dumps(body).replace(f'"{HUGE}"', "1e999")


async def internal_errors(route, body, values_for_a_field):
    server = FakeServer(script=[hermes("brew", MINT)], modalities=("vision",))
    backend = httpx.ASGITransport(server)
    app = create_app(
        Settings(backend="http://localhost", warm_cache=False),
        lambda *_: httpx.AsyncClient(transport=backend),
    )
    choose, failed = random.Random(route), []
    transport = httpx.ASGITransport(app, raise_app_exceptions=False)
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
        sound = await client.post(route, json=body)
        assert sound.status_code == 200, sound.text
        assert server.seen[0].media
        for path in paths(body):
            for value in choose.sample(VALUES, values_for_a_field):
                response = await client.post(route, content=mutated(body, path, value))
                if response.status_code == 500 or "internal error" in response.text:
                    failed.append((path, value))
    return failed


@pytest.mark.parametrize("route", REQUESTS)
def test_no_changed_field_gives_an_internal_error(route):
    assert asyncio.run(internal_errors(route, REQUESTS[route], values_for_a_field=1)) == []
