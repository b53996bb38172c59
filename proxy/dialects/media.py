"""Pictures and sounds in a request. Only inline data is passed on, so nobody fetches an address.

A piece of media that cannot be used is an error only in the message that is to be answered, where
its sender can still correct it. Anywhere else it becomes a short note, so no history is
refused.
"""

import binascii
import math
import re
from dataclasses import replace
from urllib.parse import unquote

from proxy.conversation import Conversation, Media, MediaKind, Message, Part, to_be_answered
from proxy.dialects.fields import Notes
from proxy.errors import RequestError
from proxy.settings import Settings

_ADDRESS = re.compile(r"[a-z][a-z0-9+.-]{0,30}:", re.IGNORECASE)
_DATA_URL = re.compile(r"data:([^;,]{0,100})[^,]{0,200};base64,", re.IGNORECASE)
_MEDIA_TYPE = re.compile(r"(image|audio)/[a-z0-9.+-]{1,60}")
_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    "audio/wav": re.compile(rb"RIFF....WAVE", re.DOTALL),
    "audio/flac": re.compile(rb"fLaC"),
}
_USUAL_TYPES = {"image": "image/png", "audio": "audio/mpeg"}
_STANDARD_ALPHABET = str.maketrans("-_", "+/", " \t\r\n")


class Unusable(str):
    """The note that stands for a piece of media, which is safe wherever text is."""

    problem: str

    def __new__(cls, kind: MediaKind, reason: str, cure: str = "") -> "Unusable":
        note = super().__new__(cls, f"[{kind} left out: {reason}]")
        note.problem = f"{kind} cannot be used: {reason}{cure}"
        return note


def remote(kind: MediaKind) -> Unusable:
    cure = ". callwright fetches nothing, so send the data inline, as base64 or a data: URL"
    return Unusable(kind, "it was given by its address or id", cure)


def inline(source: object, kind: MediaKind = "image", media_type: object = "") -> Media | Unusable:
    """`source` is bare base64 or a `data:` URL."""
    if not isinstance(source, str) or not source:
        return Unusable(kind, "it has no data")
    data = source.strip()
    if header := _DATA_URL.match(data):
        media_type, data = header[1], data[header.end() :]
    elif data[:5].lower() == "data:":
        return Unusable(kind, "its data: URL is not in base64")
    elif _ADDRESS.match(data):
        return remote(kind)
    try:
        data, start = _checked(data)
    except ValueError:
        return Unusable(kind, "its data is not valid base64")
    return Media(kind, _media_type(kind, start, str(media_type)), data)


def _checked(data: str) -> tuple[str, bytes]:
    """Base64 as every server takes it, from any of its usual spellings, and its first bytes."""
    bare = unquote(data).translate(_STANDARD_ALPHABET).rstrip("=")
    padded = bare + "=" * (-len(bare) % 4)
    decoded = binascii.a2b_base64(padded, strict_mode=True)
    if not decoded:
        raise ValueError("no data")
    return padded, decoded[:16]


def _media_type(kind: MediaKind, start: bytes, declared: str) -> str:
    for media_type, signature in _SIGNATURES.items():
        if media_type.startswith(kind) and signature.match(start):
            return media_type
    declared = declared.strip().lower()
    if declared.startswith(kind) and _MEDIA_TYPE.fullmatch(declared):
        return declared
    return _USUAL_TYPES[kind]


def admit(conversation: Conversation, settings: Settings) -> Conversation:
    """Hold a conversation's media to the limits."""
    messages = conversation.messages
    if all(type(part) is str for message in messages for part in message.parts):
        return conversation
    messages = tuple(_without_large(message, settings.max_image_bytes) for message in messages)
    if latest := to_be_answered(messages):
        _refuse_faults(latest, settings.max_images)
    messages = _without_oldest(messages, settings.max_images, latest)
    notes = Notes(conversation.notes)
    for message in messages:
        for part in message.parts:
            if isinstance(part, Unusable):
                notes.add(f"the model is shown a note: {part}")
    return replace(conversation, messages=messages, notes=notes.all())


def _without_large(message: Message, limit: int) -> Message:
    def checked(part: Part) -> Part:
        if isinstance(part, Media) and _size(part) > limit:
            return Unusable(part.kind, f"it is larger than max_image_bytes ({limit})")
        return part

    return replace(message, parts=tuple(map(checked, message.parts)))


def _size(media: Media) -> int:
    return len(media.data) * 3 // 4 - media.data[-2:].count("=")


def _refuse_faults(message: Message, most: int) -> None:
    for part in message.parts:
        if isinstance(part, Unusable):
            raise RequestError(f"the latest user message's {part.problem}")
    if len(message.media) > most:
        raise RequestError(
            f"the latest user message has more images and sounds than max_images ({most})"
        )


def _without_oldest(
    messages: tuple[Message, ...], most: int, latest: Message | None
) -> tuple[Message, ...]:
    count = sum(len(message.media) for message in messages)
    if count <= most:
        return messages
    # Each one that goes changes the prompt's start, which the server must then read again.
    # So they go a batch at a time, and not one at every step.
    batch = max(most // 2, 1)
    surplus = math.ceil((count - most) / batch) * batch
    kept = []
    for message in messages:
        parts = list(message.parts)
        for at, part in enumerate(parts):
            if surplus and isinstance(part, Media) and message is not latest:
                parts[at] = Unusable(part.kind, f"newer ones fill max_images ({most})")
                surplus -= 1
        kept.append(replace(message, parts=tuple(parts)))
    return tuple(kept)
