"""What exactly an adapted history looks like, on templates that each need one adaptation."""

import re

from proxy.conversation import Message
from tests.proxy.prompt.building import answered, asked, build, calling, said
from tests.proxy.prompt.test_faults import refusing, roles
from tests.samples import TEMPLATE

ASK = asked("Tea?")


def test_ids_that_a_template_counts_go_on_from_turn_to_turn():
    template = refusing("message.tool_calls and 'functions.' not in message.tool_calls[0].id")
    template = template.replace("response>' ~ m", "response>' ~ message.tool_call_id ~ m")
    steps = [calling("a"), answered("a", "."), calling("b"), answered("b", ".")]
    prompt = build(template, [ASK, *steps]).text
    assert re.findall(r"functions\.brew:(\d)", prompt) == ["0", "1"]


def test_text_goes_only_with_the_first_of_calls_that_are_split():
    template = refusing("message.tool_calls and message.tool_calls | length > 1")
    steps = [calling("a", "b", text="Both."), answered("a", "Hot."), answered("b", "Cold.")]
    prompt = build(template, [ASK, *steps], tools=()).text
    assert roles(prompt) == ["user", "assistant", "tool", "assistant", "tool", "assistant"]
    assert prompt.count("Both.") == 1


def test_a_late_system_message_joins_the_question_before_it():
    template = refusing("message.role == 'system' and not loop.first")
    prompt = build(template, [ASK, Message("system", ("Hurry.",))]).text
    assert "user\nTea?\n\nHurry.<|im_end|>" in prompt


def test_a_user_who_interrupts_an_unanswered_call_is_acknowledged_first():
    in_exchange = "loop.previtem.role == 'tool' or loop.previtem.tool_calls"
    template = refusing(f"message.role == 'user' and not loop.first and ({in_exchange})")
    prompt = build(template, [ASK, calling("a"), asked("Stop.")], tools=()).text
    assert roles(prompt) == ["user", "assistant", "assistant", "user", "assistant"]


def test_a_template_may_print_messages_in_another_order():
    first = "{%- for m in messages if m.role == 'system' %}{{ m.content }}{% endfor -%}"
    template = first + TEMPLATE.replace(
        "in messages -%}", "in messages if message.role != 'system' -%}"
    )
    messages = [asked("Some mint"), said("Yes"), Message("system", ("Hurry",)), asked("Now")]
    assert build(template, messages).text.startswith("Hurry")


def test_empty_content_beside_a_call_is_passed_as_the_client_sent_it():
    template = TEMPLATE.replace("{#- THINKING -#}", "{{- '~' if message.content == '' -}}")
    reply = calling("a")
    empty = Message("assistant", ("",), calls=reply.calls)
    assert "~" in build(template, [ASK, empty, answered("a", "Hot.")]).text
    assert "~" not in build(template, [ASK, reply, answered("a", "Hot.")]).text


def test_half_of_a_surrogate_pair_does_not_reach_the_server():
    assert "user\nTé? ?<|im_end|>" in build(TEMPLATE, [asked("Té? \ud83c")]).text
