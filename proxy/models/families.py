"""Built-in templates, for models that bring none, and the signs by which a family is known."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from proxy.models.info import ModelInfo


@dataclass(frozen=True)
class Family:
    """Each role's turn is a pattern with `{}` where the text goes."""

    user: str
    assistant: str
    system: str | None  # None: the family has no such turn, and history adaptation folds it in
    bos: str
    eos: str
    stops: tuple[str, ...]
    sampling: Mapping[str, Any] = field(default_factory=dict)
    folded_system: str = ""  # for a system prompt that stands inside the first user turn

    def template(self) -> str:
        turns = {"user": self.user, "assistant": self.assistant, "system": self.system}
        frames = {role: turn.split("{}") for role, turn in turns.items() if turn is not None}
        return _TEMPLATE % {
            "frames": json.dumps(frames, ensure_ascii=False),
            "folded": json.dumps(self.folded_system.split("{}") if self.folded_system else []),
            "bos": "bos_token" if self.bos else "''",
        }

    def info(self, name: str) -> ModelInfo:
        templates = {"default": self.template()}
        return ModelInfo(f"built-in {name}", templates, self.bos, self.eos)


_TEMPLATE = """\
{%%- set frames = %(frames)s -%%}
{%%- set folded = %(folded)s -%%}
{%%- set folds = folded and messages | length > 1 and messages[0].role == 'system' -%%}
{{- %(bos)s -}}
{%%- for turn in (messages[1:] if folds else messages) -%%}
  {%%- if turn.role not in frames -%%}
    {{- raise_exception('This model has no turn for the role ' ~ turn.role) -}}
  {%%- endif -%%}
  {%%- if not loop.first and 'system' not in frames and turn.role == loop.previtem.role -%%}
    {{- raise_exception('This model needs user and assistant to take turns') -}}
  {%%- endif -%%}
  {{- frames[turn.role][0] -}}
  {{- folded[0] ~ messages[0].content ~ folded[1] if folds and loop.first -}}
  {{- turn.content ~ frames[turn.role][1] -}}
{%%- endfor -%%}
{{- frames.assistant[0].rstrip(' ') if add_generation_prompt -}}
"""


def _headed(
    turn: str, roles: tuple[str, ...] = ("user", "assistant", "system")
) -> tuple[str, str, str]:
    user, assistant, system = (turn.replace("ROLE", role) for role in roles)
    return user, assistant, system


_LLAMA3 = _headed("<|start_header_id|>ROLE<|end_header_id|>\n\n{}<|eot_id|>")
_CHATML = _headed("<|im_start|>ROLE\n{}<|im_end|>\n")
_PHI3 = _headed("<|ROLE|>\n{}<|end|>\n")
_GEMMA = _headed("<start_of_turn>ROLE\n{}<end_of_turn>\n", ("user", "model", ""))
_COHERE = _headed(
    "<|START_OF_TURN_TOKEN|><|ROLE_TOKEN|>{}<|END_OF_TURN_TOKEN|>", ("USER", "CHATBOT", "SYSTEM")
)
_DEEPSEEK_BOS, _DEEPSEEK_EOS = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"

FAMILIES = {
    "llama3": Family(
        *_LLAMA3,
        bos="<|begin_of_text|>",
        eos="<|eot_id|>",
        stops=("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"),
        sampling={"temperature": 0.6, "top_p": 0.9},
    ),
    "command-r": Family(
        *_COHERE,
        bos="<BOS_TOKEN>",
        eos="<|END_OF_TURN_TOKEN|>",
        stops=("<|END_OF_TURN_TOKEN|>",),
        sampling={"temperature": 0.3},
    ),
    "phi3": Family(
        *_PHI3,
        bos="",
        eos="<|endoftext|>",
        stops=("<|end|>", "<|endoftext|>"),
    ),
    "chatml": Family(
        *_CHATML,
        bos="",
        eos="<|im_end|>",
        stops=("<|im_end|>", "<|endoftext|>"),
    ),
    "mistral": Family("[INST] {}[/INST]", " {}</s>", None, "<s>", "</s>", ("</s>",)),
    "gemma": Family(
        *_GEMMA[:2],
        system=None,
        bos="<bos>",
        eos="<eos>",
        stops=("<end_of_turn>", "<eos>"),
        sampling={"repeat_penalty": 1.0},
    ),
    "deepseek2": Family(
        "User: {}\n\n",
        "Assistant: {}" + _DEEPSEEK_EOS,
        "{}\n\n",
        bos=_DEEPSEEK_BOS,
        eos=_DEEPSEEK_EOS,
        stops=(_DEEPSEEK_EOS, "\n\nUser:"),
        sampling={"temperature": 0.3, "top_p": 0.95},
    ),
    "llama2": Family(
        "[INST] {} [/INST]",
        " {} </s><s>",
        None,
        bos="<s>",
        eos="</s>",
        stops=("</s>",),
        sampling={"temperature": 0.6, "top_p": 0.9},
        folded_system="<<SYS>>\n{}\n<</SYS>>\n\n",
    ),
}
ALIASES = {"qwen2": "chatml", "yi": "chatml", "mistral-0.3": "mistral", "phi-3": "phi3"}


def _classic(info: ModelInfo) -> bool:
    """Yi, Mistral and Llama 2 share an architecture and their token ids."""
    return info.architecture == "llama" and info.bos_id == 1 and info.eos_id == 2


# The first sign that holds decides.
_SIGNS: tuple[tuple[str, Callable[[ModelInfo], bool]], ...] = (
    ("llama3", lambda info: info.architecture == "llama" and info.eos_id in (128009, 128001)),
    ("command-r", lambda info: info.architecture == "command-r" and info.eos_id == 255001),
    ("phi3", lambda info: info.architecture == "phi3"),
    ("chatml", lambda info: info.architecture.startswith("qwen")),
    # Gemma 4 has turn markers of its own, which only its vocabulary reveals.
    (
        "gemma",
        lambda info: info.architecture.startswith("gemma") and "<|turn>" not in info.control_tokens,
    ),
    ("deepseek2", lambda info: info.architecture == "deepseek2"),
    ("chatml", lambda info: "<|im_start|>" in info.control_tokens or info.eos == "<|im_end|>"),
    ("chatml", lambda info: _classic(info) and info.vocabulary_size == 64000),
    ("chatml", lambda info: _classic(info) and info.bos == "<|startoftext|>"),
    ("mistral", lambda info: "[INST]" in info.control_tokens),
    ("mistral", lambda info: _classic(info) and info.vocabulary_size == 32768),
    ("mistral", lambda info: _classic(info) and "mistral" in info.name.lower()),
    ("llama2", _classic),
    ("llama3", lambda info: info.eos == "<|eot_id|>"),
    ("command-r", lambda info: info.eos == "<|END_OF_TURN_TOKEN|>"),
)


def family_name(name: str) -> str | None:
    name = ALIASES.get(name.lower(), name.lower())
    return name if name in FAMILIES else None


def guess_family(info: ModelInfo) -> str | None:
    return next((name for name, holds in _SIGNS if holds(info)), None)
