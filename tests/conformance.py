"""The canitoolcall suite, read from its installed package, and its verdict on our results."""

from canitoolcall.adapters.base import ReplayInput
from canitoolcall.checks import case_status, run_checks
from canitoolcall.fixtures import load_families, load_fixtures
from canitoolcall.results import Observation, Status

FAMILIES = load_families()
FIXTURES = load_fixtures()

# The first entry whose key is in a fixture's model name gives the preset, as `--format` would.
PRESET_BY_MODEL = {
    "DeepSeek-V4.1": "deepseek-v4.1",
    "DeepSeek-V4": "deepseek-v4",
    "DeepSeek-V3.2": "deepseek-v3.2",
    "DeepSeek-V3.1": "deepseek-v3.1",
    "DeepSeek": "deepseek-v3",
    "gemma-4": "gemma-4",
    "GLM-4.5": "glm-4.5",
    "GLM": "glm-4.7",
    "gpt-oss": "gpt-oss",
    "Kimi-K3": "kimi-k3",
    "Kimi": "kimi-k2",
    "Llama-4": "llama4",
    "Llama": "llama3",
    "Mistral-7B": "mistral-array",
    "mistralai": "mistral",
    "Qwen3-Coder": "qwen3-coder",
    "Qwen3.": "qwen3.5",
    "Qwen3": "qwen3",
}


def preset_for(fixture):
    return next(name for key, name in PRESET_BY_MODEL.items() if key in fixture.reference_model)


def prompt_for(fixture):
    return ReplayInput.from_fixture(fixture, FAMILIES[fixture.family]).generation_prompt or ""


def problems(fixture, whole, streams):
    """What the suite's own checks find wrong. Whitespace-only differences pass."""
    rows = run_checks(fixture, FAMILIES[fixture.family], Observation(whole, streams))
    if case_status(rows) in (Status.PASS, Status.SOFT_PASS):
        return []
    return [row.detail for row in rows if row.status in (Status.FAIL, Status.ERROR)]
