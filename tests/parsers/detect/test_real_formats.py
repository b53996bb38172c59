"""The formats that are found in real templates, the sloppy ones included."""

import pytest

from tests.parsers.reading import Reply, read
from tests.profiles import profile_of, prompt_of, real_templates
from tests.samples import BREW, MINT, called, needs_shared, result, user

pytestmark = needs_shared

PATHS = {path.stem: path for path in real_templates()}
WITHOUT_TOOLS = {
    *("cohere", "gemma3", "google-gemma-2-2b-it", "llama3"),
    *("microsoft-Phi-3.5-mini-instruct", "phi3"),
}
ARGUMENTS = '{"tea": "mint", "cups": 2}'
CALL = f'{{"name": "brew", "arguments": {ARGUMENTS}}}'
LLAMA_CALL = CALL.replace("arguments", "parameters")
REPLIES = {
    "hfjs-Kimi-K2-Thinking": (
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.brew:0"
        f"<|tool_call_argument_begin|>{ARGUMENTS}<|tool_call_end|><|tool_calls_section_end|>"
    ),
    "hfjs-command-a-reasoning-08-2025": (
        '<|START_ACTION|>[{"tool_call_id": "0", "tool_name": "brew", '
        f'"parameters": {ARGUMENTS}}}]<|END_ACTION|>'
    ),
    "HuggingFaceTB-SmolLM3-3B": f"<tool_call>\n{CALL}\n</tool_call>",
    "hub-SmolLM3-3B": f"<tool_call>\n{CALL}\n</tool_call>",
    "trl-phi4_mini": f"<|tool_call|>[{CALL}]<|/tool_call|>",
    "ollamalib-devstral-latest": f"[TOOL_CALLS][{CALL}]",
    "vllm-llama4_pythonic": '[brew(tea="mint", cups=2)]',
    "vllm-llama4_json": f"<|python_start|>{LLAMA_CALL}<|python_end|>",
    "vllm-functiongemma": (
        "<start_function_call>call:brew{tea:<escape>mint<escape>,cups:2}<end_function_call>"
    ),
}


@pytest.mark.parametrize("name", PATHS)
def test_only_a_model_without_tools_is_generic(name):
    assert profile_of(PATHS[name].read_text()).generic == (name in WITHOUT_TOOLS)


@pytest.mark.parametrize("name", REPLIES)
def test_a_model_whose_template_shows_calls_badly_or_not_at_all_is_read(name):
    found = read(profile_of(PATHS[name].read_text()).format, REPLIES[name])
    assert found == Reply(calls=[("brew", MINT)])


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("trl-phi4_mini", '<|tool|>[{"name": "brew"'),
        ("hub-SmolLM3-3B", "<tool_response>\nbrew: Hot.\n</tool_response>"),
        ("hfjs-Kimi-K2-Thinking", "## Return of functions.brew:0"),
        ("vllm-llama4_pythonic", '[brew(tea="mint", cups=2)]'),
    ],
)
def test_such_a_model_sees_a_tool_loop_as_it_was_trained_to(name, shown):
    messages = [user("Tea?"), called(("k1", "brew", MINT)), result("k1", "Hot.")]
    assert shown in prompt_of(PATHS[name].read_text(), messages, [BREW]).text


def test_granite_3_2_has_the_markers_that_its_system_prompt_names():
    fmt = profile_of(PATHS["ollamalib-granite3.2-8b"].read_text()).format
    found = read(fmt, "Here is my thought process: Hm.\nHere is my response: Hi.")
    assert (found.reasoning.strip(), found.text.strip()) == ("Hm.", "Hi.")
