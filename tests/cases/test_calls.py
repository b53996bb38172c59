"""Calls that were not meant, prose that is lost, and their look-alikes: tests/data/calls.jsonl.

The inputs are made up, and the expectations are model-labelled.
"""

import json

import pytest

from tests.cases.expecting import faults
from tests.cases.stage import CONTEXT, Stage, shared_template
from tests.cases.test_field import STAND_INS as FIELD_STAND_INS
from tests.cases.test_field import StandIn
from tests.samples import ROOT, needs_shared

CASES = list(map(json.loads, (ROOT / "tests/data/calls.jsonl").read_text().splitlines()))
STAND_INS = FIELD_STAND_INS | {
    "LFM2.5-Instruct": StandIn("lfm"),
    "deepseek-ai-DeepSeek-V4": StandIn("deepseek-v4"),
}
# The others are about what only their own template shows.
PORTABLE = [
    case for case in CASES if case["template"] in STAND_INS and "prompt_has" not in case["expect"]
]


def check(case, folder, template, **settings):
    with Stage(folder, template, context=CONTEXT, **settings) as stage:
        for stream in (False, True):
            assert faults(stage, case, stream) == {}, case["why"]


@pytest.mark.parametrize("case", PORTABLE, ids=lambda case: case["id"])
def test_on_a_template_with_the_same_traits(case, tmp_path):
    stand_in = STAND_INS[case["template"]]
    check(case, tmp_path, stand_in.template, format=stand_in.format)


@needs_shared
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_on_the_models_own_template(case, tmp_path):
    check(case, tmp_path, shared_template(case["template"]))
