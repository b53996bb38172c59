"""A long run on a real llama-server, whose counts of tokens differ from callwright's estimates."""

import random

import pytest

from tests.live import toys
from tests.live.servers import llama_server, proxied
from tests.samples import result, user

STEPS = 60
CONTEXT = 4096
PROSE = "The committee considered whether the information would remain available afterwards. "


def prose(chance):
    return f"{chance.random()} {PROSE * 20}"


def digests(chance):
    return chance.randbytes(220).hex()


@pytest.mark.parametrize("page", [prose, digests])
def test_a_long_run_goes_on_and_the_server_seldom_reads_it_again(page):
    chance, history, usages = random.Random(1), [user("Read the whole book.")], []
    fields = {"tools": [toys.NEXT_PAGE], "truncation": "auto", **toys.calling()}
    server = llama_server("-m", toys.toy_file("full"), "-c", CONTEXT, "-np", 1, "-t", 1)
    with server as url, proxied("--backend", url, "--no-loop-guard") as client:
        for _ in range(STEPS):
            reply = client.send_chat(messages=history, **fields).json()
            message = reply["choices"][0]["message"]
            history += [message, result(message["tool_calls"][0]["id"], page(chance))]
            usages.append(reply["usage"])
    sizes = [usage["prompt_tokens"] for usage in usages]
    read = [
        each["prompt_tokens"] - each["prompt_tokens_details"]["cached_tokens"] for each in usages
    ]
    step = sizes[2] - sizes[1]
    assert step * STEPS > 3 * CONTEXT
    assert sum(tokens > 1.5 * step for tokens in read) <= STEPS / 5
    assert max(sizes[STEPS // 2 :]) > CONTEXT * 0.6
