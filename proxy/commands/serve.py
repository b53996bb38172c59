"""`callwright serve`."""

import gc
import logging
import os
import socket
import sys
import tempfile
from typing import Any

import uvicorn
from starlette.applications import Starlette
from uvicorn.supervisors import Multiprocess

from proxy.api.access import is_loopback
from proxy.api.observe import METRICS_FOLDER, configure_logging
from proxy.app import create_app
from proxy.errors import ConfigError
from proxy.registry import Registry
from proxy.settings import Settings

log = logging.getLogger("callwright")

_HANDOVER = "_CALLWRIGHT_WORKER_SETTINGS"
# While a thread renders, the event loop gets the interpreter back after this long at most.
_SWITCH_SECONDS = 0.0005


def run(settings: Settings) -> int:
    configure_logging(settings.log_format == "json")
    Registry(settings).check_settings()
    listener = _listen(settings.host, settings.port)
    host, port = listener.getsockname()[:2]
    log.info("listening on http://%s:%d/v1", f"[{host}]" if ":" in host else host, port)
    if not settings.api_key and not is_loopback(host):
        log.warning("listening beyond loopback with no --api-key: whoever reaches it can use it")
    if settings.workers == 1:
        uvicorn.Server(_config(_application(settings), settings)).run([listener])
        return 0
    if settings.inspector:
        log.warning("each worker has an inspector of its own; use one worker to see every turn")
    with tempfile.TemporaryDirectory(prefix="callwright-metrics-") as folder:
        os.environ[METRICS_FOLDER] = folder
        os.environ[_HANDOVER] = settings.model_dump_json(exclude_unset=True)
        config = _config(f"{__name__}:worker_application", settings)
        Multiprocess(config, sockets=[listener]).run()
    return 0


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


def _config(app: Any, settings: Settings) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        factory=isinstance(app, str),
        workers=settings.workers,
        log_config=None,
        access_log=False,
        server_header=False,
        date_header=False,  # a relayed reply has the backend's
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=75,  # longer than the clients' and nginx's, so that they close first
        timeout_graceful_shutdown=settings.grace_period,
    )


def _application(settings: Settings) -> Starlette:
    sys.setswitchinterval(_SWITCH_SECONDS)
    app = create_app(settings)
    gc.freeze()  # the modules are here to stay, so collections need not walk them
    return app


def worker_application() -> Starlette:
    settings = Settings.model_validate_json(os.environ[_HANDOVER])
    configure_logging(settings.log_format == "json")
    return _application(settings)
