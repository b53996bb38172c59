"""A message's content, as typed parts.

One table reads the blocks of every dialect, since frameworks carry one provider's blocks into
another's requests. A block that is not in the table is never an error: a client sends its whole
history each time, so one refused block would end the conversation for good.
"""

import base64
import json
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from proxy.conversation import FoundTools, MediaKind, Part
from proxy.dialects import media
from proxy.dialects.fields import JsonObject, Notes, quoted
from proxy.errors import RequestError

_TEXTS = frozenset({"text", "input_text", "output_text", "summary_text", "reasoning_text"})
_REASONING = frozenset({"reasoning", "thinking", "redacted_thinking", "reasoning_content"})
# Where blocks keep their words, or further blocks.
_WORD_KEYS = (
    *("text", "refusal", "thinking", "reasoning", "reasoning_content", "summary"),
    *("content", "output", "outputs", "result", "results", "tool_references"),
    *("stdout", "stderr", "logs", "error", "error_code", "error_message"),
)
# Where a block that is new to us may keep words too. Its other strings may be ids or ciphertext.
_LIKELY_WORD_KEYS = frozenset(
    {*_WORD_KEYS, "title", "description", "message", "body", "value", "transcript", "code"}
)
# A block with nothing but these says nothing to a model.
_BOOKKEEPING_KEYS = frozenset({"type", "id", "index", "role", "status", "cache_control"})
_BOOKKEEPING_TYPES = frozenset(
    {"fallback", "mcp_tool_listing", "mcp_list_tools", "reasoning_deadline", "configuration_update"}
)


def first_value(block: JsonObject, *keys: str, default: object = None) -> object:
    """The value of the first of `keys` that holds anything."""
    return next((block[key] for key in keys if block.get(key)), default)


def first_text(block: JsonObject, *keys: str, default: str = "") -> str:
    return str(first_value(block, *keys, default=default))


def as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def as_object(value: object) -> JsonObject:
    """Empty for anything else."""
    return value if isinstance(value, dict) else {}


def objects_in(value: object) -> list[JsonObject]:
    return [entry for entry in as_list(value) if isinstance(entry, dict)]


def read_content(content: object, where: str, notes: Notes) -> tuple[Part, ...]:
    """A string, a block or a list of them."""
    if content is None:
        return ()
    if isinstance(content, str):
        return (content,)
    parts: list[Part] = []
    for block in as_list(content):
        if _is_malformed(block):
            raise RequestError(f"{where}: content must be a string or a list of text parts")
        parts += _read_block(block, notes)
    return tuple(parts)


def read_result(content: object, where: str, notes: Notes) -> tuple[Part, ...]:
    """A tool's result. Some clients send the tool's own JSON, where text or blocks belong."""
    if content is None or all(map(_is_block, as_list(content))):
        return read_content(content, where, notes)
    return (json.dumps(content, ensure_ascii=False),)


def _is_block(value: object) -> bool:
    if not isinstance(value, dict):
        return isinstance(value, str)
    return not _is_malformed(value) and ("type" in value or "text" in value)


def _is_malformed(block: object) -> bool:
    if not isinstance(block, dict):
        return not isinstance(block, str)
    return type_of(block) in _TEXTS and not isinstance(block.get("text"), str | None)


def read_text(content: object, notes: Notes) -> str:
    """All the words in a value of any shape."""
    return "\n".join(part for part in _read_block(content, notes) if isinstance(part, str))


def type_of(block: JsonObject, default: str = "text") -> str:
    return first_text(block, "type", default=default)


def is_reasoning(block: object) -> bool:
    return type_of(as_object(block)) in _REASONING


def is_redacted(block: object) -> bool:
    return type_of(as_object(block)) == "redacted_thinking"


def inner_parts(block: JsonObject, notes: Notes) -> list[Part]:
    """Whatever a block of any type holds for a model to read."""
    parts: list[Part] = []
    for key in _WORD_KEYS:
        if block.get(key):
            parts += _read_block(block[key], notes)
    return parts


def read_unknown(block: JsonObject, notes: Notes) -> list[Part]:
    kind = type_of(block, "untyped")
    if parts := inner_parts(block, notes) or list(_likely_words(block)):
        notes.add(f"the type {quoted(kind)} is unknown, so the model is shown only its text")
        return parts
    if kind in _BOOKKEEPING_TYPES or block.keys() <= _BOOKKEEPING_KEYS:
        notes.add(f"the type {quoted(kind)} holds nothing for the model, and is left out")
        return []
    notes.add(f"the type {quoted(kind)} is unknown and has no text, so the model is shown a note")
    return [f"[content of type {quoted(kind)} left out: it cannot be shown]"]


def _likely_words(value: object, key: str = "") -> Iterator[Part]:
    """At any depth, since a new block may wrap its text in anything."""
    if isinstance(value, list):
        for inner in value:
            yield from _likely_words(inner, key)
    elif isinstance(value, dict):
        is_text = value.get("type") == "text"  # as a document's source is, with its `data`
        for name, inner in value.items():
            yield from _likely_words(inner, "text" if is_text and name == "data" else name)
    elif isinstance(value, str) and value and key in _LIKELY_WORD_KEYS:
        yield value


def joined(parts: Iterable[Part], separator: str) -> tuple[Part, ...]:
    """Each run of texts as one text. The notes that stand for media stay apart."""
    merged: list[Part] = []
    for is_text, run in groupby(parts, lambda part: type(part) is str):
        if is_text:
            merged.append(separator.join(map(str, run)))
        else:
            merged += run
    return tuple(merged)


def _read_block(block: object, notes: Notes) -> Iterable[Part]:
    if isinstance(block, str):
        return [block]
    if isinstance(block, list):
        return [part for inner in block for part in _read_block(inner, notes)]
    if not isinstance(block, dict):
        return []
    kind = type_of(block)
    if kind in _TEXTS and isinstance(block.get("text"), str):
        return [block["text"]]
    return _READERS.get(kind, read_unknown)(block, notes)


def _media(kind: MediaKind, block: JsonObject) -> Part:
    """The data stands in the block itself, or in an object inside it."""
    holder = first_value(block, "source", "input_audio", f"{kind}_url", kind, default=block)
    if not isinstance(holder, dict):
        return media.inline(holder, kind)
    source = first_value(holder, "data", "base64", "url")
    if source is None and holder.get("file_id"):
        return media.remote(kind)
    return media.inline(source, kind, first_value(holder, "media_type", "mime_type", "mimeType"))


def _image(block: JsonObject, notes: Notes) -> list[Part]:
    return [_media("image", block)]


def _audio(block: JsonObject, notes: Notes) -> list[Part]:
    return [_media("audio", block)]


def _titled(block: JsonObject, keys: Iterable[str], body: Iterable[Part]) -> tuple[Part, ...]:
    head = [f"{key.capitalize()}: {block[key]}" for key in keys if _has_text(block, key)]
    return joined([*head, *body], "\n")


def _has_text(block: JsonObject, key: str) -> bool:
    return isinstance(block.get(key), str) and block[key] != ""


def _search_result(block: JsonObject, notes: Notes) -> Iterable[Part]:
    return _titled(block, ("title", "source", "url"), inner_parts(block, notes))


def _document(block: JsonObject, notes: Notes) -> Iterable[Part]:
    source = block.get("source")
    if not isinstance(source, dict):
        body = inner_parts(block, notes)
    elif source.get("type") == "text":
        body = list(_read_block(source.get("data"), notes))
    elif source.get("type") == "base64":
        body = [_file_text(first_text(source, "data"), notes)]
    else:
        body = inner_parts(source, notes)
    return _titled(block, ("title", "context"), body or [_unread_file(notes)])


def _file(block: JsonObject, notes: Notes) -> Iterable[Part]:
    file = block["file"] if isinstance(block.get("file"), dict) else block
    data = first_text(file, "file_data")
    body: list[Part]
    if data.startswith("data:image/"):
        body = [media.inline(data, "image")]
    elif data.startswith("data:audio/"):
        body = [media.inline(data, "audio")]
    else:
        body = [_file_text(data, notes)]
    return _titled(file, ("filename",), body)


def _file_text(data: str, notes: Notes) -> str:
    """A note for any file but one of UTF-8 text."""
    try:
        text = base64.b64decode(data.rpartition(",")[2]).decode("utf-8-sig")
    except ValueError:
        return _unread_file(notes)
    if not text or text.startswith("%PDF-"):
        return _unread_file(notes)
    return text


def _unread_file(notes: Notes) -> str:
    notes.add("a PDF, or another file that is not inline text, is left out: it cannot be read")
    return "[file left out: only text that is sent inline can be read]"


def _tool_reference(block: JsonObject, notes: Notes) -> Iterator[Part]:
    if name := first_value(block, "tool_name", "name"):
        yield FoundTools((str(name),))


_READERS: dict[str, Callable[[JsonObject, Notes], Iterable[Part]]] = {
    **dict.fromkeys(("image", "image_url", "input_image", "computer_screenshot"), _image),
    **dict.fromkeys(("audio", "audio_url", "input_audio"), _audio),
    **dict.fromkeys(("file", "input_file"), _file),
    **dict.fromkeys(("search_result", "web_search_result", "web_fetch_result"), _search_result),
    **dict.fromkeys(("refusal", "tool_search_tool_search_result", *_REASONING), inner_parts),
    "document": _document,
    "tool_reference": _tool_reference,
}
