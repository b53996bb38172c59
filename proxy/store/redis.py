"""A store that replicas share, on a Redis or Valkey server. The server bounds its own size."""

import asyncio
import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from proxy.errors import ConfigError
from proxy.store.base import StoreError

log = logging.getLogger("callwright")

_PREFIX = "callwright:"
_CONNECTIONS = 16
_TIMEOUT_SECONDS = 1
_REST_SECONDS = 2  # after a time-out, so that a silent server does not delay every request

Command = tuple[str | bytes | int, ...]


class RedisStore:
    def __init__(self, url: str, max_seconds: int) -> None:
        parts = urlsplit(url)
        self._address = parts.netloc.rpartition("@")[2] or parts.path  # without the password
        self._max_seconds = max_seconds
        self._resting_until = 0.0
        self._trouble = ""
        try:
            pool = BlockingConnectionPool.from_url(
                url,
                max_connections=_CONNECTIONS,
                protocol=2,
                # A server that has restarted has closed the connections in the pool.
                retry=Retry(NoBackoff(), 1, (exceptions.ConnectionError,)),
            )
            pool.make_connection()  # type: ignore[no-untyped-call]  # it only checks the options
        except (TypeError, ValueError, exceptions.RedisError) as error:
            raise ConfigError("bad setting: store: the URL has an option that is wrong") from error
        self._client = Redis.from_pool(pool)

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return await self._run(("GETEX", _name(key), "EX", self._max_seconds) for key in keys)

    async def put(self, entries: Mapping[str, bytes]) -> None:
        await self._run(
            ("SET", _name(key), value, "EX", self._max_seconds) for key, value in entries.items()
        )

    async def delete(self, key: str) -> bool:
        return await self._run([("DEL", _name(key))]) == [1]

    async def close(self) -> None:
        await self._client.aclose()

    async def _run(self, commands: Iterable[Command]) -> list[Any]:
        if time.monotonic() < self._resting_until:
            raise self._failure(self._trouble)
        batch = self._client.pipeline(transaction=False)
        for command in commands:
            batch.execute_command(*command)
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                answers: list[Any] = await batch.execute(raise_on_error=False)
        except (TimeoutError, exceptions.TimeoutError) as error:
            self._resting_until = time.monotonic() + _REST_SECONDS
            raise self._failure("does not answer") from error
        except exceptions.AuthenticationError as error:
            raise self._failure("refuses the user or password in the URL") from error
        except (OSError, exceptions.RedisError) as error:
            raise self._failure("cannot be reached") from error
        for answer in answers:
            if isinstance(answer, exceptions.RedisError):
                # Only its kind, since the text of an error can quote the entry.
                raise self._failure(f"refuses a command ({type(answer).__name__})")
        if self._trouble:
            log.info("the store at %s answers again", self._address)
            self._trouble = ""
        return answers

    def _failure(self, trouble: str) -> StoreError:
        """Each trouble is logged when it begins, and not for every request."""
        if trouble != self._trouble:
            log.warning("the store at %s %s", self._address, trouble)
            self._trouble = trouble
        return StoreError(f"the store {trouble}")


def _name(key: str) -> bytes:
    return (_PREFIX + key).encode(errors="backslashreplace")
