"""How long a picture that the server failed on stays a note."""

import pytest

from proxy.prompt import unreadable_media
from tests.fake_server import Reply
from tests.proxy.backends.test_images import LOOK, RED, SEEING, unable_to_read
from tests.samples import called, user

HISTORY = [*LOOK, called(content="Red."), user("Sure?")]
FAULT = Reply("out of memory", status=500)


@pytest.fixture
def clock(monkeypatch):
    seconds = [0]
    monkeypatch.setattr(unreadable_media, "monotonic", lambda: seconds[0])
    return seconds


def shown(client, messages=HISTORY):
    assert client.chat(messages=messages).text == "Hello."
    return client.backend.seen[-1].media


@pytest.fixture
def after_two_faults(proxy, clock):
    client = proxy(FAULT, "Hello.", FAULT, "Hello.", server=SEEING, warm_cache=False)
    assert shown(client) == shown(client) == []
    return client


def test_it_is_shown_again_within_a_minute(after_two_faults, clock):
    clock[0] = 31
    assert shown(after_two_faults) == [RED]


def test_it_is_shown_again_once_the_server_has_read_it(after_two_faults):
    assert shown(after_two_faults, LOOK) == shown(after_two_faults) == [RED]


def test_one_that_always_fails_is_tried_ever_more_seldom_and_each_turn_counts_it(proxy, clock):
    client = proxy(unable_to_read(RED, 500), server=SEEING, warm_cache=False)
    for clock[0] in range(0, 620, 31):
        assert shown(client) == []
    tries = [seen for seen in client.backend.seen if seen.media and "Sure?" in seen.prompt]
    assert len(tries) == 3
    assert 'interventions_total{kind="media_left_out"} 20.0' in client.get("/metrics").text
