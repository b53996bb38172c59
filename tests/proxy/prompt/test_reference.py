"""For a conversation that a real template takes as it is, the prompt is that of transformers."""

import copy
import json
from datetime import date

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from proxy.prompt.quirks import Quirk
from tests.benchmarks.prompts import agent_messages
from tests.profiles import BOS, EOS, SHARED, profile_of, prompt_of
from tests.samples import SHARED_TEMPLATES, called, needs_shared, result, tool, user

FIELDS = {
    "tea": {"type": "string", "description": "Which tea: <é> & 茶."},
    "cups": {"type": "integer", "description": "How many."},
}
BREW = tool("brew", FIELDS, FIELDS)
SYSTEM = {"role": "system", "content": "Be brief."}
CHAT = [user("Thé <b>?"), {"role": "assistant", "content": "Yes."}, user("Now.")]
CALL = called(("abc123XYZ", "brew", {"tea": "maté", "cups": 2}), content="")
RESULT = result("abc123XYZ", "Done.") | {"name": "brew"}
CASES = {
    "chat": (CHAT, []),
    "system": ([SYSTEM, *CHAT], []),
    "tools": ([SYSTEM, *CHAT], [BREW]),
    "call": ([*CHAT, CALL, RESULT], [BREW]),
}

# The templates that lose or refuse a part of some case. No other may be adapted.
WITHOUT_TOOLS = (
    *("HuggingFaceTB-SmolLM3-3B", "cohere", "gemma3", "google-gemma-2-2b-it", "llama3"),
    *("microsoft-Phi-3.5-mini-instruct", "phi3", "deepseek-ai-DeepSeek-V3.1", "deepseekv3"),
    *("deepseek-ai-DeepSeek-R1-Distill-Llama-8B", "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B"),
)
WITHOUT_CALLS = ("LFM2-8B-A1B", "LFM2.5-Instruct", "ibm-granite-granite-3.3-2B-Instruct")
ADAPTED = {
    "chat": (),
    "system": ("google-gemma-2-2b-it",),
    "tools": WITHOUT_TOOLS,
    "call": (*WITHOUT_TOOLS, *WITHOUT_CALLS, "moonshotai-Kimi-K2"),  # Kimi's ids are its own
}
CHANGE_THEIR_INPUT = ("Kimi-K2-Instruct", "Kimi-K2-Thinking")


def reference(path, messages, tools, quirks):
    """transformers' prompt, given the arguments and variables that this template expects."""
    messages, tools = copy.deepcopy((messages, tools))
    if Quirk.ARGUMENTS_AS_TEXT not in quirks:
        for call in (call for message in messages for call in message.get("tool_calls", ())):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    variables = {"tools": tools or None}
    if path.stem.endswith("tool_use") and "r7b" not in path.stem:  # they loop over the tools
        variables["tools"] = tools
    if "firefunction" in path.stem:
        variables["functions"] = json.dumps([tool["function"] for tool in tools], indent=4)
        variables["datetime"] = date.today().strftime("%b %d %Y")
    texts, _ = render_jinja_template(
        [messages],
        chat_template=path.read_text(),
        add_generation_prompt=True,
        bos_token=BOS,
        eos_token=EOS,
        **variables,
    )
    return texts[0]


@needs_shared
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("path", SHARED_TEMPLATES, ids=lambda path: path.stem)
def test_a_prompt_is_that_of_transformers_unless_the_template_would_lose_a_part(
    path, case, monkeypatch
):
    messages, tools = CASES[case]
    prompt = prompt_of(path.read_text(), messages, tools)
    assert bool(prompt.adaptations) == (path.stem in ADAPTED[case])
    if prompt.adaptations:
        return
    if path.stem in CHANGE_THEIR_INPUT:  # which transformers' sandbox forbids
        monkeypatch.setattr("jinja2.sandbox.modifies_known_mutable", lambda *_: False)
    quirks = profile_of(path.read_text()).builder.quirks
    assert prompt.text == reference(path, messages, tools, quirks)


@needs_shared
@pytest.mark.parametrize("name", ["google-gemma-4-31B-it", "openai-gpt-oss-120b"])
def test_a_template_whose_loops_are_ended_early_gives_the_same_long_prompt(name):
    path = SHARED / "templates" / f"{name}.jinja"
    messages = agent_messages(60)
    quirks = profile_of(path.read_text()).builder.quirks
    expected = reference(path, messages, [BREW], quirks)
    assert prompt_of(path.read_text(), messages, [BREW]).text == expected
