"""Finds a template, and the tokens and sampling that go with it, in whatever the user names."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from proxy.errors import ConfigError
from proxy.models.families import FAMILIES, family_name
from proxy.models.gguf import MAGIC, read_gguf
from proxy.models.info import ModelInfo
from proxy.settings import read_text

HOW_TO_GIVE = (
    "Give one with --template: a Jinja file, a tokenizer_config.json, a model folder, a GGUF "
    f"file, a hub id, or one of {', '.join(FAMILIES)}."
)

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_SUFFIXES = (".jinja", ".jinja2", ".j2", ".json", ".gguf", ".txt")
_CONFIG = "tokenizer_config.json"
_MAX_HEADER = 1 << 26
_PACKED_TYPES = ("U8", "I32", "U32")  # quantised files hold several weights in each
_TOKENIZER_FILES = [
    _CONFIG,
    "special_tokens_map.json",
    "chat_template.*",
    "additional_chat_templates/*.jinja",
]

_GENERATION_CONFIG = "generation_config.json"
_SAMPLING_KEYS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


def load_source(source: str) -> ModelInfo:
    path = Path(source).expanduser()
    if path.is_file():
        return _file(path)
    if name := family_name(source):
        return FAMILIES[name].info(name)
    if path.is_dir():
        return _folder(path, f"model folder {path}")
    hub_id = source.rstrip("/")
    if HUB_ID.fullmatch(hub_id) and path.suffix.lower() not in _FILE_SUFFIXES:
        return _folder(download(hub_id, _TOKENIZER_FILES, quiet=True), f"hub model {hub_id}")
    raise ConfigError(f"there is no file, folder or family named {source}. {HOW_TO_GIVE}")


def download(hub_id: str, patterns: list[str], *, quiet: bool = False) -> Path:
    import huggingface_hub  # slow to import, and most starts never need it
    from huggingface_hub import errors
    from huggingface_hub.utils.tqdm import disable_progress_bars, enable_progress_bars

    if quiet:
        disable_progress_bars()
    try:
        return Path(huggingface_hub.snapshot_download(hub_id, allow_patterns=patterns))
    except errors.GatedRepoError as error:
        raise ConfigError(
            f"{hub_id} is gated: accept its licence on huggingface.co and set HF_TOKEN"
        ) from error
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        cause = str(error).strip().partition("\n")[0] or repr(error)
        raise ConfigError(
            f"{hub_id} is no folder here, and the hub does not serve it ({cause}). "
            "Check the name; a gated or private model needs HF_TOKEN."
        ) from error
    finally:
        if quiet:
            enable_progress_bars()


def _file(path: Path) -> ModelInfo:
    try:
        with path.open("rb") as file:
            head = file.read(len(MAGIC))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    if head == MAGIC or path.suffix.lower() == ".gguf":
        return read_gguf(path)
    if path.suffix.lower() == ".json":
        info = from_config(_json(path), f"file {path}")
        return info if info.templates else info.over(_folder(path.parent, info.source))
    info = ModelInfo(f"file {path}", {"default": read_text(path)})
    if path.name == "chat_template.jinja" and (path.parent / _CONFIG).is_file():
        return info.over(_folder(path.parent, ""))
    return info


def _folder(folder: Path, source: str) -> ModelInfo:
    config: dict[str, Any] = {}
    for name in ("special_tokens_map.json", "chat_template.json", _CONFIG):
        if (folder / name).is_file():
            config |= {
                key: value for key, value in _json(folder / name).items() if value is not None
            }
    files = {path.stem: path for path in folder.glob("additional_chat_templates/*.jinja")}
    if (folder / "chat_template.jinja").is_file():
        files["default"] = folder / "chat_template.jinja"
    if not (files or config or (folder / _CONFIG).is_file()):
        if weights := sorted(path for path in folder.glob("*.gguf") if "mmproj" not in path.name):
            return read_gguf(weights[0])
        raise ConfigError(f"{source} has no {_CONFIG}, chat_template.jinja or GGUF file")
    info = from_config(config, source)
    templates = {name: read_text(path) for name, path in files.items()}
    return replace(info, templates=templates or info.templates, parameters=_parameters(folder))


def _parameters(folder: Path) -> int | None:
    """The model's size, from the headers of its safetensors files."""
    tensors: dict[str, Any] = {}
    try:
        for path in folder.glob("model*.safetensors"):
            with path.open("rb") as file:
                size = int.from_bytes(file.read(8), "little")
                tensors |= json.loads(file.read(min(size, _MAX_HEADER)))
        tensors.pop("__metadata__", None)
        if any(tensor["dtype"] in _PACKED_TYPES for tensor in tensors.values()):
            return None
        return sum(math.prod(tensor["shape"]) for tensor in tensors.values()) or None
    except (OSError, ValueError, TypeError, KeyError):  # the weights are not ours to judge
        return None


def _json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise ConfigError(f"{path} should hold a JSON object")
    return value


def from_config(config: Mapping[str, Any], source: str) -> ModelInfo:
    """The keys of a `tokenizer_config.json`."""
    named = {key: _token(value) for key, value in config.items() if key.endswith("_token")}
    named = {key: token for key, token in named.items() if token}
    try:
        added = (config.get("added_tokens_decoder") or {}).values()
        control = [token for token in added if token.get("special")]
        plain = [token for token in added if not token.get("special")]
        for key in ("additional_special_tokens", "extra_special_tokens"):
            more = config.get(key) or []
            control += more.values() if isinstance(more, dict) else more
        templates = config.get("chat_template") or {}
        if isinstance(templates, str):
            templates = {"default": templates}
        elif isinstance(templates, list):
            templates = {entry["name"]: entry["template"] for entry in templates}
        if not all(isinstance(template, str) for template in templates.values()):
            raise TypeError("a template is not a string")
    except (AttributeError, KeyError, TypeError) as error:
        raise ConfigError(f"{source}: bad chat_template or token list ({error!r})") from error
    return ModelInfo(
        source=source,
        templates=templates,
        bos=named.get("bos_token", ""),
        eos=named.get("eos_token", ""),
        adds_bos=config.get("add_bos_token"),
        special_tokens=named,
        control_tokens=frozenset(filter(None, (*map(_token, control), *named.values()))),
        added_tokens=frozenset(map(_token, plain)),
    )


def _token(value: object) -> str:
    value = value.get("content") if isinstance(value, dict) else value
    return value if isinstance(value, str) else ""


def recommended_sampling(source: str) -> dict[str, float]:
    """From a model's folder, a file in it, or its hub id. Empty if it recommends nothing."""
    path = Path(source).expanduser()
    try:
        if path.is_file():
            path = path.parent
        elif not path.is_dir():
            if not HUB_ID.fullmatch(source):
                return {}
            path = download(source, [_GENERATION_CONFIG], quiet=True)
        config = json.loads(read_text(path / _GENERATION_CONFIG))
    except (ConfigError, ValueError):
        return {}
    if not isinstance(config, dict):
        return {}
    return {key: config[key] for key in _SAMPLING_KEYS if type(config.get(key)) in (int, float)}
