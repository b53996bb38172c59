"""What Ollama's `/api/show` tells of a model."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from proxy.backends import fields
from proxy.backends.fields import Record
from proxy.errors import BackendError, ConfigError
from proxy.models.abilities import Abilities
from proxy.models.gguf import from_metadata, read_gguf
from proxy.models.info import ModelInfo

AGENT_CONTEXT = 32768  # Ollama's own default of 4096 hardly holds an agent's tools

_DROPS_CONTROL_TOKENS = (0, 30)
_NO_TEMPLATE = "{{ .Prompt }}"
# The model's own page comes first: its base may be a model with another template.
_HUB_KEYS = (
    *("general.source.repo_url", "general.source.url", "general.repo_url", "general.url"),
    *("general.license.link", "general.base_model.0.repo_url"),
)
_HUB_PAGE = re.compile(r"https://(?:huggingface\.co|hf\.co)/(\w[\w.-]*/\w[\w.-]*)")


def read_info(shown: Record, model: str, version: str) -> ModelInfo:
    """From a verbose reply. It may read the model's file."""
    _check_is_local_chat_model(shown, model)
    metadata = fields.table(shown, "model_info")
    try:
        info = from_metadata(metadata, "Ollama")
    except (TypeError, ValueError) as error:
        raise BackendError(f"the backend's description of {model} is unreadable") from error
    # `model_info` keeps the named templates, such as `tool_use`, but never the default one.
    templates = dict(info.templates)
    template = fields.text(shown, "template")
    if "{%" in template:
        templates["default"] = template
    else:
        if template.strip() != _NO_TEMPLATE:
            info = replace(info, go_template=template)
        if file := _model_file(shown):
            info = info.over(file)
            templates = {**file.templates, **templates}
    numbers = tuple(int(number) for number in re.findall(r"\d+", version)[:2])
    return replace(
        info,
        templates=templates,
        name=info.name or model,
        parameters=fields.size(metadata, "general.parameter_count") or info.parameters,
        context=read_context(shown),
        hub_id=_hub_id(metadata),
        renderer=_built_in(shown, "renderer"),
        parser=_built_in(shown, "parser"),
        drops_control_tokens=numbers >= _DROPS_CONTROL_TOKENS and not _is_mlx(shown),
        # The default of older versions, 1.1, punishes the repeated keys of JSON.
        sampling={"repeat_penalty": 1.0} | dict.fromkeys(_parameters(shown)),
    )


def read_context(shown: Record) -> int:
    """The `num_ctx` that callwright asks for, unless a setting or the client names one."""
    chosen = _parameters(shown).get("num_ctx")
    if chosen and chosen >= 1:
        return int(chosen)
    metadata = fields.table(shown, "model_info")
    architecture = fields.text(metadata, "general.architecture")
    trained = fields.size(metadata, f"{architecture}.context_length")
    return min(trained or AGENT_CONTEXT, AGENT_CONTEXT)


def read_abilities(shown: Record) -> Abilities:
    abilities = Abilities(constraints=True, logprobs=True, personal=True)
    if _is_mlx(shown):  # its runner ignores `format` and stop strings
        abilities = replace(abilities, constraints=False, max_stops=0)
    if "vision" not in fields.texts(shown, "capabilities"):
        return abilities
    return replace(
        abilities, media=frozenset({"image"}), media_marker="[img-{index}]", reserved=("[img-",)
    )


def is_local_chat_model(shown: Record) -> bool:
    capabilities = fields.texts(shown, "capabilities")
    writes_text = "completion" in capabilities or not capabilities  # older versions list none
    return writes_text and not shown.get("remote_host")


def _check_is_local_chat_model(shown: Record, model: str) -> None:
    if shown.get("remote_host"):
        raise ConfigError(f"{model} runs in Ollama's cloud, which takes no raw prompt")
    if not is_local_chat_model(shown):
        raise ConfigError(f"{model} is not a model that writes text")


def _is_mlx(shown: Record) -> bool:
    return fields.table(shown, "details").get("format") == "safetensors"


def _parameters(shown: Record) -> dict[str, float]:
    """The Modelfile's numeric parameters."""
    lines = fields.text(shown, "parameters")
    found = re.findall(r"^(\w+) +(-?\d+(?:\.\d+)?(?:e[+-]\d\d?)?)$", lines, re.MULTILINE)
    return {key: float(value) for key, value in found}


def _instructions(shown: Record, word: str) -> list[str]:
    lines = re.findall(rf"^{word} (.+)$", fields.text(shown, "modelfile"), re.MULTILINE)
    return [line.strip() for line in lines]


def _built_in(shown: Record, role: str) -> str:
    """The name of the renderer or parser in Ollama's own code that the model uses."""
    for name in (fields.text(shown, role), *_instructions(shown, role.upper())):
        if name:
            return name.lower()
    return ""


def _model_file(shown: Record) -> ModelInfo | None:
    """The GGUF file holds the Jinja template, which is of use if it is on this host."""
    for name in _instructions(shown, "FROM"):  # one of two may be a projector
        with suppress(ConfigError, OSError):
            if Path(name).is_file() and (info := read_gguf(Path(name))).templates:
                return info
    return None


def _hub_id(metadata: Record) -> str:
    for key in _HUB_KEYS:
        if page := _HUB_PAGE.match(str(metadata.get(key))):
            return page[1]
    return ""
