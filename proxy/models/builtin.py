"""Built-in templates, for models that bring none."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from importlib.resources import files
from typing import Any

from parsers import PRESETS, Format
from proxy.models.info import ModelInfo


@dataclass(frozen=True)
class Frames:
    """What stands around each kind of text, with `{}` where the text goes.

    The history is adapted for a kind that has none, as for any template that lacks it.
    """

    user: str
    assistant: str
    system: str = ""
    tool: str = ""  # a call's result
    tool_list: str = ""
    folded_system: str = ""  # a system prompt that stands inside the first user turn

    @classmethod
    def headed(cls, turn: str) -> "Frames":
        """For turns that differ only in the role's name, which stands at `ROLE`."""
        return cls(*(turn.replace("ROLE", role) for role in ("user", "assistant", "system")))


@dataclass(frozen=True)
class Family:
    turns: Frames | str  # or the name of its own file in `templates`
    bos: str
    eos: str
    stops: tuple[str, ...]
    sampling: Mapping[str, Any] = field(default_factory=dict)
    format: Format | None = None  # where nothing tells of another

    def template(self) -> str:
        if isinstance(self.turns, str):
            return _read(self.turns)
        frames = {kind: text.split("{}") for kind, text in asdict(self.turns).items() if text}
        values = json.dumps(frames, ensure_ascii=False)
        source = f"{{%- set frames = {values} -%}}\n{_read('turns.jinja')}"
        # Whether a template mentions the BOS token decides whether one is put before its prompts.
        return "{{- bos_token -}}\n" + source if self.bos else source

    def info(self, name: str) -> ModelInfo:
        templates = {"default": self.template()}
        return ModelInfo(f"built-in {name}", templates, self.bos, self.eos, family=name)


def _read(name: str) -> str:
    return files("proxy.models").joinpath("templates", name).read_text(encoding="utf-8")


_COHERE_TURN = "<|START_OF_TURN_TOKEN|><|{}_TOKEN|>{{}}<|END_OF_TURN_TOKEN|>"
_DEEPSEEK_BOS, _DEEPSEEK_EOS = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"

FAMILIES = {
    "llama3": Family(
        Frames.headed("<|start_header_id|>ROLE<|end_header_id|>\n\n{}<|eot_id|>"),
        bos="<|begin_of_text|>",
        eos="<|eot_id|>",
        stops=("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"),
        sampling={"temperature": 0.6, "top_p": 0.9},
    ),
    "llama4": Family(
        Frames.headed("<|header_start|>ROLE<|header_end|>\n\n{}<|eot|>"),
        bos="<|begin_of_text|>",
        eos="<|eot|>",
        stops=("<|eot|>", "<|eom|>"),
        format=PRESETS["llama4"],
    ),
    "command-r": Family(
        Frames(*map(_COHERE_TURN.format, ("USER", "CHATBOT", "SYSTEM"))),
        bos="<BOS_TOKEN>",
        eos="<|END_OF_TURN_TOKEN|>",
        stops=("<|END_OF_TURN_TOKEN|>",),
        sampling={"temperature": 0.3},
    ),
    "phi3": Family(
        Frames.headed("<|ROLE|>\n{}<|end|>\n"),
        bos="",
        eos="<|endoftext|>",
        stops=("<|end|>", "<|endoftext|>"),
    ),
    "phi4": Family(
        Frames.headed("<|im_start|>ROLE<|im_sep|>{}<|im_end|>"),
        bos="",
        eos="<|im_end|>",
        stops=("<|im_end|>", "<|endoftext|>"),
    ),
    "chatml": Family(
        Frames.headed("<|im_start|>ROLE\n{}<|im_end|>\n"),
        bos="",
        eos="<|im_end|>",
        stops=("<|im_end|>", "<|endoftext|>"),
    ),
    "granite": Family("granite.jinja", bos="", eos="<|end_of_text|>", stops=("<|end_of_text|>",)),
    "granite3": Family(
        Frames.headed("<|start_of_role|>ROLE<|end_of_role|>{}<|end_of_text|>\n"),
        bos="",
        eos="<|end_of_text|>",
        stops=("<|end_of_text|>",),
        format=PRESETS["granite-3.3"],
    ),
    "mistral": Family(Frames("[INST] {}[/INST]", " {}</s>"), bos="<s>", eos="</s>", stops=()),
    "mistral-v7": Family(
        Frames(
            user="[INST]{}[/INST]",
            assistant="{}</s>",
            system="[SYSTEM_PROMPT]{}[/SYSTEM_PROMPT]",
            tool="[TOOL_RESULTS]{}[/TOOL_RESULTS]",
            tool_list="[AVAILABLE_TOOLS]{}[/AVAILABLE_TOOLS]",
        ),
        bos="<s>",
        eos="</s>",
        stops=(),
    ),
    "gemma": Family(
        Frames("<start_of_turn>user\n{}<end_of_turn>\n", "<start_of_turn>model\n{}<end_of_turn>\n"),
        bos="<bos>",
        eos="<eos>",
        stops=("<end_of_turn>",),
        sampling={"repeat_penalty": 1.0},
    ),
    "gemma4": Family("gemma4.jinja", bos="<bos>", eos="<eos>", stops=("<turn|>",)),
    "gpt-oss": Family("gpt-oss.jinja", bos="", eos="<|return|>", stops=("<|return|>",)),
    "deepseek2": Family(
        Frames("User: {}\n\n", "Assistant: {}" + _DEEPSEEK_EOS, "{}\n\n"),
        bos=_DEEPSEEK_BOS,
        eos=_DEEPSEEK_EOS,
        stops=(_DEEPSEEK_EOS, "\n\nUser:"),
        sampling={"temperature": 0.3, "top_p": 0.95},
    ),
    "deepseek3": Family(
        Frames("<｜User｜>{}", "<｜Assistant｜>{}" + _DEEPSEEK_EOS, "{}"),
        bos=_DEEPSEEK_BOS,
        eos=_DEEPSEEK_EOS,
        stops=(_DEEPSEEK_EOS,),
    ),
    "llama2": Family(
        Frames("[INST] {} [/INST]", " {} </s><s>", folded_system="<<SYS>>\n{}\n<</SYS>>\n\n"),
        bos="<s>",
        eos="</s>",
        stops=(),
        sampling={"temperature": 0.6, "top_p": 0.9},
    ),
}
ALIASES = {"qwen2": "chatml", "yi": "chatml", "mistral-0.3": "mistral", "phi-3": "phi3"}


def family_name(name: str) -> str | None:
    name = ALIASES.get(name.lower(), name.lower())
    return name if name in FAMILIES else None
