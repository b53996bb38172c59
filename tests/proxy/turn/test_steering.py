"""A model that writes its arguments as a string of JSON."""

import json
import re

import pytest

from tests.samples import MINT, hermes

QUOTED = hermes("brew", json.dumps(MINT))
_RULE = re.compile(r"s(\d+) ::= \(\[\\U(\w+)\] s(\d+) \| \[\^\\U\2\] s(\d+)\)\?")


def allows(grammar, text):
    """Follows the rules, of which each but the last reads one character."""
    *rules, last = grammar.splitlines()[1:]
    assert last.endswith('[ \\n]? "{" s0')
    moves = [_RULE.fullmatch(rule).groups()[1:] for rule in rules]
    state = 0
    for at, char in enumerate(text):
        code, matched, otherwise = moves[state]
        state = int(matched if ord(char) == int(code, 16) else otherwise)
        if state == len(moves):
            if not re.match(r"[ \n]?\{", text[at + 1 :]):
                return False
            state = 0
    return True


def grammars(client, *requests):
    for fields in requests:
        client.chat(**fields)
    return [seen.body.get("grammar") for seen in client.backend.seen]


def test_after_one_such_call_a_grammar_rules_out_that_and_nothing_else(proxy):
    client = proxy(QUOTED)
    first, grammar = grammars(client, {}, {})
    assert first is None
    assert 'kind="arguments_steered"} 1.0' in client.get("/metrics").text
    assert not allows(grammar, QUOTED)
    assert not allows(grammar, f"Two <b>.\n{hermes('ring')}\n{QUOTED}")
    nested = hermes("run", {"call": {"name": "brew", "arguments": "{}"}})
    for text in ("", "a < b <tool", '{"name": "a", "arguments": "b"}', hermes("ring") * 2, nested):
        assert allows(grammar, text)


@pytest.mark.parametrize("call", [hermes("brew", MINT), hermes("note", {"text": QUOTED})])
def test_other_models_get_no_grammar(proxy, call):
    assert grammars(proxy(call), {}, {}) == [None, None]


def test_nor_does_a_request_with_no_tools(proxy):
    assert grammars(proxy(QUOTED, "a"), {}, {"tools": []}) == [None, None]


def test_nor_does_a_server_that_takes_none(proxy):
    assert grammars(proxy(QUOTED, kind="vllm"), {}, {}) == [None, None]
