"""Profiles and prompts without a server."""

from functools import cache

from proxy.api.chat import read
from proxy.models.info import ModelInfo
from proxy.profile import build_profile
from proxy.settings import ModelSettings

BOS, EOS = "<|bos|>", "<|eos|>"


@cache
def profile_of(template, format=None):
    info = ModelInfo("a test", {"default": template}, BOS, EOS)
    return build_profile(info, ModelSettings(format=format), 30)


def prompt_of(template, messages, tools=(), generate=True, **fields):
    conversation, _ = read({"messages": messages, "tools": list(tools), **fields})
    builder = profile_of(template).builder_for(conversation)
    return builder.build(conversation, add_generation_prompt=generate)
