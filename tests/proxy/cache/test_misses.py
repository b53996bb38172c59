"""A miss costs one fresh read, and later steps keep to one spelling."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.cache.keys import meaning
from proxy.cache.reply_store import (
    PromptChecksums,
    RawReply,
    StoredReply,
    decode_checksums,
    decode_reply,
)
from proxy.conversation import Message, ToolCall
from proxy.store.base import StoreError
from proxy.store.memory import MemoryStore
from tests.proxy.cache.harness import (
    FIRST,
    Model,
    brew,
    new_store,
    respelled,
    thought,
    with_own_ids,
)
from tests.samples import THINKING_TEMPLATE


class FlakyStore(MemoryStore):
    def __init__(self):
        super().__init__(1 << 24, 3600)
        self.down = False
        self.keys = []

    async def get(self, keys):
        if self.down:
            raise StoreError("down")
        return await super().get(keys)

    async def put(self, entries):
        if self.down:
            raise StoreError("down")
        self.keys += entries
        await super().put(entries)


def step(agent, tea):
    agent.give_results("Brewed.", thought(f"Now {tea}.") + brew(tea))
    return agent.model.continued


def test_after_an_outage_the_steps_go_on_from_the_prompt_that_the_server_read(agent_on):
    agent = agent_on(respelled, store=(store := FlakyStore()))
    agent.ask("Tea?", thought("Mint.") + brew("mint"))
    assert step(agent, "sage")
    store.down = True
    assert not step(agent, "lime")
    store.down = False
    assert [step(agent, tea) for tea in ("rose", "pine", "plum")] == [True] * 3


def test_another_worker_learns_of_the_outage_too(agent_on):
    store, model = FlakyStore(), Model()
    agent = agent_on(respelled, model, store=store)
    agent.ask("Tea?", thought("Mint.") + brew("mint"))
    store.down = True
    step(agent, "sage")
    store.down = False
    written = len(store.keys)
    agent.wait(lambda: len(store.keys) > written)
    agent.pipeline = agent_on(model=model, store=store).pipeline
    assert step(agent, "lime")


@pytest.mark.parametrize("lost", ["the first", "all"])
def test_lost_entries_cost_one_fresh_read_on_alternating_workers(agent_on, lost):
    store, model = FlakyStore(), Model()
    agent = agent_on(respelled, model, store=store)
    workers = [agent.pipeline, agent_on(model=model, store=store).pipeline]
    agent.ask("Tea?", thought("Mint.") + brew("mint"))
    first = list(store.keys)
    step(agent, "sage")
    for key in first if lost == "the first" else store.keys:
        agent.runner.run(store.delete(key))
    continued = []
    for number, tea in enumerate(("lime", "rose", "pine", "plum")):
        agent.pipeline = workers[number % 2]
        continued.append(step(agent, tea))
    assert continued == [False, True, True, True]


@pytest.mark.parametrize("store", [None, MemoryStore(10, 60)], ids=["off", "too small"])
def test_with_nothing_remembered_a_task_still_runs(agent_on, store):
    agent = agent_on(store=store)
    agent.ask("Tea?", brew("mint"))
    assert agent.give_results("Brewed.", "Enjoy.").text == "Enjoy."
    assert '{"tea": "mint", "cups": 2}' in agent.model.prompt


def test_another_template_does_not_get_the_raw_text(agent_on):
    store, model = new_store(), Model()
    agent = agent_on(respelled, model, store=store)
    agent.ask("Tea?", brew("mint"))
    agent.pipeline = agent_on(model=model, store=store, template=THINKING_TEMPLATE).pipeline
    agent.give_results("Brewed.", "Enjoy.")
    assert brew("mint") not in model.prompt


def test_entries_of_version_1_open_whole():
    lines = (Path(__file__).parent / "entries-v1.jsonl").read_bytes().splitlines()
    call = ToolCall("call_0123456789abcdef", "brew", '{"tea":"mint"}')
    message = Message("assistant", ("One moment.",), reasoning="Mint.", calls=(call,))
    wording = RawReply("<|im_start|>assistant\n", "<think>Mint.</think>One moment.")
    assert decode_reply(lines[0]) == StoredReply(message, wording, since=2)
    assert decode_reply(lines[1]) is None
    assert decode_checksums(lines[2]) == PromptChecksums("5e", "70", "5a", 9, (11, 22, 33))


@pytest.mark.parametrize("data", [b"", b"[]", b"\xff", b'{"version": 1}', b'{"version": 2}'])
def test_an_entry_that_cannot_be_read_is_a_miss(data):
    assert decode_reply(data) is None
    assert decode_checksums(data) is None


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


def meaning_of(value, **spelling):
    call = ToolCall("", "brew", json.dumps({"value": value}, **spelling))
    return meaning(Message("assistant", calls=(call,)), {})


@given(VALUES, VALUES)
def test_calls_mean_the_same_exactly_when_their_values_are_equal(one, other):
    assert meaning_of(one) == meaning_of(one, sort_keys=True, indent=2, ensure_ascii=False)
    equal = json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)
    assert (meaning_of(one) == meaning_of(other)) == equal


@pytest.mark.parametrize("keeps_ids", [True, False])
def test_replies_that_a_release_stored_are_found_under_their_keys(agent_on, keeps_ids):
    stored = json.loads((Path(__file__).parent / "store-v1.json").read_text())
    agent = agent_on(store=(store := new_store()))
    agent.runner.run(store.put({key: value.encode() for key, value in stored.items()}))
    agent.messages.append(Message("user", ("Tea?",)))
    for value in dict.fromkeys(stored.values()):
        reply = decode_reply(value.encode()).message
        reply = respelled(reply) if keeps_ids else with_own_ids(reply)
        agent.messages += [reply, Message("tool", ("Brewed.",), call_id=reply.calls[0].id)]
    agent.step("Enjoy.")
    assert FIRST in agent.model.prompt
    assert thought("Now sage.") in agent.model.prompt


def test_what_waits_for_the_end_of_an_outage_is_bounded(agent_on, monkeypatch):
    monkeypatch.setattr("proxy.cache.reply_store._MOST_UNSENT_BYTES", 1000)
    agent = agent_on(store=(store := FlakyStore()))
    store.down = True
    for number in range(10):
        agent.another().ask(f"Tea {number}?", "Yes.")
    store.down = False
    agent.wait(lambda: store.keys)
    assert sum(map(len, agent.runner.run(store.get(store.keys)))) <= 1000
