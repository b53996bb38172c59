"""The inspector's page, its files, and the data that the page asks for."""

import asyncio
import secrets
from importlib.resources import files
from pathlib import PurePath

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from proxy.dialects.wire import dumps
from proxy.errors import NotFoundError
from proxy.models.registry import Registry
from proxy.observe.inspector.masking import Mask
from proxy.observe.inspector.recent_turns import (
    MAX_BYTES,
    MAX_TURNS,
    KeptTurn,
    LongTexts,
    RecentTurns,
    Snapshot,
)
from proxy.observe.observers import Observers
from proxy.server.access import INSPECTOR

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "cache-control": "no-store",
    "x-content-type-options": "nosniff",
}
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_MOST_WORDS = 8
_BELOW = INSPECTOR + "/{rest:path}"  # no such path may be relayed to the backend
_TURN = INSPECTOR + "/turns/{turn}"


def routes(registry: Registry, observers: Observers) -> list[Route]:
    if not registry.settings.inspector:
        return [Route(INSPECTOR, _is_off), Route(_BELOW, _is_off)]
    inspector = _Inspector(registry)
    observers.at_beginning.append(inspector.recent.begin)
    observers.at_end.append(inspector.recent.end)
    observers.afterwards.append(inspector.recent.note)
    return [
        Route(INSPECTOR, inspector.page),
        Route(INSPECTOR + "/page/{name}", inspector.file),
        Route(INSPECTOR + "/models", inspector.models),
        Route(INSPECTOR + "/turns", inspector.turns),
        Route(INSPECTOR + "/search", inspector.search),
        Route(_TURN, inspector.turn),
        Route(_TURN + "/prompts/{step}", inspector.prompt),
        Route(_TURN + "/request", inspector.request),
        Route(_TURN + "/reply", inspector.reply),
        Route(_BELOW, _is_unknown),
    ]


async def _is_off(_: Request) -> Response:
    raise NotFoundError("the inspector is off. Start with --inspector", code="not_found")


async def _is_unknown(_: Request) -> Response:
    raise _missing("such address")


def _missing(what: str) -> NotFoundError:
    return NotFoundError(f"the inspector has no {what}", code="not_found")


def _respond(body: bytes, media_type: str = "application/json") -> Response:
    return Response(body, headers=_HEADERS, media_type=media_type)


class _Inspector:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._settings = registry.settings
        self._mask = Mask(registry.settings)
        self._process = secrets.token_hex(4)  # revisions start again with each process
        folder = files("proxy.observe.inspector") / "page"
        self._files = {file.name: file.read_bytes() for file in folder.iterdir()}
        self.recent = RecentTurns(self._mask)

    async def page(self, request: Request) -> Response:
        """Its links are relative, so that it also works under another proxy's prefix."""
        depth = request.scope["raw_path"].count(b"/") - 1
        folder = b"../" * depth + b"inspector/page"
        return _respond(self._files["index.html"].replace(b"{folder}", folder), "text/html")

    async def file(self, request: Request) -> Response:
        name = request.path_params["name"]
        media_type = _MEDIA_TYPES.get(PurePath(name).suffix)
        if name not in self._files or not media_type:
            raise _missing("such file")
        return _respond(self._files[name], media_type)

    async def models(self, _: Request) -> Response:
        """For the sample request. `/v1/models` does not take a browser's password."""
        return _respond(dumps(await self._registry.names()))

    async def turns(self, request: Request) -> Response:
        """Every turn's id, and the rows that may have changed since the cursor `after`.

        The page polls. A stream would stay open, and hold up a shutdown for its grace period.
        """
        process, _, revision = request.query_params.get("after", "").partition("-")
        known = _number(revision) if process == self._process else 0
        turns = self.recent.turns()
        listing = {
            "cursor": f"{self._process}-{self.recent.revision}",
            "ids": [turn.id for turn in turns],
            "rows": [turn.row() for turn in turns if not 0 < turn.revision <= known],
            "service": {
                "needs_key": bool(self._settings.api_key),
                "workers": self._settings.workers,
                "max_turns": MAX_TURNS,
                "max_bytes": MAX_BYTES,
            },
        }
        return _respond(dumps(listing))

    async def search(self, request: Request) -> Response:
        """For each of `words`, the turns whose conversation or output holds it."""
        words = request.query_params.get("words", "").split()[:_MOST_WORDS]
        snapshots = {turn.id: turn.snapshot() for turn in self.recent.turns()}
        return _respond(dumps(await asyncio.to_thread(self._search, words, snapshots)))

    def _search(self, words: list[str], snapshots: dict[str, Snapshot]) -> list[list[str]]:
        found: list[list[str]] = [[] for _ in words]
        for turn_id, snapshot in snapshots.items():
            # Masked, or a key could be found out letter by letter.
            text = self._mask.text(snapshot.texts.main_prompt()).casefold()
            text += snapshot.output().casefold()
            for word, turns in zip(words, found, strict=True):
                if word.casefold() in text:
                    turns.append(turn_id)
        return found

    async def turn(self, request: Request) -> Response:
        turn = self._find(request)
        snapshot = turn.snapshot()
        head = dumps(turn.row() | {"kept": snapshot.texts.listing(), "later": turn.later})
        return _respond(head[:-1] + b"," + snapshot.detail[1:])  # two objects, joined

    async def prompt(self, request: Request) -> Response:
        texts = self._texts(request)
        step = request.path_params["step"]
        number = (texts.main_step or 0) if step == "main" else _number(step)
        if not 0 < number <= len(texts.prompts):
            raise _missing("prompt of such a step")

        def encoded() -> bytes:
            text = self._mask.text("".join(texts.prompts[number - 1]))
            markers = set(texts.markers.findall(text)) if texts.markers else set()
            return dumps({"text": text, "markers": sorted(markers)})

        return _respond(await asyncio.to_thread(encoded))

    async def request(self, request: Request) -> Response:
        if not (body := self._texts(request).request):
            raise _missing("body of this request")
        return _respond(await asyncio.to_thread(self._mask.request, body))

    async def reply(self, request: Request) -> Response:
        if not (body := self._texts(request).reply):
            raise _missing("copy of this reply")
        return _respond(self._mask.text(body.decode()).encode(), "text/plain")

    def _find(self, request: Request) -> KeptTurn:
        turn = self.recent.find(request.path_params["turn"].lower())
        if turn is None:
            raise _missing("such turn. It keeps only the latest, and none from before a restart")
        return turn

    def _texts(self, request: Request) -> LongTexts:
        return self._find(request).snapshot().texts


def _number(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        return 0
