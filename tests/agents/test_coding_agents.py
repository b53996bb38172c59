"""Claude Code, Codex and opencode, each through `callwright launch` over a scripted model."""

import base64
import re
import subprocess
from itertools import pairwise

import pytest

from proxy.commands.cli import build_parser
from tests.agents import habits, mcp_server, session
from tests.agents.sandbox import sealed


@pytest.fixture(
    scope="module",
    params=[habits.Claude(), habits.Codex(), habits.Opencode()],
    ids=lambda agent: agent.name,
)
def agent(request):
    return request.param


@pytest.fixture(scope="module")
def day(agent, tmp_path_factory):
    return sealed(tmp_path_factory.mktemp(agent.name), session.work, agent)


def test_a_file_is_edited_exactly(day):
    first = day.turns[0]
    assert first.status == 0, first.logged
    assert day.edited == habits.AFTER.encode()
    assert session.FIRST_ANSWER in first.printed


def test_a_second_turn_has_the_first_before_it(day):
    second = day.turns[1]
    assert (second.status, second.printed.strip()) == (0, session.SECOND_ANSWER), second.logged
    (step,) = second.steps
    assert step.prompt.index(session.FIRST_ANSWER) < step.prompt.index(session.SECOND_QUESTION)


def test_a_picture_reaches_the_model_and_stays_in_the_history(day):
    for turn in day.turns[:2]:
        (picture,) = turn.steps[-1].media
        assert base64.b64decode(picture) == session.red_picture()


def test_an_mcp_tool_is_shown_when_it_is_found_and_answers(agent, day):
    *earlier, calling, answering = day.turns[0].steps
    assert all((mcp_server.DESCRIPTION in step.prompt) != agent.searches for step in earlier)
    assert calling.prompt.count(mcp_server.DESCRIPTION) == 1
    assert mcp_server.steeping_time(**habits.TEA) in answering.prompt


def test_work_goes_on_from_a_summary_after_an_overflow(agent, day):
    overflowing, last = day.turns[2], day.turns[-1]
    if agent.name == "codex":  # its step is truncated before the server has to refuse it
        prompt = overflowing.steps[-1].prompt
        assert (session.FIRST_ANSWER in prompt, session.SUMMARY in prompt) == (False, False)
    else:
        assert overflowing.overflows > 0
    assert session.LAST_ANSWER in overflowing.printed, overflowing.logged
    assert session.SUMMARY in last.steps[-1].prompt


def test_each_prompt_continues_the_last_prompt_and_output(day):
    steps = day.turns[0].steps + day.turns[1].steps
    for earlier, later in pairwise(steps):
        held = earlier.prompt + earlier.output
        assert later.prompt[: len(held)] == held


def test_the_users_own_settings_and_provider_are_left_alone(day):
    assert (day.changed_settings, day.strayed) == ([], [])


def read_help(name):
    shown = subprocess.run([name, "--help"], capture_output=True, text=True)
    return shown.stdout + shown.stderr


def test_no_flag_of_the_agent_is_taken_for_a_slip(agent, tmp_path):
    flags = re.findall(r"--[a-zA-Z][\w-]+", sealed(tmp_path, read_help, agent.name))
    assert "--model" in flags
    parsed = build_parser().parse_args(["launch", agent.name, "Hi.", *flags])
    assert parsed.arguments == ["Hi.", *flags]
