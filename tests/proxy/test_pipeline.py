"""Nothing of a finished request waits for the collector, which counts objects and not bytes."""

import gc

import pytest

from proxy.conversation import Conversation
from proxy.observe.trace import Trace
from tests.fake_server import Reply
from tests.proxy.observe.causes import LONG_RUN
from tests.samples import STRICT_BREW, hermes, user
from tests.serving import wait_for

FAULTY = hermes("brew", {"tea": "mint"})


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def alive():
    return sum(type(each) in (Trace, Conversation) for each in gc.get_objects())


@pytest.mark.parametrize(
    ("written", "fields"),
    [
        ("Hello.", {}),
        (FAULTY, {"tools": [STRICT_BREW]}),
        (Reply("Some words", ending="error"), {}),
        ("Hello.", {"messages": LONG_RUN, "truncation": "auto"}),
        ("Hello.", {"messages": [user("la " * 9000)]}),
    ],
    ids=["answered", "beyond mending", "broken off", "truncated", "too long"],
)
def test_a_finished_request_is_freed_at_once(proxy, no_collector, written, fields):
    client = proxy(written, server={"context": 4096}, warm_cache=False, inspector=True)
    before = alive()
    for stream in (False, True):
        client.send_chat(stream=stream, **fields)
    wait_for(lambda: alive() <= before, 5)
