"""The signs by which a model with no template is known: its server's words, tokens and shape."""

from collections.abc import Mapping
from typing import TypeVar

from parsers import PRESETS, Format
from proxy.models.builtin import FAMILIES
from proxy.models.info import ModelInfo

Value = TypeVar("Value")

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
    "gemma4": "gemma4",
    "gemma": "gemma",
    "granite": "granite",
    "mistral3": "mistral-v7",
    "llama4": "llama4",
    "phi3": "phi3",
    "qwen": "chatml",
    "deepseek2": "deepseek2",
}
_BY_EOS_ID = {
    ("llama", 128001): "llama3",
    ("llama", 128009): "llama3",
    ("command-r", 255001): "command-r",
}
_BY_EOS = {"<|im_end|>": "chatml", "<|eot_id|>": "llama3", "<|END_OF_TURN_TOKEN|>": "command-r"}
_YI_TOKENS, _MISTRAL_TOKENS = 64000, 32768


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
