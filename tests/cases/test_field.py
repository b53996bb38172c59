"""Each kind of fault in tests/data/field.jsonl, from the request to the client's reply.

The inputs are made up, most in the shape of a public bug report, and the expectations are
model-labelled. A case runs on its model's template where ../shared has it, and always on a small
template of our own that has the same traits.
"""

import json
from dataclasses import dataclass

import pytest

from tests.cases.expecting import faults
from tests.cases.stage import Stage, shared_template
from tests.samples import OPEN_THINKING_TEMPLATE, ROOT, TEMPLATE, needs_shared

CASES = list(map(json.loads, (ROOT / "tests/data/field.jsonl").read_text().splitlines()))
cases = pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])

CHECKS_EFFORT = "+effort-check"
EFFORT_CHECK = (
    "{%- if reasoning_effort is defined and reasoning_effort not in ('low', 'medium', 'xhigh') -%}"
    "{{- raise_exception('Unexpected reasoning effort') -}}{%- endif -%}"
)
TOKENS = {"unsloth-mistral-Devstral-Small-2507": ("<s>", "</s>")}
INSTRUCTIONS = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'assistant' %}"
    "{{ m.content }}{{ eos_token }}{% else %}[INST]{{ m.content }}[/INST]{% endif %}{% endfor %}"
)


@dataclass(frozen=True)
class StandIn:
    format: str | None
    template: str = TEMPLATE


STAND_INS = {
    "google-gemma-4-31B-it": StandIn("gemma-4", (ROOT / "tests/data/one-turn.jinja").read_text()),
    "GLM-4.7-Flash": StandIn("glm-4.7", OPEN_THINKING_TEMPLATE),
    "Qwen3.5-4B": StandIn("qwen3.5", OPEN_THINKING_TEMPLATE),
    "Qwen3-Coder": StandIn("qwen3-coder"),
    "Qwen-Qwen2.5-7B-Instruct": StandIn(None),
    "ibm-granite-granite-4.0": StandIn(None),
    "ibm-granite-granite-3.3-2B-Instruct": StandIn("granite-3.3"),
    "Kimi-K2-Instruct": StandIn("kimi-k2"),
    "deepseek-ai-DeepSeek-V4-Flash-0731": StandIn("deepseek-v4"),
    "openai-gpt-oss-120b": StandIn("gpt-oss"),
    "unsloth-mistral-Devstral-Small-2507": StandIn("mistral", INSTRUCTIONS),
}


def model_of(case):
    return case["template"].removesuffix(CHECKS_EFFORT)


def check(case, folder, template, **settings):
    if case["template"].endswith(CHECKS_EFFORT):
        template = EFFORT_CHECK + template
    with Stage(folder, template, *TOKENS.get(model_of(case), ()), **settings) as stage:
        for stream in (False, True):
            assert faults(stage, case, stream) == {}, case["why"]


@cases
def test_on_a_template_with_the_same_traits(case, tmp_path):
    stand_in = STAND_INS[model_of(case)]
    check(case, tmp_path, stand_in.template, format=stand_in.format)


@needs_shared
@cases
def test_on_the_models_own_template(case, tmp_path):
    check(case, tmp_path, shared_template(model_of(case)))
