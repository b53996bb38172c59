"""Replay on every shared template, and what `inspect` says of it."""

import json
from dataclasses import replace

import pytest

from parsers.phases import may_reason
from proxy.cache.dry_run import dry_run
from proxy.commands.cli import main
from proxy.settings import ModelSettings
from tests.profiles import profile_of
from tests.proxy.cache.harness import FORGETFUL_TEMPLATE, counts_calls, respelled, writing
from tests.samples import SHARED, SHARED_TEMPLATES, needs_shared

# Apertus reopens its list of results, and Command R+ ends each prompt with its instructions.
CANNOT_CONTINUE = {"Apertus-8B-Instruct", "CohereForAI-c4ai-command-r-plus-tool_use"}
# They list the tools before the latest user message.
MOVE_TOOLS = {"Mistral-Small-3.2-24B-Instruct-2506", "mistralai-Mistral-Nemo-Instruct-2407"}


def steps_that_continue(agent, template):
    """Plays a task and a user turn, as `inspect` does, but through the whole pipeline."""
    model, fmt = agent.model, agent.pipeline.registry.target.profile.format
    opening = agent.runner.run(agent.pipeline.prompt(agent.conversation("Tea?"))).text
    reasons = may_reason(fmt, opening)
    one, two = (0, 1) if counts_calls(template) else (None, None)

    first = agent.ask("Tea?", writing(fmt, "mint", reasons, {"tea": "mint", "cups": 2}, one))
    assert json.loads(first.calls[0].arguments) == {"tea": "mint", "cups": 2}
    agent.give_results("Qzone", writing(fmt, "sage", reasons, {"tea": "sage", "cups": 3}, two))
    continued = [model.continued]
    agent.give_results("Qztwo", writing(fmt, "both", reasons))
    continued.append(model.continued)
    agent.ask("Qzthanks", writing(fmt, "more", reasons))
    continued.append(model.continued)

    for word in ("Tea?", "mint", "Qzone", "sage", "Qztwo", "Here is both.", "Qzthanks"):
        assert word in model.prompt
    return continued


@needs_shared
@pytest.mark.parametrize("path", SHARED_TEMPLATES, ids=lambda path: path.stem)
def test_each_prompt_continues_the_last_prompt_and_output_or_inspect_says_so(agent_on, path):
    template = path.read_text()
    continued = steps_that_continue(agent_on(respelled, template=template), template)
    assert all(continued[:2]) == (path.stem not in CANNOT_CONTINUE)
    assert continued == list(dry_run(profile_of(template), ModelSettings()).extends.values())
    if not continued[2]:
        keeping = agent_on(respelled, template=template, keep_reasoning=True)
        assert all(steps_that_continue(keeping, template)) == (
            path.stem not in CANNOT_CONTINUE | MOVE_TOOLS
        )


OWN_HEADERS = {
    "openai-gpt-oss-120b": "<|channel|>analysis<|message|>Mint.<|end|><|start|>assistant"
    "<|channel|>commentary to=functions.brew <|constrain|>json<|message|>"
    '{"tea":"mint","cups":2}',
    "meta-llama-Llama-3.1-8B-Instruct": '<|python_tag|>{"type": "function", "name": "brew", '
    '"parameters": {"tea": "mint", "cups": 2}}',
    "Qwen3-Coder": '<tool_call>\n{"name": "brew", "arguments": {"tea": "mint", "cups": 2}}\n'
    "</tool_call>",
    "google-gemma-4-31B-it": 'One moment.<|tool_call>call:brew{tea:<|"|>mint<|"|>,cups:2}'
    "<tool_call|>",
}


@needs_shared
@pytest.mark.parametrize(("name", "output"), OWN_HEADERS.items(), ids=OWN_HEADERS)
def test_a_call_in_a_form_that_the_template_never_writes_is_replayed(agent_on, name, output):
    agent = agent_on(respelled, template=(SHARED / "templates" / f"{name}.jinja").read_text())
    agent.ask("Tea?", output)
    agent.give_results(
        "Brewed.", writing(agent.pipeline.registry.target.profile.format, "it", False)
    )
    assert agent.model.continued


@needs_shared
def test_a_printed_end_token_stands_once(agent_on):
    name = "openai-gpt-oss-120b"
    agent = agent_on(template=(SHARED / "templates" / f"{name}.jinja").read_text())
    agent.ask("Tea?", OWN_HEADERS[name] + "<|call|>")
    agent.give_results("Brewed.", "<|channel|>final<|message|>Enjoy.")
    assert agent.model.continued
    assert agent.model.prompt.count("<|call|>") == 1


@needs_shared
def test_a_result_has_the_id_that_the_model_wrote_although_the_client_made_up_its_own(agent_on):
    def renamed(reply):
        return replace(reply, calls=tuple(replace(call, id="mine") for call in reply.calls))

    path = SHARED / "templates" / "Mistral-Small-3.2-24B-Instruct-2506.jinja"
    agent = agent_on(renamed, template=path.read_text())
    agent.ask("Tea?", '[TOOL_CALLS]brew[CALL_ID]a1b2c3d4e[ARGS]{"tea":"mint","cups":2}')
    agent.give_results("Brewed.", "Enjoy.")
    assert agent.model.continued
    assert agent.model.prompt.count("a1b2c3d4e") == 2


@pytest.mark.parametrize(
    ("flags", "after_user", "advice"),
    [
        ((), False, "--warm-cache"),
        (("--keep-reasoning",), True, ""),
        (("--no-replay",), False, "off"),
    ],
)
def test_inspect_says_where_the_cache_holds(tmp_path, capsys, flags, after_user, advice):
    (path := tmp_path / "chat.jinja").write_text(FORGETFUL_TEMPLATE)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["inspect", str(path), "--json", *flags])
    found = json.loads(capsys.readouterr().out)
    assert list(found["extends_previous_prompt"].values()) == [True, True, after_user]
    assert bool(found["cache"]) == bool(advice)
    assert advice in " ".join(found["cache"])


def kimi_calls(*numbers):
    call = '<|tool_call_begin|>functions.brew:%d<|tool_call_argument_begin|>{"tea":"t%d","cups":1}'
    calls = "".join(call % (number, at) + "<|tool_call_end|>" for at, number in enumerate(numbers))
    return f"<|tool_calls_section_begin|>{calls}<|tool_calls_section_end|>"


def command_calls(*numbers):
    call = '{"tool_call_id":"%d","tool_name":"brew","parameters":{"tea":"t%d","cups":1}}'
    calls = ",".join(call % (number, at) for at, number in enumerate(numbers))
    return f"<|START_ACTION|>[{calls}]<|END_ACTION|>"


NUMBERING = {
    "moonshotai-Kimi-K2": kimi_calls,
    "Kimi-K2-Instruct": kimi_calls,
    "Kimi-K2-Thinking": kimi_calls,
    "CohereForAI-c4ai-command-r7b-12-2024-tool_use": command_calls,
}


@needs_shared
@pytest.mark.parametrize("numbers", [(0, 1), (1, 2), (1, 0), (0, 0), (1,)], ids=str)
@pytest.mark.parametrize("name", NUMBERING)
def test_calls_are_replayed_only_under_the_numbers_that_their_results_get(agent_on, name, numbers):
    prompts = []
    for replay in (False, True):
        agent = agent_on(
            template=(SHARED / "templates" / f"{name}.jinja").read_text(), replay=replay
        )
        agent.ask("Tea?", NUMBERING[name](*numbers))
        agent.give_results("Brewed.", NUMBERING[name](7))
        prompts.append(agent.model.prompt)
    assert agent.model.continued if numbers == (0, 1) else prompts[0] == prompts[1]
