"""One backend: which kind it is, and which models it has now."""

import asyncio
import time

from cachetools import LRUCache

from proxy.backends.base import Backend, ServedModel
from proxy.backends.link import Link
from proxy.backends.llamaswap import UpstreamLink
from proxy.backends.recognise import ADAPTERS, recognise
from proxy.errors import (
    BackendError,
    BackendTimeoutError,
    CallwrightError,
    NotFoundError,
    NotReadyError,
    UnreachableError,
)

_RECHECK_SECONDS = 1.0
# An open stream shows that the server is the same, and some cannot answer beside one.
_BUSY_RECHECK_SECONDS = 30.0
_MOST_UPSTREAMS = 256


class Server:
    """After an outage it has a new `Backend`, since any server may have come back on that port."""

    def __init__(self, link: Link | None, kind: str, backend: Backend | None = None) -> None:
        self.link = link
        self.active = 0  # completions that are running
        self._kind = kind
        self._backend = backend
        self._models: dict[str, ServedModel] = {}
        self._checked = float("-inf")
        self._was_ready = False
        self._refreshing: asyncio.Task[None] | None = None
        self._upstreams: LRUCache[str, Server] = LRUCache(_MOST_UPSTREAMS)

    @property
    def may_be_ollama(self) -> bool:
        return self._backend is None or self._backend.ollama_api

    def recheck(self) -> None:
        """Look again before the next turn."""
        self._checked = float("-inf")
        for upstream in self._upstreams.values():
            upstream.recheck()

    async def upstream(self, model: str) -> tuple[Backend, ServedModel]:
        """The server that llama-swap runs for a model. Asking starts it."""
        assert self.link is not None
        if model not in self._upstreams:
            self._upstreams[model] = Server(UpstreamLink(self.link, model), "auto")
        server = self._upstreams[model]
        backend, models = await server.current()
        assert isinstance(server.link, UpstreamLink)
        if model not in models:
            server.link.served_as = next(iter(models), model)
        return backend, models.get(server.link.served_as, ServedModel())

    async def current(self) -> tuple[Backend, dict[str, ServedModel]]:
        age = time.monotonic() - self._checked
        if age > (_BUSY_RECHECK_SECONDS if self.active else _RECHECK_SECONDS):
            if self._refreshing is None or self._refreshing.done():
                self._refreshing = asyncio.create_task(self._refresh())
                self._refreshing.add_done_callback(ignore_result)
            await asyncio.shield(self._refreshing)
        assert self._backend is not None
        return self._backend, self._models

    async def _refresh(self) -> None:
        try:
            await self._list_models()
        except UnreachableError as error:
            self._forget()
            if self._was_ready:
                raise
            raise NotReadyError(error.message) from error
        self._was_ready = True
        self._checked = time.monotonic()

    def _forget(self) -> None:
        self._backend = None
        self.recheck()

    async def _list_models(self) -> None:
        if self._backend is not None:
            try:
                self._models = await self._backend.models()
                return
            except CallwrightError as error:
                if self.link is None or not _suggests_another_server(error):
                    raise
        assert self.link is not None
        kind = await recognise(self.link) if self._kind == "auto" else self._kind
        backend = ADAPTERS[kind](self.link)
        self._models = await backend.models()
        self._backend = backend


def _suggests_another_server(error: CallwrightError) -> bool:
    """Something answered, but not as this kind of server does."""
    if isinstance(error, UnreachableError | BackendTimeoutError):
        return False
    return isinstance(error, BackendError | NotFoundError)


def ignore_result(task: "asyncio.Task[object]") -> None:
    """Whoever waited may have left, and asyncio logs an error that nobody fetched."""
    if not task.cancelled():
        task.exception()
