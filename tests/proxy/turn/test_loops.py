"""A model that repeats itself."""

import json

import pytest

from parsers import PRESETS
from proxy.backends.base import Token
from tests.fake_server import Reply
from tests.proxy.turn.answers import BREWED, RUNG
from tests.proxy.turn.playing import play, written
from tests.samples import (
    MINT,
    OPEN_THINKING_TEMPLATE,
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


def pieces(text):
    return [Token(text[at : at + 100]) for at in range(0, len(text), 100)]


SLOW = {"loop_seconds": 1e-9}  # any repetition has outlasted this
ROWS = "1,1,1,1\n" * 12_000
AGAIN = "Let me check. "


@pytest.mark.parametrize(
    ("name", "text"),
    [(name, ROWS + ".") for name in ("hermes", "qwen3-coder", "llama3", "gpt-oss", "mistral")]
    + [("hermes", f".{' ' * 9000}.")],
    ids=lambda value: value[:12],
)
def test_a_slow_model_gets_a_file_of_equal_rows_through(name, text):
    call = ("note", {"text": text})
    played = play(pieces(written(PRESETS[name], call)), format=name, settings=SLOW)
    assert played.calls == [call]


def test_so_it_does_if_the_name_follows_the_arguments():
    body = json.dumps({"arguments": {"text": ROWS}, "name": "note"})
    played = play(pieces(f"Here.<tool_call>{body}</tool_call>"), settings=SLOW)
    assert played.calls == [("note", {"text": ROWS})]


def test_a_code_block_and_a_formatted_answer_are_values_too():
    block = f"Here:\n```csv\n{ROWS}```"
    assert play(pieces(block), settings=SLOW).text == block
    answer = json.dumps({"rows": ROWS})
    played = play(pieces(answer), settings=SLOW, response_format={"type": "json_object"})
    assert played.text == answer


@pytest.mark.parametrize("limit", [None, 100_000])
@pytest.mark.parametrize(("settings", "size"), [(SLOW, 4096), ({}, 32768)], ids=["slow", "fast"])
def test_a_loop_in_prose_is_cut_by_time_or_by_size(settings, size, limit):
    played = play(pieces("```\nx\n```\n" + AGAIN * 9000), settings=settings, max_tokens=limit)
    assert (played.reason, played.notes) == ("length", ["loop_cut"])
    assert size < len(played.text) < size + 1500


@pytest.mark.parametrize(("rounds", "reason"), [(2, "stop"), (4, "length")])
def test_a_long_passage_may_come_twice_but_not_for_ever(rounds, reason):
    passage = "".join(f"Point {number} holds. " for number in range(400))
    assert play(pieces(passage * rounds), settings=SLOW).reason == reason


def test_a_slow_loop_of_whitespace_is_cut():
    assert play(pieces("Well." + "\n" * 9000), settings=SLOW).reason == "length"


def test_repeats_that_are_broken_up_do_not_add_up():
    text = "".join(f"{AGAIN * 1500}Part {number}. " for number in range(4))
    assert play(pieces(text)).reason == "stop"


def test_a_loop_in_a_value_that_we_asked_for_is_cut(proxy):
    client = proxy(Reply(tokens=['{"a": "', *["la " * 300] * 300]))
    answer = client.chat(tools=[], response_format={"type": "json_object"})
    assert answer.finish == "length"
    assert 128 << 10 < len(answer.text) < 140_000


def test_reasoning_that_loops_is_closed_without_its_repeats():
    script = (pieces("Hmm. " + AGAIN * 500), "Tea.")
    played = play(*script, template=OPEN_THINKING_TEMPLATE, settings=SLOW)
    assert (played.text, played.reason, played.notes) == ("Tea.", "stop", ["reasoning_loop_closed"])
    added = played.prompt(1).removeprefix(played.prompt(0))
    assert added.startswith("Hmm. " + AGAIN.rstrip())
    assert added.rstrip().endswith("</think>")
    assert len(added) < 50


def test_a_forced_call_follows_reasoning_that_loops():
    script = (pieces(AGAIN * 500), 'ring", "arguments": {}}</tool_call>')
    played = play(*script, template=OPEN_THINKING_TEMPLATE, settings=SLOW, tool_choice="required")
    assert played.calls == RUNG.calls


def test_streamed_arguments_do_not_tighten_the_loop_guard(proxy):
    client = proxy(hermes("ring") * 5 + hermes("brew", MINT), stream_arguments=True)
    assert client.chat(stream=True).calls == RUNG.calls * 5 + BREWED.calls
