"""Replay over HTTP: ten templates, in each dialect, for each way of sending a reply back."""

import json
import subprocess
from itertools import pairwise, product

import pytest

from tests.fake_server import FakeServer, Reply
from tests.profiles import profile_of
from tests.proxy.cache.harness import (
    FIRST,
    FORGETFUL_TEMPLATE,
    brew,
    counts_calls,
    thought,
    writing,
)
from tests.proxy.cache.wire import DIALECTS, HABITS, Chat, Habit
from tests.samples import BREW, SHARED, needs_shared
from tests.serving import Client, callwright, in_thread

REDACTED = {"type": "redacted_thinking", "data": "c2VjcmV0"}

# First replies as the models write them, which is never quite as their templates do.
FIRST_REPLIES = {
    "Qwen-Qwen3-0.6B": "<think>\nMint.\n</think>\n\nOne moment. \n\n<tool_call>\n"
    '{"name":"brew","arguments":{"tea":"mint","cups":2}}\n</tool_call>',
    "Qwen3.5-4B": "Mint.\n</think>\n\nOne moment. \n\n<tool_call>\n<function=brew>\n"
    "<parameter=tea>\nmint\n</parameter>\n<parameter=cups>2</parameter>\n</function>\n</tool_call>",
    "GLM-4.7-Flash": "Mint.\n</think>One moment. <tool_call>brew\n<arg_key>tea</arg_key>"
    "<arg_value>mint</arg_value>\n<arg_key>cups</arg_key><arg_value>2</arg_value></tool_call>",
    "openai-gpt-oss-120b": "<|channel|>analysis<|message|>Mint.<|end|><|start|>assistant"
    "<|channel|>commentary to=functions.brew <|constrain|>json<|message|>"
    '{"tea":"mint","cups":2}',
    "meta-llama-Llama-3.1-8B-Instruct": '<|python_tag|>{"type": "function", "name": "brew", '
    '"parameters": {"tea": "mint", "cups": 2}}',
    "google-gemma-4-31B-it": 'One moment. <|tool_call>call:brew{tea:<|"|>mint<|"|>,cups:2}'
    "<tool_call|>",
    "Mistral-Small-3.2-24B-Instruct-2506": "One moment. [TOOL_CALLS]brew[CALL_ID]a1b2c3d4e"
    '[ARGS]{"tea":"mint","cups":2}',
    "deepseek-ai-DeepSeek-V3.1": "One moment. <｜tool▁calls▁begin｜><｜tool▁call▁begin｜>brew"
    '<｜tool▁sep｜>{"tea":"mint","cups":2}<｜tool▁call▁end｜><｜tool▁calls▁end｜>',
    "Kimi-K2-Thinking": "<think>Mint.</think>One moment. <|tool_calls_section_begin|>"
    "<|tool_call_begin|>functions.brew:0<|tool_call_argument_begin|>"
    '{"tea":"mint","cups":2}<|tool_call_end|><|tool_calls_section_end|>',
    "ibm-granite-granite-4.0": 'One moment. \n<tool_call>\n{"name":"brew","arguments":'
    '{"tea":"mint","cups":2}}\n</tool_call>',
}


def tasks_that_broke_off(proxy, template, first, **options):
    """Plays a task of three steps for each dialect and habit."""
    fmt = profile_of(template).format
    client = proxy(server={"template": template}, **options)
    number = 1 if counts_calls(template) else None
    broke_off = []
    for dialect, (name, habit) in product(DIALECTS, HABITS.items()):
        turns = []

        def saying(write, turns=turns):
            def reply(seen):
                turns.append((seen.prompt, write(seen.prompt)))
                return Reply(tokens=[turns[-1][1]])

            return reply

        def opening(prompt):  # a request for reasoning may have opened it
            closer = "Mint.</think>" if prompt.endswith("<think>") else ""
            return first if "</think>" in first else closer + first

        second = writing(fmt, "sage", True, {"tea": "sage", "cups": 3}, number)
        client.backend.script = [*map(saying, (opening, second, writing(fmt, "both", True)))]
        talker = dialect(client, habit)
        talker.ask(f"Tea, for {dialect.__name__} with {name}?")
        for _ in range(3):
            talker.step("Brewed.")
        assert len(turns) == 3
        assert json.dumps(talker.history).count("Brewed.") == 2
        if not all(new.startswith("".join(old)) for old, (new, _) in pairwise(turns)):
            broke_off.append((dialect.__name__, name))
    return broke_off


@needs_shared
@pytest.mark.parametrize("name", FIRST_REPLIES)
def test_each_step_continues_the_last_in_every_dialect(proxy, name):
    template = (SHARED / "templates" / f"{name}.jinja").read_text()
    assert tasks_that_broke_off(proxy, template, FIRST_REPLIES[name]) == []


@pytest.mark.parametrize("replay", [True, False])
def test_it_is_replay_that_makes_them_continue(proxy, replay):
    broke_off = tasks_that_broke_off(proxy, FORGETFUL_TEMPLATE, FIRST, replay=replay)
    assert len(broke_off) == (0 if replay else len(DIALECTS) * len(HABITS))


def test_steps_continue_whichever_worker_they_reach(stack):
    outputs = [thought(f"Step {number}.") + brew("mint", number) for number in range(12)]
    fake = FakeServer(script=list(outputs), template=FORGETFUL_TEMPLATE)
    flags = ("--backend", stack.enter_context(in_thread(fake)), "--workers", 2)
    url, _ = stack.enter_context(callwright(*flags, stderr=subprocess.DEVNULL))
    client = stack.enter_context(Client(url))
    client.headers["connection"] = "close"  # so that each step is shared out anew
    talker = Chat(client, Habit(respells=True, keeps_reasoning=False))
    talker.ask("Tea?")
    for _ in outputs:
        talker.step("Brewed.")
    for (old, new), output in zip(pairwise(fake.seen), outputs, strict=False):
        assert new.prompt.startswith(old.prompt + output)


@pytest.mark.parametrize(("blocks", "is_back"), [([], True), ([REDACTED], False)])
def test_thinking_comes_back_unless_the_client_redacted_it(proxy, blocks, is_back):
    client = proxy(FIRST, "Enjoy.", server={"template": FORGETFUL_TEMPLATE})
    tool = {"name": "brew", "input_schema": BREW["function"]["parameters"]}
    request = {"max_tokens": 99, "tools": [tool], "messages": [{"role": "user", "content": "Tea?"}]}
    _, *said = client.post("/v1/messages", json=request).json()["content"]
    result = {"type": "tool_result", "tool_use_id": said[-1]["id"], "content": "Brewed."}
    request["messages"] += [
        {"role": "assistant", "content": blocks + said},
        {"role": "user", "content": [result]},
    ]
    client.post("/v1/messages", json=request)
    assert ("Mint is at hand" in client.backend.seen[-1].prompt) == is_back
