"""Built-in templates for models that bring none, and the signs by which a family is known."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from importlib.resources import files
from typing import Any, TypeVar

from parsers import PRESETS, Format
from proxy.models.info import ModelInfo

Value = TypeVar("Value")


@dataclass(frozen=True)
class TurnFrames:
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
    def headed(cls, turn: str) -> "TurnFrames":
        """For turns that differ only in the role's name, which stands at `ROLE`."""
        return cls(*(turn.replace("ROLE", role) for role in ("user", "assistant", "system")))


@dataclass(frozen=True)
class Family:
    turns: TurnFrames | str  # or the name of its own file in `templates`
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
        TurnFrames.headed("<|start_header_id|>ROLE<|end_header_id|>\n\n{}<|eot_id|>"),
        bos="<|begin_of_text|>",
        eos="<|eot_id|>",
        stops=("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"),
        sampling={"temperature": 0.6, "top_p": 0.9},
    ),
    "llama4": Family(
        TurnFrames.headed("<|header_start|>ROLE<|header_end|>\n\n{}<|eot|>"),
        bos="<|begin_of_text|>",
        eos="<|eot|>",
        stops=("<|eot|>", "<|eom|>"),
        format=PRESETS["llama4"],
    ),
    "command-r": Family(
        TurnFrames(*map(_COHERE_TURN.format, ("USER", "CHATBOT", "SYSTEM"))),
        bos="<BOS_TOKEN>",
        eos="<|END_OF_TURN_TOKEN|>",
        stops=("<|END_OF_TURN_TOKEN|>",),
        sampling={"temperature": 0.3},
    ),
    "phi3": Family(
        TurnFrames.headed("<|ROLE|>\n{}<|end|>\n"),
        bos="",
        eos="<|endoftext|>",
        stops=("<|end|>", "<|endoftext|>"),
    ),
    "phi4": Family(
        TurnFrames.headed("<|im_start|>ROLE<|im_sep|>{}<|im_end|>"),
        bos="",
        eos="<|im_end|>",
        stops=("<|im_end|>", "<|endoftext|>"),
    ),
    "chatml": Family(
        TurnFrames.headed("<|im_start|>ROLE\n{}<|im_end|>\n"),
        bos="",
        eos="<|im_end|>",
        stops=("<|im_end|>", "<|endoftext|>"),
    ),
    "granite": Family("granite.jinja", bos="", eos="<|end_of_text|>", stops=("<|end_of_text|>",)),
    "granite3": Family(
        TurnFrames.headed("<|start_of_role|>ROLE<|end_of_role|>{}<|end_of_text|>\n"),
        bos="",
        eos="<|end_of_text|>",
        stops=("<|end_of_text|>",),
        format=PRESETS["granite-3.3"],
    ),
    "mistral": Family(TurnFrames("[INST] {}[/INST]", " {}</s>"), bos="<s>", eos="</s>", stops=()),
    "mistral-v7": Family(
        TurnFrames(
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
        TurnFrames(
            "<start_of_turn>user\n{}<end_of_turn>\n", "<start_of_turn>model\n{}<end_of_turn>\n"
        ),
        bos="<bos>",
        eos="<eos>",
        stops=("<end_of_turn>",),
        sampling={"repeat_penalty": 1.0},
    ),
    "gemma4": Family("gemma4.jinja", bos="<bos>", eos="<eos>", stops=("<turn|>",)),
    "gpt-oss": Family("gpt-oss.jinja", bos="", eos="<|return|>", stops=("<|return|>",)),
    "deepseek2": Family(
        TurnFrames("User: {}\n\n", "Assistant: {}" + _DEEPSEEK_EOS, "{}\n\n"),
        bos=_DEEPSEEK_BOS,
        eos=_DEEPSEEK_EOS,
        stops=(_DEEPSEEK_EOS, "\n\nUser:"),
        sampling={"temperature": 0.3, "top_p": 0.95},
    ),
    "deepseek3": Family(
        TurnFrames("<｜User｜>{}", "<｜Assistant｜>{}" + _DEEPSEEK_EOS, "{}"),
        bos=_DEEPSEEK_BOS,
        eos=_DEEPSEEK_EOS,
        stops=(_DEEPSEEK_EOS,),
    ),
    "llama2": Family(
        TurnFrames("[INST] {} [/INST]", " {} </s><s>", folded_system="<<SYS>>\n{}\n<</SYS>>\n\n"),
        bos="<s>",
        eos="</s>",
        stops=(),
        sampling={"temperature": 0.6, "top_p": 0.9},
    ),
}
ALIASES = {"qwen2": "chatml", "yi": "chatml", "mistral-0.3": "mistral", "phi-3": "phi3"}

# How the names on Ollama's PARSER and RENDERER lines begin.
_OLLAMA_FAMILIES = {
    "harmony": "gpt-oss",
    "gemma4": "gemma4",
    "functiongemma": "gemma",
    "ministral": "mistral-v7",
    "deepseek3": "deepseek3",
    "cogito": "deepseek3",
    "qwen3": "chatml",
    "nemotron-3": "chatml",
    "olmo3": "chatml",
    "lfm2": "chatml",
}
_OLLAMA_PRESETS = {
    "harmony": "gpt-oss",
    "gemma4": "gemma-4",
    "functiongemma": "functiongemma",
    "ministral": "mistral",
    "deepseek3": "deepseek-v3.1",
    "cogito": "deepseek-v3",
    "qwen3": "hermes",
    "qwen3-coder": "qwen3-coder",
    "qwen3.": "qwen3.5",
    "nemotron-3": "qwen3.5",
    "olmo3": "olmo3",
    "lfm2": "lfm",
    "glm-4.7": "glm-4.7",
    "cohere": "command-r7b",
}
# A marker of a family's turns. Where a model has several, the earlier one is the more telling.
_MARKERS = {
    "<|turn>": "gemma4",
    "<|channel|>": "gpt-oss",
    "<|start_of_role|>": "granite",
    "<｜Assistant｜>": "deepseek3",
    "<|header_start|>": "llama4",
    "<|im_sep|>": "phi4",
    "<|CHATBOT_TOKEN|>": "command-r",
    "<start_of_turn>": "gemma",
    "<|im_start|>": "chatml",
    "<|start_header_id|>": "llama3",
    "[SYSTEM_PROMPT]": "mistral-v7",
    "<<SYS>>": "llama2",
    "[INST]": "mistral",
}
# How an architecture's name begins.
_ARCHITECTURES = {
    "gptoss": "gpt-oss",
    "gpt-oss": "gpt-oss",
    "gpt_oss": "gpt-oss",
    "gemma4": "gemma4",
    "gemma": "gemma",
    "granite": "granite",
    "mistral3": "mistral-v7",
    "llama4": "llama4",
    "phi3": "phi3",
    "qwen": "chatml",
    "lfm2": "chatml",
    "deepseek2": "deepseek2",
}
_BY_EOS_ID = {
    ("llama", 128001): "llama3",
    ("llama", 128009): "llama3",
    ("command-r", 255001): "command-r",
}
_BY_EOS = {"<|im_end|>": "chatml", "<|eot_id|>": "llama3", "<|END_OF_TURN_TOKEN|>": "command-r"}
# At the name's start, since models that others made from it have other templates.
_LLAMA_3 = re.compile(r"(\S*/)?(meta.)?llama.?3", re.IGNORECASE)
_YI_TOKENS, _MISTRAL_TOKENS = 64000, 32768


def family_name(name: str) -> str | None:
    name = ALIASES.get(name.lower(), name.lower())
    return name if name in FAMILIES else None


def named_format(info: ModelInfo) -> Format | None:
    """The format that the server says it reads this model in."""
    name = _by_start(_OLLAMA_PRESETS, info.parser or info.renderer)
    return PRESETS[name] if name else None


def guess_family(info: ModelInfo) -> str | None:
    guesses = (
        _by_start(_OLLAMA_FAMILIES, info.renderer or info.parser),
        next((name for marker, name in _MARKERS.items() if marker in info.go_template), None),
        _by_vocabulary(info),
        _BY_EOS_ID.get((info.architecture, info.eos_id or 0)),
        _by_start(_ARCHITECTURES, info.architecture),
        _BY_EOS.get(info.eos),
        _first_llama(info),
        "llama3" if info.architecture == "llama" and _LLAMA_3.match(info.name) else None,
    )
    name = next(filter(None, guesses), None)
    if name == "granite" and _has_marker(info, "<|tool_call|>"):  # Granite 4 writes <tool_call>
        return "granite3"
    return name


def _has_marker(info: ModelInfo, marker: str) -> bool:
    return marker in info.control_tokens | info.added_tokens or marker in info.go_template


def _by_start(table: Mapping[str, Value], name: str) -> Value | None:
    starts = [start for start in table if name.startswith(start)]
    return table[max(starts, key=len)] if starts else None


def _by_vocabulary(info: ModelInfo) -> str | None:
    """A fine-tuned model keeps its base's tokens too, so the EOS token decides between two."""
    tokens = info.control_tokens | info.added_tokens
    names = [name for marker, name in _MARKERS.items() if marker in tokens]
    ending_alike = [name for name in names if info.eos == FAMILIES[name].eos]
    return next(iter(ending_alike + names), None)


def _first_llama(info: ModelInfo) -> str | None:
    """Yi, Mistral and Llama 2 share an architecture and their token ids."""
    if (info.architecture, info.bos_id, info.eos_id) != ("llama", 1, 2):
        return None
    if info.vocabulary_size == _YI_TOKENS or info.bos == "<|startoftext|>":
        return "chatml"
    if info.vocabulary_size == _MISTRAL_TOKENS or "mistral" in info.name.lower():
        return "mistral"
    return "llama2"
