"""The flags of a llama-server, as its `/apply-template` shows them."""

import asyncio
from datetime import date

import pytest

from tests.fake_server import FakeServer
from tests.proxy.backends.wiring import registry_for
from tests.samples import ROOT

SWITCHES = (ROOT / "tests" / "data" / "switches.jinja").read_text()
OFF = {"enable_thinking": False}


def profile_for(flags, template=SWITCHES, settings=None, **server):
    fake = FakeServer(template=template, flags=flags, **server)
    return asyncio.run(registry_for(fake, **settings or {}).resolve("")).profile


@pytest.mark.parametrize(
    "flags",
    [
        {},
        OFF,
        {"clear_thinking": False, "reasoning_effort": "high"},
        {"persona": "Bob. Effort is his thing", "most_words": 25, "tone": "formal", **OFF},
    ],
)
def test_the_variables_are_found(flags):
    profile = profile_for(flags)
    assert profile.server_defaults.variables == flags
    assert profile.warnings == ()


def test_they_are_found_beside_a_template_of_the_users():
    assert profile_for(OFF, settings={"template": "chatml"}).server_defaults.variables == OFF


def test_the_servers_date_is_not_kept_but_a_users_is():
    template = "Today is {{ date_string | default('long ago') }}." + SWITCHES
    today, chosen = {"date_string": f"{date.today():%d %b %Y}"}, {"date_string": "01 Jan 2020"}
    assert profile_for(today, template).server_defaults.variables == {}
    assert profile_for(chosen, template).server_defaults.variables == chosen


def test_a_variable_that_cannot_be_found_gets_a_warning_and_hides_no_other():
    template = "{% for rule in rules or [] %}{{ rule.text }}{% endfor %}" + SWITCHES
    profile = profile_for({"rules": [{"text": "Be brief."}], **OFF}, template)
    assert profile.server_defaults.variables == OFF
    assert "--chat-template-kwargs" in profile.warnings[0]


@pytest.mark.parametrize("prefills", [False, True])
def test_it_shows_whether_a_final_assistant_message_is_continued(prefills):
    assert profile_for({}, prefills=prefills).server_defaults.continues_final_message is prefills


@pytest.mark.parametrize(
    ("settings", "fields", "reasons"),
    [
        ({}, {}, False),
        ({}, {"reasoning_effort": "low"}, True),
        ({}, {"chat_template_kwargs": {"enable_thinking": True}}, True),
        ({"reasoning_effort": "low"}, {}, True),
        ({"chat_template_kwargs": {"enable_thinking": True}}, {}, True),
    ],
)
def test_a_request_or_a_setting_overrules_them(proxy, settings, fields, reasons):
    client = proxy(server={"template": SWITCHES, "flags": OFF | {"persona": "Bob"}}, **settings)
    client.chat(**fields)
    prompt = client.backend.seen[0].prompt
    assert "You are Bob" in prompt
    assert prompt.endswith("<think>\n") is reasons


def test_the_servers_budget_gets_its_tags_unless_the_client_has_one(proxy):
    client = proxy("Hm.</think>Hi.", server={"template": SWITCHES})
    client.chat()
    client.chat(reasoning_budget_tokens=50)
    inheriting, overruling = (seen.body for seen in client.backend.seen)
    assert inheriting["reasoning_budget_start_tag"] == "<think>"
    assert {"</think>", "<tool_call>"} <= set(inheriting["reasoning_budget_end_tags"])
    assert "grammar" not in inheriting
    assert "reasoning_budget_start_tag" not in overruling


def test_the_model_is_told_the_date_if_the_server_tells_it(proxy):
    template = "Today is {{ date_string | default('long ago') }}." + SWITCHES
    today = f"{date.today():%d %b %Y}"
    client = proxy(server={"template": template, "flags": {"date_string": today}})
    assert f"Today is {today}." in client.prompt()
