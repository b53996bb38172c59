"""What the service asks of a store. Entries may vanish at any time, by age or for room."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from proxy.errors import CallwrightError


class StoreError(CallwrightError):
    """The store cannot be reached. Only a request that cannot do without it fails."""

    status = 503
    code = "store_unavailable"


class TooLargeToStoreError(StoreError):
    """The entries of one `put` would not fit even into an empty store."""


class Store(Protocol):
    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        """The values in the order of `keys`, in one round trip. Reading an entry renews it."""

    async def put(self, entries: Mapping[str, bytes]) -> None:
        """Once this returns, every worker can read the entries."""

    async def delete(self, key: str) -> bool:
        """Whether there was such an entry."""

    async def close(self) -> None: ...
