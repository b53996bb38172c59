"""One backend: which kind it is, and which models it has now."""

import asyncio
import time

from proxy.backends.base import Backend
from proxy.backends.link import Link
from proxy.backends.recognise import ADAPTERS, recognise
from proxy.errors import BackendError, NotFoundError, NotReadyError, UnreachableError

_RECHECK_SECONDS = 1.0
# An open stream shows that the server is the same, and some cannot answer beside one.
_BUSY_RECHECK_SECONDS = 30.0


class Server:
    def __init__(self, link: Link | None, kind: str, backend: Backend | None = None) -> None:
        self.link = link
        self.active = 0  # turns that are running
        self._kind = kind
        self._backend = backend
        self._models: dict[str, str] = {}
        self._checked = float("-inf")
        self._was_ready = False
        self._refreshing: asyncio.Task[None] | None = None

    def doubt(self) -> None:
        """Look again before the next turn."""
        self._checked = float("-inf")

    async def current(self) -> tuple[Backend, dict[str, str]]:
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
            try:
                await self._list_models(anew=self._backend is None)
            except (BackendError, NotFoundError) as error:
                if type(error) not in (BackendError, NotFoundError) or not self._was_ready:
                    raise
                await self._list_models(anew=True)  # another kind of server may have the port now
        except UnreachableError as error:
            if self._was_ready:
                raise
            raise NotReadyError(error.message) from error
        self._was_ready = True
        self._checked = time.monotonic()

    async def _list_models(self, *, anew: bool) -> None:
        backend = self._backend
        try:
            if self.link and (anew or not self._was_ready):
                kind = await recognise(self.link) if self._kind == "auto" else self._kind
                backend = ADAPTERS[kind](self.link)
            assert backend is not None
            self._models = await backend.models()
        except (KeyError, TypeError, AttributeError) as error:
            raise BackendError(f"the backend's list of models is unreadable: {error!r}") from error
        self._backend = backend


def ignore_result(task: "asyncio.Task[object]") -> None:
    """Whoever waited may have left, and asyncio logs an error that nobody fetched."""
    if not task.cancelled():
        task.exception()
