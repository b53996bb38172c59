"""The embedded engine as a backend: a model run in this process, one request at a time."""

import asyncio
import importlib.util
import logging
import threading
from collections.abc import AsyncGenerator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from proxy.backends.base import Completion, Finish, ModelSummary, Piece, ServedModel
from proxy.errors import BackendError, CallwrightError, ConfigError, NotReadyError
from proxy.models.info import Abilities, ModelInfo
from proxy.models.sources import download, load_source

if TYPE_CHECKING:
    from proxy.backends.engine import Engine

log = logging.getLogger("callwright")

_MODEL_FILES = ["*.json", "*.safetensors", "*.jinja", "*.txt", "*.model", "*.tiktoken"]
_ABILITIES = Abilities(constraints=True, logprobs=True, counts_cached=True)


def require_local_extra() -> None:
    if not all(map(importlib.util.find_spec, ("torch", "transformers", "llguidance"))):
        raise ConfigError(
            "with no --backend the model runs in this process, which needs the extra `local`. "
            'In a clone of callwright, run: pip install ".[local]". '
            "If you already run a server, give its address: --backend http://127.0.0.1:8080"
        )


class Embedded:
    kind = "embedded"
    ollama_api = False

    def __init__(self, source: str) -> None:
        require_local_extra()
        self._source = source
        self._worker = ThreadPoolExecutor(1, "engine")
        self._loading: Future[Engine] = Future()
        # A daemon, so that Ctrl-C does not wait for a download.
        threading.Thread(target=self._load, daemon=True).start()

    def _load(self) -> None:
        try:
            folder = Path(self._source).expanduser()
            if folder.is_file():
                raise ConfigError(
                    f"{folder} is a file. Run a GGUF file with llama-server or Ollama"
                )
            if not folder.is_dir():
                log.info("fetching %s, unless it is in the cache", self._source)
                folder = download(self._source, _MODEL_FILES)
            from proxy.backends.engine import Engine  # importing torch takes seconds

            self._loading.set_result(Engine(folder))
        except Exception as error:
            message = error.message if isinstance(error, CallwrightError) else repr(error)
            self._loading.set_exception(ConfigError(f"cannot load {self._source}: {message}"))

    def _engine(self) -> "Engine":
        if not self._loading.done():
            raise NotReadyError(f"{self._source} is still loading")
        return self._loading.result()

    async def models(self) -> dict[str, ServedModel]:
        self._engine()
        return {self._source: ServedModel()}

    def unlisted(self, model: str) -> None:
        return None

    async def summaries(self) -> dict[str, ModelSummary]:
        return {self._source: ModelSummary({}, self._engine().info.context, _ABILITIES)}

    async def abilities(self, model: str) -> Abilities:
        return _ABILITIES

    async def describe(self, model: str) -> ModelInfo:
        engine = self._engine()
        return engine.info.over(await asyncio.to_thread(load_source, str(engine.folder)))

    async def is_loaded(self, request: Completion) -> bool:
        return self._loading.done()

    async def count(self, request: Completion) -> int | None:
        return len(await asyncio.to_thread(self._engine().encode, request))

    async def complete(self, request: Completion) -> AsyncGenerator[Piece, None]:
        engine, loop = self._engine(), asyncio.get_running_loop()
        pieces: asyncio.Queue[Piece | Exception] = asyncio.Queue()
        cancelled = threading.Event()

        def work() -> None:
            try:
                for piece in engine.generate(request, cancelled):
                    loop.call_soon_threadsafe(pieces.put_nowait, piece)
            except Exception as error:
                loop.call_soon_threadsafe(pieces.put_nowait, error)

        self._worker.submit(work)
        try:
            while True:
                piece = await pieces.get()
                if isinstance(piece, CallwrightError):
                    raise piece
                if isinstance(piece, Exception):
                    raise BackendError(f"the embedded engine failed: {piece!r}") from piece
                yield piece
                if isinstance(piece, Finish):
                    return
        finally:
            cancelled.set()
