"""An agent's run that outgrows the context, with a model that reasons before each call."""

import random
from itertools import pairwise

import pytest

from tests.fake_server import Reply
from tests.samples import THINKING_TEMPLATE, hermes, result, user

CONTEXT = 4096


def run(proxy, steps, thinking, result_tokens, *, echo=False, **fields):
    """The prompts. Unless `echo`, the client leaves the reasoning out, as most do."""
    sizes = random.Random(thinking)
    script = []
    for number in range(steps):
        thought = f"Thought {number}. " + "hmm " * sizes.randint(thinking // 2, thinking * 3 // 2)
        call = hermes("note", {"text": str(number)})
        script.append(Reply(tokens=["<think>", f"{thought}</think>{call}"]))
    server = {"template": THINKING_TEMPLATE, "context": CONTEXT}
    client = proxy(*script, server=server, warm_cache=False)
    messages = [user("The task.")]
    for _ in range(steps):
        response = client.send_chat(messages=messages, **fields)
        assert response.status_code == 200, response.text
        reply = response.json()["choices"][0]["message"]
        if not echo:
            reply = {"role": "assistant", "tool_calls": reply["tool_calls"]}
        messages += [reply, result(reply["tool_calls"][0]["id"], "lala" * result_tokens)]
    return [seen.prompt for seen in client.backend.seen]


def cuts(prompts):
    return [at for at, (old, new) in enumerate(pairwise(prompts), 1) if not new.startswith(old)]


@pytest.mark.parametrize(
    ("thinking", "result_tokens", "echo"), [(200, 10, False), (100, 100, False), (200, 10, True)]
)
def test_a_run_with_reasoning_is_cut_seldom(proxy, thinking, result_tokens, echo):
    prompts = run(proxy, 45, thinking, result_tokens, echo=echo, truncation="auto")
    assert 2 <= len(cuts(prompts)) <= 5
    assert all(len(prompts[at]) < len(prompts[at - 1]) * 0.75 for at in cuts(prompts))
    for at in set(range(1, 45)).difference(cuts(prompts)):
        assert f"Thought {at - 1}." in prompts[at]


def test_reasoning_that_the_client_left_out_never_fills_its_context(proxy):
    prompts = run(proxy, 25, 300, 10)
    [cut] = cuts(prompts)
    assert "Thought 0." in prompts[cut - 1]
    assert "Thought" not in prompts[-1]
    assert max(map(len, prompts)) < CONTEXT * 4 * 7 / 8
