"""A running render can be paused and ended."""

import time

import pytest

from proxy.errors import RenderAbandonedError
from proxy.prompt.pacing import supervised
from proxy.prompt.sandbox import SandboxedTemplate
from tests.profiles import profile_of, prompt_of
from tests.samples import TEMPLATE, user

BUSY = "{% for a in range(rounds) %}{% for b in range(1000) %}{% endfor %}{% endfor %}"


def test_an_abandoned_render_ends_and_is_not_tried_again():
    template = "{% set rounds = 99999 if messages | length > 30 else 0 %}" + BUSY + TEMPLATE
    profile_of(template)
    looks = []

    def leave():
        looks.append(None)
        raise RenderAbandonedError

    with pytest.raises(RenderAbandonedError), supervised(leave):
        prompt_of(template, [user("Tea?")] * 31)
    assert len(looks) == 1


def test_a_pause_does_not_count_against_the_time_limit(monkeypatch):
    clock, paused = time.monotonic, []
    monkeypatch.setattr(time, "monotonic", lambda: clock() + sum(paused))
    with supervised(lambda: paused.append(3600)):
        assert SandboxedTemplate(BUSY + "done", timeout=60).render({"rounds": 200}) == "done"
    assert len(paused) > 1
