"""Reads a GGUF file's metadata, and nothing of its weights."""

import math
import mmap
import re
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from proxy.errors import ConfigError
from proxy.models.info import ModelInfo

MAGIC = b"GGUF"

_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_LENGTH = struct.Struct("<Q")
_CONTROL, _USER_DEFINED = 3, 4
_PARAMETERS = "general.parameter_count"
_SIZE_LABEL = re.compile(r"(?:(\d+)x)?(\d+(?:\.\d+)?)([KMBT])\b")  # 362M, 8x7B, 30B-A3B
_SCALES = {"K": 10**3, "M": 10**6, "B": 10**9, "T": 10**12}
_KEPT_ARRAYS = ("tokenizer.ggml.tokens", "tokenizer.ggml.token_type")
_TEMPLATE = "tokenizer.chat_template"
_MAX_ITEMS = 1 << 22  # the largest vocabularies have a quarter of a million tokens
_MAX_STRING = 1 << 26
_MAX_RANK = 8


class _GgufHeader:
    def __init__(self, data: mmap.mmap) -> None:
        self.data = data
        self.at = len(MAGIC)

    def read(self) -> dict[str, Any]:
        version, tensors, count = self._unpack("IQQ")
        if version not in (2, 3):
            raise ValueError(f"version {version} is not 2 or 3")
        metadata = {}
        for _ in range(self._bounded(count)):
            key = self._strings(1)[0]
            metadata[key] = self._value(self._unpack("I")[0], keep=key in _KEPT_ARRAYS)
        if tensors and "split.count" not in metadata:  # a part of a model has only some of them
            sizes = (self._tensor_size() for _ in range(self._bounded(tensors)))
            metadata.setdefault(_PARAMETERS, sum(sizes))
        return metadata

    def _tensor_size(self) -> int:
        self._strings(1, keep=False)
        (rank,) = self._unpack("I")
        if rank > _MAX_RANK:
            raise ValueError(f"it has a tensor of {rank} dimensions")
        *shape, _kind, _offset = self._unpack(f"{rank}QIQ")
        return int(math.prod(shape))

    def _bounded(self, count: int) -> int:
        if count > min(_MAX_ITEMS, len(self.data) - self.at):
            raise ValueError(f"it claims {count} items")
        return count

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from("<" + layout, self.data, self.at)
        self.at += struct.calcsize("<" + layout)
        return values

    def _value(self, kind: int, *, keep: bool, depth: int = 0) -> Any:
        if kind == _STRING:
            return self._strings(1)[0]
        if kind in _SCALARS:
            return self._unpack(_SCALARS[kind])[0]
        if kind != _ARRAY or depth > 4:
            raise ValueError(f"it has a value of unknown type {kind}")
        kind, count = self._unpack("IQ")
        self._bounded(count)
        if kind == _STRING:
            return self._strings(count, keep=keep)
        if kind in _SCALARS:
            return self._unpack(f"{count}{_SCALARS[kind]}")
        return [self._value(kind, keep=False, depth=depth + 1) for _ in range(count)]

    def _strings(self, count: int, *, keep: bool = True) -> list[str]:
        data, at, found = self.data, self.at, []
        for _ in range(count):
            (size,) = _LENGTH.unpack_from(data, at)
            at += 8 + size
            if size > _MAX_STRING or at > len(data):
                raise ValueError("a string runs past the end")
            if keep:
                found.append(data[at - size : at].decode(errors="replace"))
        self.at = at
        return found


def read_gguf(path: Path) -> ModelInfo:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if data[: len(MAGIC)] != MAGIC:
                raise ValueError("it does not begin with GGUF")
            return from_metadata(_GgufHeader(data).read(), f"GGUF file {path}")
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    except struct.error as error:
        raise ConfigError(f"{path} is a damaged GGUF file: it ends inside its header") from error
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{path} is a damaged GGUF file: {error}") from error


def from_metadata(metadata: Mapping[str, Any], source: str) -> ModelInfo:
    """GGUF keys, as a file or Ollama gives them."""
    tokens = metadata.get("tokenizer.ggml.tokens") or []
    kinds = metadata.get("tokenizer.ggml.token_type") or []
    bos_id, eos_id = (metadata.get(f"tokenizer.ggml.{end}_token_id") for end in ("bos", "eos"))
    typed = list(zip(tokens, kinds, strict=False))
    architecture = str(metadata.get("general.architecture", ""))
    return ModelInfo(
        source=source,
        templates=_templates(metadata),
        bos=_token(tokens, bos_id),
        eos=_token(tokens, eos_id),
        bos_id=bos_id,
        eos_id=eos_id,
        adds_bos=metadata.get("tokenizer.ggml.add_bos_token", _adds_bos_by_default(metadata)),
        control_tokens=frozenset(token for token, kind in typed if kind == _CONTROL),
        added_tokens=frozenset(token for token, kind in typed if kind == _USER_DEFINED),
        parameters=_parameters(metadata),
        vocabulary_size=len(tokens) or metadata.get(f"{architecture}.vocab_size"),
        architecture=architecture,
        name=str(metadata.get("general.name", "")),
        context=metadata.get(f"{architecture}.context_length"),
    )


def _templates(metadata: Mapping[str, Any]) -> dict[str, str]:
    templates = {}
    for key, value in metadata.items():
        if key.startswith(_TEMPLATE) and isinstance(value, str) and value:
            name = key.removeprefix(_TEMPLATE).removeprefix(".")
            templates[name or "default"] = value
    return templates


def _adds_bos_by_default(metadata: Mapping[str, Any]) -> bool | None:
    """llama.cpp does for SentencePiece and for Llama 3's tokenizer. Of others nothing is known."""
    if metadata.get("tokenizer.ggml.model") == "llama":
        return True
    if metadata.get("tokenizer.ggml.pre") in ("llama-bpe", "llama3", "tekken"):
        return True
    return None


def _token(tokens: list[str], number: int | None) -> str:
    if number is None or not 0 <= number < len(tokens):
        return ""
    return tokens[number]


def _parameters(metadata: Mapping[str, Any]) -> int | None:
    count = metadata.get(_PARAMETERS)
    if isinstance(count, int) and count > 0:
        return count
    label = _SIZE_LABEL.match(str(metadata.get("general.size_label", "")))
    if label is None:
        return None
    experts, size, scale = label.groups("1")
    return round(int(experts) * float(size) * _SCALES[scale])
