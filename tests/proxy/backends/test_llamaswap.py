"""llama-swap, where any request that names a model starts it."""

import asyncio
from dataclasses import replace

import pytest

from proxy.errors import NotReadyError
from tests.fake_server import FakeServer
from tests.fakes.llamaswap import LlamaSwap
from tests.proxy.backends.wiring import registry_for
from tests.samples import TEMPLATE
from tests.serving import in_thread

OTHER_TEMPLATE = TEMPLATE.replace("Tools:", "Other:")


@pytest.fixture
def swap():
    servers = {
        "small": FakeServer(script=["Small."], context=4096),
        "maker/big:q4": FakeServer("vllm", ["Big."], OTHER_TEMPLATE, models=("inner",)),
    }
    return LlamaSwap(servers, aliases={"small": ["gpt-4o-mini"]})


@pytest.fixture
def client(swap, serve, stack):
    return serve(swap, backend=stack.enter_context(in_thread(swap)))


def test_each_model_gets_its_own_servers_template_and_route(swap, client, stream):
    assert client.chat(model="gpt-4o-mini", stream=stream).text == "Small."
    assert client.chat(model="maker/big:q4", stream=stream).text == "Big."
    assert client.chat(model="small", stream=stream).text == "Small."
    small, big = swap.servers.values()
    assert "Tools:" in small.seen[-1].prompt
    assert "Other:" in big.seen[-1].prompt
    assert swap.started == ["small", "maker/big:q4", "small"]


def test_its_filters_hold(swap, client):
    swap.set_params = {"temperature": 0.25}
    client.chat(model="small")
    assert swap.servers["small"].seen[-1].options["temperature"] == 0.25


@pytest.mark.parametrize("settings", [{}, {"model": "small"}])
def test_listing_and_polling_start_nothing(swap, serve, stack, settings):
    client = serve(swap, backend=stack.enter_context(in_thread(swap)), **settings)

    def look():
        for path in ("/ready", "/v1/models", "/v1/models/small", "/api/tags", "/api/ps"):
            assert client.get(path).status_code == 200
        assert client.post("/api/show", json={"model": "small"}).status_code == 200

    look()
    assert swap.started == []
    client.chat(model="small")
    client.chat(model="maker/big:q4")
    look()
    assert swap.started == ["small", "maker/big:q4"]
    assert client.get("/v1/models/small").json()["context_length"] == 4096


def test_a_model_that_came_back_with_another_template_is_noticed(swap):
    registry = registry_for(swap)
    with asyncio.Runner() as runner:
        runner.run(registry.resolve("small")).server.recheck()
        swap.servers["small"].template = OTHER_TEMPLATE
        target = runner.run(registry.resolve("small"))
    assert target.profile.info.templates["default"] == OTHER_TEMPLATE


@pytest.mark.parametrize("now", [("maker/big:q4", "ready"), ("small", "stopping")])
def test_work_that_nobody_asked_for_starts_nothing(swap, now):
    async def scenario():
        registry = registry_for(swap)
        assert await registry.resolve_running("small") is None
        target = await registry.resolve("small")
        assert await target.is_running()
        assert (await registry.resolve_running("small")).profile is target.profile
        swap.running, swap.state = now
        assert not await target.is_running()
        assert await registry.resolve_running("small") is None
        with pytest.raises(NotReadyError):
            await anext(target.backend.complete(replace(target.completion("Hi"), may_load=False)))

    asyncio.run(scenario())
    assert swap.started == ["small"]


def test_an_unlisted_model_is_reached_only_through_the_settings(swap, serve, stack):
    swap.unlisted = ("small",)
    url = stack.enter_context(in_thread(swap))
    client = serve(swap, backend=url, models={"mine": {"model": "small"}})
    assert client.chat(model="mine").text == "Small."


@pytest.mark.parametrize(("strategy", "text"), [("pin", "Small."), ("spillover", "Big.")])
def test_a_selector_takes_a_running_model_unless_it_is_pinned(swap, serve, stack, strategy, text):
    swap.selectors = {"any": {"strategy": strategy, "targets": list(swap.servers)}}
    swap.running = "maker/big:q4"
    client = serve(swap, backend=stack.enter_context(in_thread(swap)))
    assert client.chat(model="any").text == text
