"""`callwright serve`: one process, or a parent that holds the store and keeps workers running."""

import gc
import logging
import multiprocessing
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, cast

import uvicorn
from starlette.applications import Starlette
from uvicorn.supervisors import Multiprocess

from proxy.commands.discovery import resolve_backend
from proxy.errors import ConfigError
from proxy.models.registry import Registry
from proxy.observe.logs import configure_logging
from proxy.observe.metrics import METRICS_FOLDER
from proxy.server.access import INSPECTOR, is_loopback
from proxy.server.app import create_app
from proxy.server.connection import protocol
from proxy.settings import Settings
from proxy.settings.values import LOCAL_STORE, reachable_host
from proxy.store.base import Store
from proxy.store.memory import EntryCache, PipedStore, PipeServer
from proxy.store.opening import open_store

log = logging.getLogger("callwright")

# While a thread renders, the event loop gets the interpreter back after this long at most.
_SWITCH_SECONDS = 0.0005
_OBJECTS_BETWEEN_COLLECTIONS = 10_000  # Python's 700 are fewer than a few requests hold at once


def run(settings: Settings) -> int:
    configure_logging(settings.log_format == "json")
    settings = resolve_backend(settings, needs_model=False)
    Registry(settings).check_settings()
    open_store(settings)  # a mistake in its URL is reported here, and not by each worker
    listener = _listen(settings.host, settings.port)
    _announce(settings, *listener.getsockname()[:2])
    if settings.workers == 1:
        uvicorn.Server(_config(partial(_application, settings), settings)).run([listener])
    else:
        _run_workers(settings, listener)
    return 0


def _announce(settings: Settings, host: str, port: int) -> None:
    log.info("listening on %s/v1", _url(host, port))
    if settings.inspector:
        log.info("the inspector is at %s%s", _url(reachable_host(host), port), INSPECTOR)
    if not settings.api_key and not is_loopback(host):
        log.warning("listening beyond loopback with no --api-key: whoever reaches it can use it")


def _url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _run_workers(settings: Settings, listener: socket.socket) -> None:
    if settings.inspector:
        log.warning("each worker has an inspector of its own; use one worker to see every turn")
    store = cast(Store, _StoreForWorkers(settings)) if settings.store == LOCAL_STORE else None
    try:
        metrics_folder = tempfile.TemporaryDirectory(prefix="callwright-metrics-")
    except OSError as error:
        raise ConfigError(
            "workers add up their metrics in a temporary folder, and none is writable. Set TMPDIR"
        ) from error
    with metrics_folder as path:
        os.environ[METRICS_FOLDER] = path
        _Supervisor(
            _config(partial(_worker_application, settings, store), settings), listener
        ).run()


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host.strip("[]"), port), family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise ConfigError(
            f"cannot listen on {host}:{port}: {cause}. Choose another --port or --host"
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _config(make_app: Callable[[], Starlette], settings: Settings) -> uvicorn.Config:
    return uvicorn.Config(
        make_app,
        factory=True,
        workers=settings.workers,
        log_config=None,
        access_log=False,
        server_header=False,
        date_header=False,  # a relayed reply has the backend's
        proxy_headers=False,
        http=protocol(settings),
        ws="none",
        timeout_keep_alive=75,  # longer than the clients' and nginx's, so that they close first
        timeout_graceful_shutdown=settings.grace_period,
        timeout_worker_healthcheck=60,  # a worker that starts on a busy machine is not hung
    )


def _application(settings: Settings, store: Store | None = None) -> Starlette:
    sys.setswitchinterval(_SWITCH_SECONDS)
    app = create_app(settings, store=store)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    gc.freeze()  # the modules are here to stay, so collections need not walk them
    return app


def _worker_application(settings: Settings, store: Store | None) -> Starlette:
    configure_logging(settings.log_format == "json")
    _end_with_parent(os.environ[METRICS_FOLDER])
    return _application(settings, store)


class _StoreForWorkers:
    """uvicorn pickles its arguments for each worker. This one arrives as a `PipedStore`."""

    def __init__(self, settings: Settings) -> None:
        self._server = PipeServer(EntryCache(settings.store_bytes, settings.store_seconds))
        self._latest: Connection | None = None

    def __reduce__(self) -> tuple[Callable[[Connection], PipedStore], tuple[Connection]]:
        if self._latest:  # its worker has a copy by now
            self._latest.close()
        self._latest = self._server.connect()
        return PipedStore, (self._latest,)


class _Supervisor(Multiprocess):
    def __init__(self, config: uvicorn.Config, listener: socket.socket) -> None:
        super().__init__(config, [listener])
        # uvicorn looks at its signals only twice a second.
        signal.signal(signal.SIGTERM, self._stop_at_once)

    def _stop_at_once(self, *_: Any) -> None:
        # In a thread, because the signal may have interrupted the holder of the event's lock.
        threading.Thread(target=self.should_exit.set).start()

    def keep_subprocess_alive(self) -> None:
        # While we hold a worker's end of its pipe, one that dies as it is pinged seems only slow.
        for process in self.processes:
            process.child_conn.close()
        super().keep_subprocess_alive()

    def terminate_all(self) -> None:
        # While any process has the listener open, new clients wait on it and are not refused.
        for listener in self.sockets:
            listener.close()
        super().terminate_all()


def _end_with_parent(metrics_folder: str) -> None:
    """A parent that is killed cannot stop its workers or tidy up, so each worker watches it."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        shutil.rmtree(metrics_folder, ignore_errors=True)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
