"""A page with the latest turns: what the model saw, and what it said."""

import json
import os.path
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.resources import files
from itertools import pairwise

import jinja2
from starlette.requests import Request
from starlette.responses import Response

from proxy.events import Written
from proxy.prompt.guard import BREAK
from proxy.trace import Step, Trace

MAX_TURNS = 50
MAX_CHARS = 200_000  # of each text; the middle of a longer one is left out

_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'",
    "cache-control": "no-store",
    "x-content-type-options": "nosniff",
}

Piece = tuple[str, str]  # text, and its CSS class


def _clip(text: str) -> str:
    if len(text) <= MAX_CHARS:
        return text
    half = MAX_CHARS // 2
    return f"{text[:half]}\n[{len(text) - MAX_CHARS} characters left out]\n{text[-half:]}"


@dataclass(frozen=True)
class _Kept:
    trace: Trace  # without its long texts
    request: str
    seen_before: str
    new: str
    outputs: list[list[Piece]]


class Inspector:
    def __init__(self) -> None:
        self._turns: deque[_Kept] = deque(maxlen=MAX_TURNS)
        self._previous = ""

    def record(self, trace: Trace) -> None:
        request = trace.request.decode(errors="replace")
        if len(request) < MAX_CHARS:
            with suppress(ValueError, RecursionError):
                request = json.dumps(json.loads(request), indent=2, ensure_ascii=False)
        shared = len(os.path.commonprefix([self._previous, trace.prompt]))
        self._previous = trace.prompt or self._previous
        steps = [replace(step, added=_clip(step.added), output=Written()) for step in trace.steps]
        self._turns.appendleft(
            _Kept(
                replace(trace, request=b"", prompt="", steps=steps),
                _clip(request),
                _clip(trace.prompt[:shared]),
                _clip(trace.prompt[shared:]),
                [list(_coloured(step)) for step in trace.steps],
            )
        )

    @cached_property
    def _page(self) -> jinja2.Template:
        source = (files("proxy.api") / "inspector.html").read_text(encoding="utf-8")
        return jinja2.Environment(autoescape=True).from_string(source)

    async def page(self, request: Request) -> Response:
        turns = list(self._turns)
        wanted = request.query_params.get("turn")
        shown = next(
            (kept for kept in turns if kept.trace.id == wanted), turns[0] if turns else None
        )
        html = self._page.render(turns=turns, shown=shown, marked=_marked, limit=MAX_TURNS)
        return Response(html.encode(errors="replace"), headers=_HEADERS, media_type="text/html")


def _coloured(step: Step) -> Iterator[Piece]:
    text = str(step.output)
    if len(text) > MAX_CHARS:
        yield _clip(text), "text"
        return
    cuts = sorted({0, len(text), *(at for start, end, _ in step.spans for at in (start, end))})
    for start, end in pairwise(cuts):
        kinds = [kind for first, last, kind in step.spans if first <= start < last]
        yield text[start:end], kinds[-1] if kinds else "text"


def _marked(text: str, markers: re.Pattern[str] | None) -> Iterator[Piece]:
    """Control tokens apart from the rest, and a sign where the guard made one inert."""
    pattern = f"({markers.pattern}|{BREAK})" if markers else f"({BREAK})"
    for index, piece in enumerate(re.split(pattern, text)):
        yield piece, "" if index % 2 == 0 else "inert" if piece == BREAK else "token"
