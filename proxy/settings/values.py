"""Settings' values as people type them. No message quotes a value, which may hold a secret."""

import json
import re
from decimal import Decimal
from typing import Any
from urllib.parse import SplitResult, urlsplit

AUTO_BACKEND = "auto"
LOCAL_STORE = "local"
NO_STORE = "off"

_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?([kmg])(?:i?b|i)?", re.IGNORECASE)
_HOW_TO_WRITE_A_SIZE = "it should be a whole number, or a size such as 32k or 64M"
_UNITS = {"k": 1 << 10, "m": 1 << 20, "g": 1 << 30}

# Valkey speaks Redis's protocol, and the client knows it by Redis's names.
_STORE_SCHEMES = {
    "redis": "redis",
    "rediss": "rediss",
    "valkey": "redis",
    "valkeys": "rediss",
    "unix": "unix",
}


def any_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def switch(value: object) -> str:
    """People also write `true` and `false` where `on` and `off` are among the choices."""
    word = str(value).strip().lower()
    return {"true": "on", "false": "off"}.get(word, word)


def size(value: object) -> object:
    """`32k` is 32,768, since both contexts and memory are counted in powers of two."""
    if isinstance(value, bool):
        raise ValueError(_HOW_TO_WRITE_A_SIZE)
    if not isinstance(value, str):
        return value
    if match := _SIZE.fullmatch(value.strip()):
        return int(Decimal(match[1]) * _UNITS[match[2].lower()])
    if re.search(r"[^\d\s_.+-]", value):
        raise ValueError(_HOW_TO_WRITE_A_SIZE)
    return value


def comma_separated(value: object) -> object:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return [value] if isinstance(value, int) else value


def json_text(value: object) -> object:
    return json.loads(value) if isinstance(value, str) else value


def backend_place(text: str) -> str:
    return AUTO_BACKEND if any_case(text) == AUTO_BACKEND else server_root(text)


def server_root(url: str) -> str:
    url = url.strip()
    parts = _split(url if "://" in url else f"http://{url}")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("it should look like http://127.0.0.1:8080")
    if parts.username or parts.query or parts.fragment:
        raise ValueError("it may have no user, password or query; use backend_api_key for a key")
    path = parts.path.rstrip("/")
    if path.lower().endswith("/v1"):
        path = path[: -len("/v1")]
    return f"{parts.scheme}://{parts.netloc}{path}"


def reachable_host(host: str) -> str:
    """Where a client on this machine finds a listener, since none can open "any address"."""
    host = host.strip("[]")
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)


def store_place(value: object) -> str:
    word = switch(value)
    if word in (LOCAL_STORE, "on"):
        return LOCAL_STORE
    if word == NO_STORE:
        return NO_STORE
    scheme, separator, rest = str(value).strip().partition("://")
    if not separator or scheme.lower() not in _STORE_SCHEMES:
        raise ValueError("it should be local, off, or a URL such as redis://127.0.0.1:6379")
    url = f"{_STORE_SCHEMES[scheme.lower()]}://{rest}"
    parts = _split(url)
    # A slash in a password ends the host early, and leaves the real host after it.
    if "@" in parts.path + parts.query + parts.fragment:
        raise ValueError("the password in the URL must be percent-encoded")
    return url


def _split(url: str) -> SplitResult:
    refusal = ValueError("the URL's host or port cannot be read")
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise refusal from None
    if port == 0:
        raise refusal
    return parts


def own_key(text: str) -> str:
    key = _header_value(text)
    if not key:
        raise ValueError("it is empty. Leave the setting out to have no key")
    return key


def backend_key(text: str) -> str:
    key = _header_value(text)
    if not key.isascii():
        raise ValueError("it cannot be sent in a header, since it has a character outside ASCII")
    return key


def _header_value(text: str) -> str:
    """A key from a file brings the file's line end, and perhaps its byte order mark."""
    key = text.removeprefix("\ufeff").strip()
    if not key.isprintable():
        raise ValueError("it cannot be sent in a header: it has a line break or hidden character")
    return key


def sampling_options(options: dict[str, Any]) -> dict[str, Any]:
    for key, value in options.items():
        numeric = key in ("temperature", "seed") or key.endswith(("_p", "_k", "_penalty"))
        if numeric and type(value) not in (int, float):
            raise ValueError(f"{key} should be a number")
        if key in ("stop", "max_tokens"):
            raise ValueError(f"{key} is no sampling option; it belongs in the request")
    return options
