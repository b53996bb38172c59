import json
import random

import pytest
from canitoolcall.results import ParsedToolCall, ParseResult

from tests.conformance import FIXTURES, preset_for, problems, prompt_for
from tests.parsers.reading import read


def result(fixture, chunks):
    tools = {tool["function"]["name"]: tool["function"].get("parameters") for tool in fixture.tools}
    reason = "length" if fixture.truncated else "stop"
    reply = read(preset_for(fixture), chunks, tools, prompt_for(fixture), reason)
    calls = tuple(ParsedToolCall(name, json.dumps(arguments)) for name, arguments in reply.calls)
    return ParseResult(reply.text, reply.reasoning, calls)


def random_split(text, seed):
    cuts = sorted(random.Random(seed).choices(range(len(text) + 1), k=len(text) // 4))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda fixture: fixture.id)
def test_fixture(fixture):
    text = fixture.raw_output
    streams = {"token": result(fixture, text)}
    streams |= {f"rand:{seed}:8": result(fixture, random_split(text, seed)) for seed in (1, 2)}
    assert problems(fixture, result(fixture, [text]), streams) == []
