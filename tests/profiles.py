"""Profiles and prompts without a server."""

from functools import cache
from pathlib import Path

from proxy.dialects.chat.dialect import CHAT
from proxy.models.info import ModelInfo
from proxy.models.profile import build_profile
from proxy.settings import ModelSettings

BOS, EOS = "<|bos|>", "<|eos|>"
SHARED = Path(__file__).parents[2] / "shared"


def real_templates():
    """The publishers' templates that lie beside the repository, if any do."""
    folders = (SHARED / "templates", SHARED / "cases" / "templates")
    return [path for folder in folders for path in sorted(folder.glob("*.jinja"))]


def profile_of(template, format=None, **facts):
    """Made once in a run. `facts` are fields of `ModelInfo`, as a server would report them."""
    return _profile(template, format, frozenset(facts.items()))


@cache
def _profile(template, format, facts):
    templates = {"default": template} if template else {}
    info = ModelInfo("a test", templates, **({"bos": BOS, "eos": EOS} | dict(facts)))
    return build_profile(info, ModelSettings(format=format), 30)


def prompt_of(template, messages, tools=(), generate=True, **fields):
    conversation, _ = CHAT.read({"messages": messages, "tools": list(tools), **fields})
    builder = profile_of(template).builder_for(conversation)
    return builder.build(conversation, add_generation_prompt=generate)
