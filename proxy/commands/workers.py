"""`--workers`: a parent process that holds the store, and the workers that it keeps running."""

import multiprocessing
import os
import shutil
import signal
import socket
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import uvicorn
from uvicorn.supervisors import Multiprocess

from proxy.settings import Settings
from proxy.store.memory import Shelf
from proxy.store.piped import Keeper, PipedStore


class StoreHandout:
    """uvicorn pickles its arguments for each worker. This one arrives as a `PipedStore`."""

    def __init__(self, settings: Settings) -> None:
        self._keeper = Keeper(Shelf(settings.store_bytes, settings.store_seconds))
        self._latest: Connection | None = None

    def __reduce__(self) -> tuple[Callable[[Connection], PipedStore], tuple[Connection]]:
        if self._latest:  # its worker has a copy by now
            self._latest.close()
        self._latest = self._keeper.connect()
        return PipedStore, (self._latest,)


class Supervisor(Multiprocess):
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


def end_with_parent(metrics_folder: str) -> None:
    """A parent that is killed cannot stop its workers or tidy up, so each worker watches it."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        shutil.rmtree(metrics_folder, ignore_errors=True)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
