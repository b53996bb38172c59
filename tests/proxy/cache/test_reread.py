"""How many tokens were read again, and why."""

import logging
from dataclasses import replace

import pytest

from proxy.conversation import Message, Tool
from proxy.observe.logs import log_turn
from proxy.observe.metrics import Metrics
from proxy.observe.trace import Reread, Trace
from tests.proxy.cache.harness import TOOLS, Model, brew, thought
from tests.samples import RING

PAGE = "Steep it for three minutes. " * 70


def two_steps(agent):
    agent.messages.append(Message("system", ("Be brief.",)))
    agent.ask("Tea?", thought("Mint.") + brew("mint"))
    agent.give_results(PAGE, thought("Sage.") + brew("sage"))
    agent.messages.append(Message("tool", (PAGE,), call_id=agent.messages[-1].calls[0].id))


def changed(index, **fields):
    def change(agent):
        agent.messages[index] = replace(agent.messages[index], **fields)

    return change


CHANGES = {
    "system prompt": ("system", changed(0, parts=("Be kind.",))),
    "tools": ("tools", lambda agent: agent.fields.update(tools=(Tool(RING), *TOOLS))),
    "tool choice": ("tools", lambda agent: agent.fields.update(tool_choice="none")),
    "question": ("history", changed(1, parts=("Some tea?",))),
    "reasoning": ("history", changed(2, reasoning="Hm.")),
    "last reply": ("history", changed(4, parts=("Wait.",))),
}


@pytest.mark.parametrize(("cause", "change"), CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("reports_cache", [True, False])
def test_a_change_is_named_with_about_the_tokens_that_it_cost(
    agent_on, cause, change, reports_cache
):
    agent = agent_on(model=Model(reports_cache=reports_cache))
    two_steps(agent)
    change(agent)
    agent.step("Enjoy.")
    read_again = (agent.model.unread[-1] - len(PAGE)) / 4
    assert agent.trace.reread.cause == cause
    assert agent.trace.reread.tokens == pytest.approx(read_again, rel=0.15, abs=25)


@pytest.mark.parametrize(
    "fields", [{}, {"tool_choice": "required", "only_tools": ("brew",)}], ids=["free", "named tool"]
)
def test_dropped_reasoning_is_the_templates_doing(agent_on, fields):
    agent = agent_on()
    two_steps(agent)
    agent.step("Enjoy.")
    assert agent.trace.reread is None
    agent.fields |= fields
    agent.ask("More.", thought("Lime.") + brew("lime"))
    assert agent.trace.reread.cause == "template"
    assert agent.trace.reread.tokens == pytest.approx(agent.model.unread[-1] / 4, rel=0.15)


def test_another_conversation_in_between_is_not_taken_for_a_change(agent_on):
    agent = agent_on()
    two_steps(agent)
    other = agent.another()
    other.ask("A title, please.", "Tea.")
    assert other.trace.reread is None
    agent.step("Enjoy.")
    assert agent.trace.reread is None


def test_the_log_line_and_the_metrics_have_the_count_and_the_cause(caplog, monkeypatch):
    trace = Trace("/v1/messages", reread=Reread(1400, "tools"), unseen=2)
    monkeypatch.setattr(logging.getLogger("callwright"), "handlers", [caplog.handler])
    with caplog.at_level(logging.INFO, "callwright"):
        log_turn(trace)
    expected = {"reread_tokens": 1400, "reread_cause": "tools", "unseen_media": 2}
    assert expected.items() <= caplog.records[-1].fields.items()
    (metrics := Metrics()).record(trace)
    assert b'callwright_reread_tokens_total{cause="tools"} 1400.0' in metrics.exposition()
    assert b'callwright_reread_tokens_total{cause="system"} 0.0' in metrics.exposition()
