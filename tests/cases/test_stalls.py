"""Agents that stop or spin, and their look-alikes: tests/data/stalls.jsonl in every dialect.

The inputs are made up, and the expectations are model-labelled.
"""

import json

import pytest

from tests.cases.dialects import ROUTES, on_route
from tests.cases.expecting import faults
from tests.cases.stage import CHAT, CONTEXT, Stage, shared_template
from tests.cases.test_field import STAND_INS
from tests.samples import ROOT, needs_shared

CASES = list(map(json.loads, (ROOT / "tests/data/stalls.jsonl").read_text().splitlines()))
cases = pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])


def check(case, folder, template, routes, **settings):
    with Stage(folder, template, context=case.get("context", CONTEXT), **settings) as stage:
        for route in routes:
            for stream in (False, True):
                assert faults(stage, on_route(case, route), stream) == {}, (route, case["why"])


@cases
def test_in_every_dialect_on_a_template_with_the_same_traits(case, tmp_path):
    stand_in = STAND_INS[case["template"]]
    check(case, tmp_path, stand_in.template, ROUTES, format=stand_in.format)


@needs_shared
@cases
def test_on_the_models_own_template(case, tmp_path):
    check(case, tmp_path, shared_template(case["template"]), [CHAT])
