"""A request's effort reaches the template as the nearest level that it takes."""

import re
from typing import get_args

import pytest

from proxy.conversation import Effort
from tests.proxy.prompt.building import asked, build
from tests.samples import TEMPLATE


def refusing_all_but(*levels, name="reasoning_effort"):
    return (
        f"{{% set level = {name} | default('{levels[0]}') %}}"
        f"{{{{ raise_exception('No.') if level not in {list(levels)} }}}}({{{{ level }}}})"
    )


def falling_back(default, *levels):
    return f"({{{{ reasoning_effort if reasoning_effort in {list(levels)} else '{default}' }}}})"


@pytest.mark.parametrize(
    ("opening", "shown"),  # for none, minimal, low, medium, high, xhigh and max
    [
        (refusing_all_but("low", "medium", "xhigh"), "low low low medium xhigh xhigh xhigh"),
        (refusing_all_but("none", "high"), "none high high high high high high"),
        (
            refusing_all_but("low", "high", "max", name="thinking_effort"),
            "low low low high high max max",
        ),
        ("({{ reasoning_effort | upper }})", "LOW LOW LOW MEDIUM HIGH HIGH HIGH"),
        (falling_back("max", "high"), "high high high high high max max"),
        (falling_back("usual", "max"), "usual usual usual usual usual max max"),
        (falling_back("no_think", "low", "high"), "no_think low low high high high high"),
    ],
)
def test_each_effort_becomes_the_nearest_level(opening, shown):
    prompts = [
        build(opening + TEMPLATE, [asked("Tea?")], reasoning_effort=effort)
        for effort in get_args(Effort)
    ]
    assert [re.match(r"\((\w+)", prompt.text)[1] for prompt in prompts] == shown.split()


def test_a_changed_level_is_reported_and_template_arguments_win():
    template = refusing_all_but("low", "medium", "xhigh") + TEMPLATE
    prompt = build(template, [asked("Tea?")], reasoning_effort="high")
    assert prompt.adaptations == ("the reasoning effort high is passed as xhigh",)
    own = {"reasoning_effort": "low"}
    prompt = build(template, [asked("Tea?")], reasoning_effort="high", template_kwargs=own)
    assert prompt.text.startswith("(low)")


@pytest.mark.parametrize("off", ["chat", "disabled", "off"])
def test_thinking_is_turned_off_in_the_templates_own_word(off):
    template = refusing_all_but("thinking", off, name="thinking_mode") + TEMPLATE
    assert build(template, [asked("Tea?")], reasoning_effort="none").text.startswith(f"({off})")
