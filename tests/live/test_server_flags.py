"""What llama-server was started with holds through callwright, as on its own route."""

import asyncio
import json
from contextlib import contextmanager
from dataclasses import replace

import pytest

from proxy.backends.base import Token
from proxy.models.registry import Registry
from proxy.settings import Settings
from tests.live import toys
from tests.live.servers import llama_server, proxied
from tests.samples import ROOT, user
from tests.serving import Client

SWITCHES = ROOT / "tests" / "data" / "switches.jinja"
PAST = [user("Hi."), {"role": "assistant", "content": "Yes?", "reasoning_content": "Hmm."}]
KWARGS = {"persona": "Bob, the builder", "most_words": 25, "tone": "formal"}


@contextmanager
def both(*flags):
    toy = ("-m", toys.toy_file("full"), "--chat-template-file", SWITCHES)
    with (
        llama_server(*toy, *flags) as url,
        Client(url) as own,
        proxied("--backend", url, "--no-replay") as ours,
    ):
        yield own, ours


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        ((), "Hmm."),
        (("--no-reasoning-preserve", "--reasoning", "off"), "<think>\n\n</think>"),
        (("--reasoning-effort", "high", "--chat-template-kwargs", json.dumps(KWARGS)), "Bob, the"),
    ],
)
def test_template_flags_hold_unless_a_request_overrules_them(flags, shown):
    request = {"messages": [*PAST, user("Well?")], "tools": []}
    overruling = {"chat_template_kwargs": {"enable_thinking": True, "persona": "Eve"}}
    with both(*flags) as (own, ours):
        assert shown in ours.prompt(**request)
        for more in ({}, overruling):
            assert ours.prompt(**request, **more) == own.prompt(**request, **more)
        assert "Effort: low" in (prompt := ours.prompt(**request, reasoning_effort="low"))
        assert prompt.endswith("<think>\n")


def test_its_limit_holds_unless_the_client_names_one():
    with both("-n", 2) as clients:
        for client in clients:
            assert client.chat(tools=[]).finish == "length"
            assert client.chat(tools=[], max_tokens=50).text == toys.ANSWER


@pytest.mark.parametrize("budget", [0, 3])
def test_its_reasoning_budget_holds_where_the_template_opens_the_reasoning(budget):
    with both("--reasoning-budget", budget, "--temp", 0) as (own, ours):
        (close,) = own.post("/tokenize", json={"content": "</think>"}).json()["tokens"]
        endless = {"tools": [], "logit_bias": {str(close): -150}, "max_tokens": 12}
        expected, answer = own.chat(**endless), ours.chat(**endless)
        assert answer.text == toys.ANSWER
        assert answer.reasoning.count("Let me") == (budget + 1) // 2  # every second token
        assert answer.usage["prompt_tokens"] == expected.usage["prompt_tokens"]
        longer = ours.chat(**endless | {"max_tokens": 99, "reasoning_budget_tokens": 9})
        assert longer.reasoning.count("Let me") == 5


def test_its_message_ends_the_reasoning_that_its_budget_cut():
    message = " ~ Time is up, so I answer."
    with both("--reasoning-budget", 3, "--reasoning-budget-message", message) as (own, ours):
        (close,) = own.post("/tokenize", json={"content": "</think>"}).json()["tokens"]
        for client in (own, ours):
            answer = client.chat(tools=[], logit_bias={str(close): -150}, temperature=0)
            assert (answer.reasoning.endswith(message), answer.text) == (True, toys.ANSWER)
        assert "Time" not in ours.chat(tools=[]).reasoning


def test_its_reasoning_budget_holds_where_the_model_opens_the_reasoning(tmp_path):
    template = SWITCHES.read_text().replace("assistant\\n<think>\\n", "assistant\\n")
    (file := tmp_path / "unopened.jinja").write_text(template)

    async def raw_reply(url, opener):
        registry = Registry(Settings(backend=url))
        target = await registry.resolve("")
        request = replace(
            target.completion("Hi."),
            max_tokens=5,
            options={"logit_bias": {opener: 150}},  # the toy writes nothing else unless forced to
            reasoning_tags=target.profile.reasoning_tags("Hi."),
        )
        pieces = [piece async for piece in target.backend.complete(request)]
        await registry.close()
        return "".join(piece.text for piece in pieces if isinstance(piece, Token))

    flags = ("--chat-template-file", file, "--reasoning-budget", 2)
    with llama_server("-m", toys.toy_file("full"), *flags) as url, Client(url) as own:
        (opener,) = own.post("/tokenize", json={"content": "<think>"}).json()["tokens"]
        written = asyncio.run(raw_reply(url, str(opener)))
    assert written.replace("\n", "").startswith("<think>" * 3 + "</think>")
