"""A model that repeats itself."""

import pytest

from proxy.turn.loops import TextLoop
from tests.fake_server import Reply
from tests.proxy.turn.answers import BREWED, RUNG
from tests.samples import (
    MINT,
    hermes,
)
from tests.serving import Answer


@pytest.mark.parametrize(
    ("guard", "calls", "finish"), [(True, 5, "length"), (False, 30, "tool_calls")]
)
def test_one_call_over_and_over(proxy, stream, guard, calls, finish):
    answer = proxy(hermes("ring") * 30, loop_guard=guard).chat(stream=stream)
    assert answer == Answer("", RUNG.calls * calls, finish)


def test_a_loop_inside_an_argument_is_cut_but_a_long_table_is_not(proxy):
    opening = '<tool_call>{"name": "note", "arguments": {"text": "'
    table = {"text": "".join(f"{row},0,0,0,0\n" for row in range(4000)) + "0," * 8000}
    written = hermes("note", table)
    in_pieces = [written[at : at + 200] for at in range(0, len(written), 200)]
    client = proxy(Reply(tokens=[opening, *["é ☕ " * 20] * 5000]), Reply(tokens=in_pieces))
    assert client.chat() == Answer(finish="length")
    assert client.chat().calls == [("note", table)]


def test_a_slow_loop_is_cut_by_time():
    loop = TextLoop(seconds=0)
    assert any(loop.feed("la ") and loop.is_endless(in_value=False) for _ in range(2000))


def test_streamed_arguments_do_not_tighten_the_loop_guard(proxy):
    client = proxy(hermes("ring") * 5 + hermes("brew", MINT), stream_arguments=True)
    assert client.chat(stream=True).calls == RUNG.calls * 5 + BREWED.calls
