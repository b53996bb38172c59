"""Raw outputs from the parser tests of vLLM, llama.cpp and Ollama, through the whole proxy.

They are those projects' work, so they are read from ../shared/cases and are not copied here.
"""

import json
from collections import defaultdict

import pytest

from tests.cases.expecting import differences
from tests.cases.stage import Stage, shared_template
from tests.samples import SHARED, user

PEERS = SHARED / "cases" / "peers.jsonl"
pytestmark = pytest.mark.skipif(not PEERS.exists(), reason="../shared/cases is absent")

FOREIGN = "another family's call after prose is an example"
# Each case that does not hold, and why it should not.
LEFT = {
    "vllm/phi4mini/surrounding_text_False": "it expects the prose around a call to be thrown away",
    "vllm/gemma4/gemma4_reasoning_new_line": "a block of reasoning that follows prose is text",
    "vllm/xlam/extract_tool_calls_single_tool_with_tool_calls_tag": FOREIGN,
    "vllm/xlam/extract_tool_calls_single_tool_with_tool_call_xml_tags": FOREIGN,
}
# Each case that holds only because the model is asked again. There may be 4% of them.
ASKED_AGAIN = {
    "ollama/GLM46ToolCallParsing/mixed_unopened_and_valid_arg_values",
    "ollama/GlimmerParserMessageTagReplacesInvokeTerminator/terminator_replaced",
    "ollama/GlimmerParserStrayMessageTagInInvokeName",
    "vllm/gemma4/bare_opener_multiple_args",
    "vllm/gemma4/bare_opener_non_streaming",
    "vllm/gemma4/colon_in_content_not_broken",
}


def by_model():
    groups = defaultdict(list)
    for line in PEERS.read_text().splitlines() if PEERS.exists() else ():
        case = json.loads(line)
        groups[case["template"], case["bos"], case["eos"]].append(case)
    return groups


def without_whitespace(text):
    return "".join(text.split())


def faults(stage, case):
    request = {"model": "m", "messages": [user("Hi.")], "tools": case["tools"], **case["request"]}
    for stream in (False, True):
        answer = stage.play(request, case["output"], stream=stream)
        if case["id"] in ASKED_AGAIN:
            assert (answer.calls, len(stage.script.prompts) > 1) == ([], True), case["id"]
        elif found := differences(case["expect"], answer, without_whitespace):
            return found
    return None


GROUPS = by_model()


@pytest.mark.parametrize("model", GROUPS, ids=lambda model: model[0])
def test_outputs_of_one_template(model, tmp_path):
    template, bos, eos = model
    with Stage(tmp_path, shared_template(template), bos, eos) as stage:
        found = {case["id"]: faults(stage, case) for case in GROUPS[model]}
    assert {name: fault for name, fault in found.items() if bool(fault) != (name in LEFT)} == {}
