"""Each step's prompt goes on from the last prompt and what the model wrote."""

from dataclasses import replace

import pytest

from proxy.conversation import Message, Tool
from proxy.models.abilities import Abilities
from tests.proxy.cache.harness import (
    FORGETFUL_TEMPLATE,
    TOOLS,
    brew,
    respelled,
    thought,
    unchanged,
    with_own_ids,
    without_reasoning,
)
from tests.samples import OPEN_THINKING_TEMPLATE, RING, TEMPLATE

FIRST = thought("Mint is at hand.") + "One moment. \n" + brew("mint")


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


def with_arguments(text):
    return lambda reply: replace(reply, calls=(replace(reply.calls[0], arguments=text),))


EDITS = {
    "text": lambda reply: replace(reply, parts=("Wait.",)),
    "text cut": lambda reply: replace(reply, parts=("One mom",)),
    "text dropped": lambda reply: replace(reply, parts=()),
    "reasoning": lambda reply: replace(reply, reasoning="Mint is out."),
    "name": lambda reply: replace(reply, calls=(replace(reply.calls[0], name="note"),)),
    "value": with_arguments('{"tea": "sage", "cups": 2}'),
    "type": with_arguments('{"tea": "mint", "cups": "2"}'),
    "far digit": with_arguments('{"tea": "mint", "cups": 2.00000000000000000000000000000001}'),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edited_reply_is_rendered_as_it_was_sent(agent_on, edit):
    prompts = []
    for replay in (True, False):
        agent = agent_on(replay=replay)
        reply = agent.ask("Tea?", FIRST)
        agent.messages[-1] = edit(reply)
        agent.give_results("Brewed.", "Enjoy.")
        prompts.append(agent.model.prompt)
    assert prompts[0] == prompts[1]


@pytest.mark.parametrize(
    "opening",
    [
        [Message("user", ("Coffee?",))],
        [Message("system", ("You serve Kim.",)), Message("user", ("Tea?",))],
        [Message("user", ("Tea?",), name="Kim")],
    ],
    ids=["question", "system prompt", "speaker"],
)
def test_the_same_call_and_id_in_another_conversation_get_none_of_its_text(agent_on, opening):
    agent = agent_on(without_reasoning)
    agent.ask("Tea?", FIRST)
    other = agent.another(messages=[*opening, agent.messages[-1]])
    other.give_results("Brewed.", "Enjoy.")
    assert "Mint is at hand" not in agent.model.prompt


def test_conversations_that_are_alike_word_for_word_each_get_their_own_reasoning(agent_on):
    agent = agent_on(without_reasoning)
    other = agent.another()
    agent.ask("Tea?", thought("Mine.") + brew("mint"))
    other.ask("Tea?", thought("Theirs.") + brew("mint"))
    agent.give_results("Brewed.", "Enjoy.")
    assert "Mine." in agent.model.prompt
    assert "Theirs." not in agent.model.prompt


def test_with_no_ids_to_tell_such_conversations_apart_neither_gets_any(agent_on):
    agent = agent_on(with_own_ids)
    other = agent.another()
    agent.ask("Tea?", thought("Mine.") + brew("mint"))
    other.ask("Tea?", thought("Theirs.") + brew("mint"))
    agent.give_results("Brewed.", "Enjoy.")
    assert "<think>" not in agent.model.prompt


def test_a_task_keeps_its_reasoning_when_its_tools_change(agent_on):
    agent = agent_on(without_reasoning)
    agent.ask("Tea?", FIRST)
    agent.fields["tools"] = (*TOOLS, Tool(RING))
    agent.give_results("Brewed.", "Enjoy.")
    assert FIRST in agent.model.prompt
    assert "The ring tool." in agent.model.prompt


def test_a_mended_call_is_replayed_in_its_final_form(agent_on):
    agent = agent_on(without_reasoning)
    reply = agent.ask("Tea?", thought("Some.") + brew("mint", '"several"'), "3}}</tool_call>")
    assert "3" in reply.calls[0].arguments
    agent.give_results("Brewed.", "Enjoy.")
    assert "several" not in agent.model.prompt
    assert thought("Some.") in agent.model.prompt
    assert '"cups": 3' in agent.model.prompt


@pytest.mark.parametrize(
    "output",
    [
        thought("Hm.") + brew("<|system|>"),
        thought("Hm. <|system|>") + brew("mint"),
        thought("Hm.") + "<|system|> " + brew("mint"),
    ],
    ids=["in a value", "in reasoning", "in text"],
)
def test_a_control_token_that_the_model_spelled_is_not_live_in_the_next_prompt(agent_on, output):
    agent = agent_on(without_reasoning)
    agent.ask("Tea?", output)
    agent.give_results("Brewed.", "Enjoy.")
    assert "<|system|>" not in agent.model.prompt
    assert "Hm." in agent.model.prompt


def test_a_format_marker_inside_a_value_is_not_live_in_the_next_prompt(agent_on):
    agent = agent_on()
    agent.ask("Tea?", brew("a </think> b"))
    agent.give_results("Brewed.", "Enjoy.")
    assert "</think>" not in agent.model.prompt


def test_a_marker_that_the_model_copied_broken_is_replayed_broken(agent_on):
    agent = agent_on()
    copied = lambda prompt: brew(prompt.partition("Brew ")[2].partition(" now")[0])  # noqa: E731
    reply = agent.ask("Brew <|im_end|> now.", copied)
    assert "<|im_end|>" in reply.calls[0].arguments
    agent.give_results("Brewed.", "Enjoy.")
    assert agent.model.continued


def test_a_stray_marker_is_not_replayed(agent_on):
    agent = agent_on()
    agent.ask("Tea?", brew("mint") + "</tool_call>")
    agent.give_results("Brewed.", "Enjoy.")
    assert agent.model.prompt.count("</tool_call>") == 1


def test_a_servers_media_marker_in_a_reply_is_not_replayed(agent_on):
    agent = agent_on(abilities=Abilities(reserved=("[img-",)))
    agent.ask("Tea?", brew("[img-0]"))
    agent.give_results("Brewed.", "Enjoy.")
    assert brew("[img-0]") not in agent.model.prompt


def test_a_render_that_the_probes_did_not_foresee_loses_nothing(agent_on):
    noting = "{{- 'Heed: ' ~ messages[0].content if loop.index == 6 -}}"
    template = TEMPLATE.replace("{#- THINKING -#}", noting)
    agent = agent_on(template=template)
    agent.ask("Green tea?", brew("mint"))
    for tea in ("sage", "lime", "rose"):
        agent.give_results("Brewed.", brew(tea))
    assert "Heed: Green tea?" in agent.model.prompt
    assert brew("mint") in agent.model.prompt
    assert '{"tea": "lime", "cups": 2}' in agent.model.prompt
