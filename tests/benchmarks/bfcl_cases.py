"""Cases and scoring from BFCL v4, read from the installed `bfcl-eval` package.

The questions, answers and checker are the work of the Berkeley Function Calling Leaderboard.
"""

import json
import random
import sys
from collections import defaultdict
from dataclasses import dataclass
from importlib.resources import files
from types import SimpleNamespace

# The real module imports every vendor's SDK; the checker needs one flag from it.
sys.modules["bfcl_eval.constants.model_config"] = SimpleNamespace(
    MODEL_CONFIG_MAPPING=defaultdict(lambda: SimpleNamespace(underscore_to_dot=True))
)

from bfcl_eval.constants.enums import Language  # noqa: E402
from bfcl_eval.constants.type_mappings import GORILLA_TO_OPENAPI  # noqa: E402
from bfcl_eval.eval_checker.ast_eval.ast_checker import ast_checker  # noqa: E402

CATEGORIES = ("simple_python", "multiple", "parallel", "parallel_multiple", "irrelevance")
TUNING_SEEDS = (1, 7, 101, 2026)


@dataclass
class Case:
    id: str
    category: str
    messages: list
    functions: list
    answer: list | None

    @property
    def tools(self):
        return [
            {
                "type": "function",
                "function": {
                    "name": function["name"].replace(".", "_"),
                    "description": function["description"],
                    "parameters": json_schema(function["parameters"]),
                },
            }
            for function in self.functions
        ]

    def accepts(self, calls):
        """Whether BFCL counts `calls`, a list of `{name: arguments}`, as right."""
        if self.answer is None:
            return not calls
        verdict = ast_checker(
            self.functions, calls, self.answer, Language.PYTHON, self.category, "model"
        )
        return verdict["valid"]


def json_schema(node):
    """BFCL writes Python's type names where JSON Schema has its own."""
    schema = dict(node)
    if "type" in node:
        schema["type"] = GORILLA_TO_OPENAPI.get(node["type"], "string")
    if "properties" in node:
        schema["properties"] = {key: json_schema(sub) for key, sub in node["properties"].items()}
    if "items" in node:
        schema["items"] = json_schema(node["items"])
    return schema


def rows(path):
    file = files("bfcl_eval") / "data" / path
    return [json.loads(line) for line in file.read_text().splitlines()] if file.is_file() else []


def sample(seed, each, *, fresh=False):
    """With `fresh`, it has no case that was looked at while leading was tuned."""
    seen = {case.id for old in TUNING_SEEDS for case in sample(old, 20)} if fresh else ()
    cases = []
    for category in CATEGORIES:
        name = f"BFCL_v4_{category}.json"
        answers = {row["id"]: row["ground_truth"] for row in rows(f"possible_answer/{name}")}
        unseen = [row for row in rows(name) if row["id"] not in seen]
        cases += [
            Case(row["id"], category, row["question"][0], row["function"], answers.get(row["id"]))
            for row in random.Random(seed).sample(unseen, each)
        ]
    return cases
