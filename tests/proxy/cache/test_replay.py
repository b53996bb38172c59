"""Each step's prompt goes on from the last prompt and what the model wrote."""

from dataclasses import replace

import pytest

from proxy.conversation import Message
from tests.proxy.cache.harness import (
    FIRST,
    FORGETFUL_TEMPLATE,
    brew,
    respelled,
    thought,
    unchanged,
    with_own_ids,
    without_reasoning,
)
from tests.samples import OPEN_THINKING_TEMPLATE, TEMPLATE


@pytest.mark.parametrize("sends_back", [unchanged, without_reasoning, respelled, with_own_ids])
def test_a_task_is_one_growing_text_however_the_client_sends_replies_back(agent_on, sends_back):
    agent = agent_on(sends_back)
    agent.ask("Tea?", FIRST)
    agent.give_results("Brewed.", thought("Two more.") + brew("sage") + brew("lime", 10))
    assert agent.model.continued
    agent.give_results("Brewed too.", "Enjoy.")
    assert agent.model.continued
    assert agent.model.prompt.count("Brewed too.") == 2
    assert agent.trace.reread is None
    assert "replayed" in [note.kind for note in agent.trace.notes]


def test_the_prompt_has_the_opening_that_the_template_leaves_out_of_past_turns(agent_on):
    agent = agent_on(without_reasoning, template=OPEN_THINKING_TEMPLATE)
    agent.ask("Tea?", "Mint.</think>" + brew("mint"))
    agent.give_results("Brewed.", "Done.</think>Enjoy.")
    assert agent.model.continued


def test_a_reply_that_is_sent_back_as_two_messages_is_still_one_reply(agent_on):
    agent = agent_on()
    reply = agent.ask("Tea?", FIRST)
    agent.messages[-1:] = [replace(reply, calls=()), Message("assistant", calls=reply.calls)]
    agent.give_results("Brewed.", "Enjoy.")
    assert agent.model.continued


def test_a_reply_with_no_reasoning_keeps_its_spelling_after_a_user_turn(agent_on):
    agent = agent_on(respelled)
    agent.ask("Tea?", brew("mint"))
    agent.give_results("Brewed.", "Enjoy. \n")
    agent.ask("Thanks.", "Any time.")
    assert agent.model.continued


def test_a_prefill_is_replayed_as_a_part_of_its_reply(agent_on):
    agent = agent_on()
    agent.fields["prefill"] = "Well,"
    agent.ask("Tea?", " yes. \n")
    agent.fields.clear()
    agent.messages[-1] = Message("assistant", ("Well, yes.",))
    agent.ask("Thanks.", "Any time.")
    assert agent.model.continued


def test_a_reminder_between_steps_does_not_end_the_task(agent_on):
    agent = agent_on(without_reasoning)
    reply = agent.ask("Tea?", FIRST)
    agent.messages.append(Message("tool", ("Brewed.",), call_id=reply.calls[0].id))
    agent.ask("Reminder: be brief.", "Enjoy.")
    assert agent.model.continued


def finish_a_task(agent):
    agent.ask("Tea?", FIRST)
    agent.give_results("Brewed.", thought("It is ready.") + "Enjoy.")
    agent.ask("Thanks.", "Any time.")
    return agent.model.prompt


def test_a_user_turn_drops_old_reasoning_as_the_template_does(agent_on):
    prompt = finish_a_task(agent_on(respelled))
    assert "<think>" not in prompt
    assert prompt == finish_a_task(agent_on(replay=False))


@pytest.mark.parametrize(
    "options", [{"keep_reasoning": True}, {"chat_template_kwargs": {"keep_thoughts": True}}]
)
def test_old_reasoning_stays_where_the_user_or_the_template_keeps_it(agent_on, options):
    agent = agent_on(without_reasoning, **options)
    finish_a_task(agent)
    assert agent.model.continued


@pytest.mark.parametrize("template", [FORGETFUL_TEMPLATE, TEMPLATE], ids=["drops", "has none"])
def test_keep_reasoning_also_keeps_reasoning_that_only_the_client_has(agent_on, template):
    prompt = finish_a_task(agent_on(store=None, keep_reasoning=True, template=template))
    assert "<think>Mint is at hand.</think>One moment." in prompt
    assert "<think>It is ready.</think>Enjoy.<|im_end|>" in prompt


def test_no_replay_renders_what_the_client_sent(agent_on):
    agent = agent_on(without_reasoning, replay=False)
    agent.ask("Tea?", FIRST)
    agent.give_results("Brewed.", "Enjoy.")
    assert "Mint is at hand" not in agent.model.prompt
    assert '{"tea": "mint", "cups": 2}' in agent.model.prompt
