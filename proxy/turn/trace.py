"""The record of one turn, for the log line, the metrics and the inspector."""

import re
import secrets
import time
from collections import Counter
from dataclasses import dataclass, field

from proxy.backends.base import Usage


class Written:
    """Text that comes a token at a time. A list of the tokens would take ten times the memory."""

    def __init__(self) -> None:
        self._bytes = bytearray()

    def add(self, text: str) -> None:
        self._bytes += text.encode(errors="surrogatepass")

    def __str__(self) -> str:
        return self._bytes.decode(errors="surrogatepass")


@dataclass
class Step:
    """One request to the backend."""

    purpose: str
    added: str  # what callwright put after the prompt
    constrained: bool
    output: Written = field(default_factory=Written)
    spans: list[tuple[int, int, str]] = field(default_factory=list)  # of the output, by kind
    seconds: float = 0.0


@dataclass
class Trace:
    route: str = ""
    id: str = field(default_factory=lambda: "req_" + secrets.token_hex(8))
    started: float = field(default_factory=time.monotonic)
    request: bytes = b""
    model: str = ""
    format: str = ""
    prompt: str = ""
    markers: re.Pattern[str] | None = None  # finds the prompt's control tokens
    notes: list[str] = field(default_factory=list)  # adaptations and mending, in order
    steps: list[Step] = field(default_factory=list)
    calls: Counter[str] = field(default_factory=Counter)  # parsed, mended, failed
    usage: Usage = field(default_factory=Usage)
    first_token: float | None = None  # seconds after the start
    seconds: float = 0.0
    outcome: str = "disconnected"  # until it is a finish reason or an error's code
    status: int = 499

    def elapsed(self) -> float:
        return time.monotonic() - self.started
