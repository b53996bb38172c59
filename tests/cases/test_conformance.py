"""The conformance suite again, through the whole proxy, with validation and mending on."""

import json
from itertools import groupby

import pytest
from canitoolcall.results import ParsedToolCall, ParseResult

from tests.conformance import FIXTURES, preset_for, problems, prompt_for
from tests.fake_server import Reply

BY_PRESET = {
    preset: list(group) for preset, group in groupby(sorted(FIXTURES, key=preset_for), preset_for)
}


@pytest.mark.parametrize("preset", BY_PRESET)
def test_fixtures(proxy, preset):
    failures = {}
    clients = {}
    for fixture in BY_PRESET[preset]:
        if (opening := prompt_for(fixture)) not in clients:
            turns = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n\n{% endfor %}"
            template = turns + "{{ " + json.dumps(opening, ensure_ascii=False) + " }}"
            clients[opening] = proxy(format=preset, server={"template": template, "control": ()})
        client = clients[opening]
        text, finish = fixture.raw_output, "length" if fixture.truncated else "stop"
        results = []
        for stream in (False, True):
            client.backend.script[:] = [
                Reply(finish=finish, tokens=[text[at : at + 9] for at in range(0, len(text), 9)])
            ]
            answer = client.chat(tools=list(fixture.tools), stream=stream)
            calls = tuple(ParsedToolCall(name, json.dumps(value)) for name, value in answer.calls)
            results.append(ParseResult(answer.text, answer.reasoning, calls, answer.error))
        if found := problems(fixture, results[0], {"token": results[1]}):
            failures[fixture.id] = found[0]
    assert failures == {}
