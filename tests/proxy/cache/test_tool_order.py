"""The same tools in another order keep the order that the server has read."""

from dataclasses import replace

import pytest

from proxy.conversation import Tool
from tests.proxy.cache.harness import TOOLS, new_store
from tests.samples import BREW, RING, tool

BREW_TOOL, NOTE_TOOL = TOOLS


def order_after(agent, tools, **fields):
    later = agent.another(fields={"tools": tools, **fields})
    later.ask("Sage?", "Later.")
    names = [each.name for each in tools if not each.deferred]
    return sorted(names, key=lambda name: agent.model.prompt.index(f'"name": "{name}"'))


@pytest.fixture
def agent(agent_on):
    agent = agent_on()
    agent.ask("Tea?", "Yes.")
    return agent


def test_a_known_set_keeps_its_order(agent):
    assert order_after(agent, TOOLS[::-1]) == ["brew", "note"]


def test_tools_that_are_yet_to_be_found_are_no_part_of_the_set(agent):
    deferred = replace(Tool(RING), deferred=True)
    assert order_after(agent, (NOTE_TOOL, deferred, BREW_TOOL)) == ["brew", "note"]


@pytest.mark.parametrize(
    "tools",
    [(NOTE_TOOL, Tool(RING), BREW_TOOL), (Tool(tool("note", description="Another.")), Tool(BREW))],
    ids=["one more", "one changed"],
)
def test_another_set_stands_as_it_was_sent(agent, tools):
    assert order_after(agent, tools) == [each.name for each in tools]


def test_the_order_of_one_salt_is_unknown_to_another(agent):
    assert order_after(agent, TOOLS[::-1], options={"cache_salt": "mine"}) == ["note", "brew"]


def test_workers_agree_on_the_order(agent_on):
    store = new_store()
    one, other = (agent_on(store=store, workers=2) for _ in range(2))
    one.ask("Tea?", "Yes.")
    assert order_after(other, TOOLS[::-1]) == ["brew", "note"]
