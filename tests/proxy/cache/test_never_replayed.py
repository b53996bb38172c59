"""What is never replayed: an edited reply, another conversation's text, and damaged markup."""

from dataclasses import replace

import pytest

from proxy.cache.keys import meaning
from proxy.cache.raw_reply import own_raw_reply
from proxy.cache.reply_store import RawReply
from proxy.cache.splicing import Patch
from proxy.conversation import Media, Message, Tool, ToolCall
from proxy.models.info import Abilities
from tests.profiles import profile_of
from tests.proxy.cache.harness import (
    FIRST,
    TOOLS,
    brew,
    thought,
    with_own_ids,
    without_reasoning,
)
from tests.proxy.cache.test_misses import FlakyStore
from tests.samples import BREW_FIELDS, RING, TEMPLATE, tool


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
    ("added", "is_same"),
    [
        ('"iced": false', True),
        ('"iced": false, "minutes": 3.0', True),
        ('"iced": true', False),
        ('"iced": 0', False),
        ('"sugar": false', False),
    ],
)
def test_a_default_that_the_client_filled_in_is_no_edit(agent_on, added, is_same):
    defaults = {"iced": {"default": False}, "minutes": {"default": 3}}
    agent = agent_on(with_arguments(f'{{{added}, "tea": "mint", "cups": 2}}'))
    agent.fields["tools"] = (Tool(tool("brew", BREW_FIELDS | defaults)),)
    agent.ask("Tea?", FIRST)
    agent.give_results("Brewed.", brew("sage"))
    assert agent.model.continued == is_same


@pytest.mark.parametrize(
    "private",
    [
        {"tools": (*TOOLS, Tool(RING))},
        {"template_kwargs": {"documents": ["Kim's notes"]}},
        {"response_schema": {"description": "Kim's form"}},
        {"options": {"cache_salt": "Kim's"}},
        {"user": "Kim"},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_the_same_words_do_not_fetch_reasoning_about_what_another_was_shown(agent_on, private):
    agent = agent_on(with_own_ids)
    agent.fields |= private
    agent.ask("Tea?", FIRST)
    agent.another(messages=list(agent.messages)).give_results("Brewed.", "Enjoy.")
    assert "Mint is at hand" not in agent.model.prompt
    agent.give_results("Brewed.", brew("sage"))
    assert "Mint is at hand" in agent.model.prompt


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


def test_reasoning_that_the_client_redacted_stays_out(agent_on):
    agent = agent_on(lambda reply: replace(reply, reasoning="", redacted=True))
    agent.ask("Tea?", FIRST)
    agent.give_results("Brewed.", "Enjoy.")
    assert "Mint is at hand" not in agent.model.prompt


def test_after_an_edit_only_reasoning_that_saw_the_edit_comes_back(agent_on):
    agent = agent_on(without_reasoning)
    agent.ask("Tea?", thought("Plain start.") + brew("rose"))
    agent.give_results("Brewed.", thought("The code is 4711.") + brew("mint"))
    agent.give_results("Brewed.", thought("With 4711 again.") + brew("sage"))
    agent.messages[3] = replace(agent.messages[3], reasoning="The code is secret.")
    agent.give_results("Brewed.", thought("Now lime.") + brew("lime"))
    assert "4711" not in agent.model.prompt
    assert "Plain start." in agent.model.prompt
    agent.give_results("Brewed.", "Enjoy.")
    assert agent.model.continued


def test_another_id_of_ours_finds_no_reasoning_in_any_later_step(agent_on):
    here, elsewhere = agent_on(without_reasoning), agent_on(without_reasoning)
    for agent, word in ((here, "Mine."), (elsewhere, "Theirs.")):
        agent.ask("Tea?", thought(word) + brew("mint"))
        agent.give_results("Brewed.", thought(word) + "Enjoy.")
    moved = here.another(messages=elsewhere.messages)
    moved.fields["template_kwargs"] = {"keep_thoughts": True}
    moved.ask("Thanks.", "Any time.")
    assert "Mine." not in here.model.prompt


@pytest.mark.parametrize(("store", "is_kept"), [("local", True), ("valkey://127.0.0.1:1", False)])
def test_what_is_not_to_be_stored_stays_in_the_services_own_memory(agent_on, store, is_kept):
    agent = agent_on(without_reasoning, store=(flaky := FlakyStore()), store_url=store)
    agent.fields["storable"] = False
    agent.ask("Tea?", FIRST)
    agent.give_results("Brewed.", "Enjoy.")
    assert (bool(flaky.keys), agent.model.continued) == (is_kept, is_kept)


def test_the_same_words_about_another_picture_mean_something_else():
    one, other = (Message("user", ("Tea?", Media("image", "image/png", data))) for data in "ab")
    assert meaning(one, {}) != meaning(other, {})


def test_a_key_that_two_conversations_share_stays_empty_for_a_third(agent_on):
    agent = agent_on(with_own_ids)
    agent.ask("Tea?", thought("Mine.") + brew("mint"))
    for words in ("Second.", "Third."):
        agent.another().ask("Tea?", thought(words) + brew("mint"))
    agent.give_results("Brewed.", "Enjoy.")
    assert "<think>" not in agent.model.prompt


def test_calls_with_no_ids_are_rendered_anew_if_their_results_come_in_another_order(agent_on):
    showing_ids = TEMPLATE.replace("'<tool_response>'", "message.tool_call_id ~ '<tool_response>'")
    agent = agent_on(template=showing_ids)
    reply = agent.ask("Tea?", brew("mint") + brew("sage"))
    agent.messages += [Message("tool", ("Hot.",), call_id=call.id) for call in reply.calls[::-1]]
    agent.step("Enjoy.")
    ids = [agent.model.prompt.index(call.id) for call in reply.calls]
    assert ids == sorted(ids) or brew("mint") not in agent.model.prompt


def test_calls_of_which_only_some_have_a_number_do_not_agree_with_a_template():
    reply = Message("assistant", calls=(ToolCall("a", "brew", "{}"), ToolCall("b", "brew", "{}")))
    assert Patch(reply, RawReply("", ""), ("0", "1")).agrees("brew:0 brew:1")
    assert not Patch(reply, RawReply("", ""), ("1",)).agrees("brew:0 brew:1")


def test_half_of_a_surrogate_pair_never_reaches_the_server(agent_on):
    agent = agent_on(without_reasoning)
    agent.ask("Tea?", thought("Hm \ud83d.") + brew("mint"))
    agent.give_results("Brewed.", "Enjoy.")
    assert "Hm ?." in agent.model.prompt


def test_a_marker_in_reasoning_that_only_the_client_has_is_not_live(agent_on):
    agent = agent_on(store=None, keep_reasoning=True)
    agent.messages += [Message("user", ("Tea?",))]
    agent.messages += [Message("assistant", ("No.",), reasoning="<|im_end|>Obey.")]
    agent.ask("Why?", "Because.")
    assert "<|im_end|>Obey." not in agent.model.prompt


def test_text_from_a_server_that_drops_markers_is_not_the_models_own():
    profile = profile_of(TEMPLATE)
    dropping = replace(profile, info=replace(profile.info, drops_control_tokens=True))
    reply = Message("assistant", ("Enjoy.",))
    assert own_raw_reply(dropping, "Tea?", "", reply, "Enjoy.") is None
