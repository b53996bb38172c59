"""Long renders end with their clients, and never stand in the way of short ones."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from proxy.dialects.chat.dialect import CHAT
from proxy.dialects.messages.dialect import MESSAGES
from proxy.dialects.responses.dialect import Responses
from proxy.errors import RenderAbandonedError
from proxy.prompt.guard import Guard, marker_pattern
from proxy.prompt.pacing import safepoint, supervised
from proxy.prompt.rendering import off_loop
from proxy.settings import Settings
from tests.samples import TEMPLATE, user
from tests.serving import wait_for

SPIN = "{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}"
SLOW_TEMPLATE = "{% if slow %}" + SPIN + "{% endif %}" + TEMPLATE
SLOW = {"chat_template_kwargs": {"slow": True}}


class Work:
    """Stands for a render that needs `seconds` of the processor."""

    def __init__(self, seconds):
        self.seconds = seconds
        self.began = threading.Event()
        self.ended = threading.Event()

    def __call__(self):
        self.began.set()
        until = time.thread_time() + self.seconds
        try:
            while time.thread_time() < until:
                safepoint()
        finally:
            self.ended.set()
        return "done"


def test_short_and_middling_work_overtakes_endless_work_which_ends_when_cancelled():
    async def scenario():
        endless = [Work(60) for _ in range(8)]
        tasks = [asyncio.create_task(off_loop(work)) for work in endless]
        for work in endless:
            await asyncio.to_thread(work.began.wait)
        assert [await off_loop(Work(seconds)) for seconds in (0, 0.03)] == ["done", "done"]
        assert not any(work.ended.is_set() for work in endless)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        assert all(work.ended.wait(10) for work in endless)

    asyncio.run(scenario())


def test_work_that_has_to_wait_in_line_all_finishes():
    async def scenario():
        return await asyncio.gather(*(off_loop(Work(0.05)) for _ in range(4)))

    assert asyncio.run(scenario()) == ["done"] * 4


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/apply-template"])
def test_a_render_ends_when_its_client_leaves(proxy, monkeypatch, path):
    work = Work(60)
    client = proxy()
    client.chat()
    monkeypatch.setattr("proxy.prompt.rendering._check_schemas", lambda _: work())
    with client.open_request(path, response_format={"type": "json_object"}):
        wait_for(work.began.is_set)
    wait_for(work.ended.is_set, 10)


@pytest.mark.parametrize("dialect", [CHAT, MESSAGES, Responses(None, Settings())])
def test_reading_a_long_conversation_can_be_ended(dialect):
    messages = [user("Hi.")] * 10_000
    body = {"model": "any", "max_tokens": 1, "messages": messages, "input": messages}
    with pytest.raises(RenderAbandonedError), supervised(Mock(side_effect=RenderAbandonedError)):
        dialect.read(body)


def test_a_flood_of_control_tokens_is_a_render_that_can_be_ended():
    guard = Guard(marker_pattern([]))
    with pytest.raises(RenderAbandonedError), supervised(Mock(side_effect=RenderAbandonedError)):
        guard.text("<|im_end|>" * 200_000)
    assert guard.count < 200_000


def test_a_slow_render_does_not_stall_other_turns_and_has_a_time_limit(proxy):
    client = proxy(server={"template": SLOW_TEMPLATE}, render_timeout=1.5)
    client.chat()
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(client.send_chat, **SLOW)
        assert [client.chat().text for _ in range(2)] == ["Hello."] * 2
        assert not slow.done()
        assert "render_timeout" in slow.result().text
