"""Whether the process is up, and whether it can serve a model."""

import asyncio
import logging

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from proxy.dialects.wire import json_response
from proxy.errors import CallwrightError, NotReadyError
from proxy.models.registry import Registry

log = logging.getLogger("callwright")

_WAIT_SECONDS = 0.5
_READY_SECONDS = 5


def routes(registry: Registry) -> list[Route]:
    async def health(_: Request) -> Response:
        return json_response({"status": "ok"})

    async def ready(_: Request) -> Response:
        try:
            await asyncio.wait_for(registry.check(), _READY_SECONDS)
        except TimeoutError as error:
            raise NotReadyError("the backend does not answer") from error
        except CallwrightError as error:
            raise NotReadyError(error.message) from error
        return json_response({"status": "ready"})

    return [Route("/health", health), Route("/ready", ready)]


async def await_backend(registry: Registry) -> None:
    """Say what is there as soon as it is, and each new reason why it is not."""
    said = ""
    while True:
        try:
            await registry.check()
        except CallwrightError as error:
            if error.message != said:
                said = error.message
                log.warning("not ready: %s", said)
            await asyncio.sleep(_WAIT_SECONDS)
        else:
            log.info("ready: %s", ", ".join(await registry.names()))
            return
