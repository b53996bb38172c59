"""What the requests in one process may hold between them: turns, and bytes of their bodies."""

from collections.abc import Iterator
from contextlib import contextmanager

from proxy.errors import BusyError
from proxy.settings import Settings

# Large requests may fill only a share of the bytes, so that ordinary ones are always served.
_LARGE_BYTES = 1 << 20
_LARGE_SHARE = 0.75


def _bytes_in_flight(settings: Settings) -> int:
    """The default grows with `max_body_bytes`, or one large request would shut all others out."""
    if "max_bytes_in_flight" in settings.model_fields_set:
        return settings.max_bytes_in_flight
    return max(settings.max_bytes_in_flight, settings.max_body_bytes * 3 // 2)


class Capacity:
    def __init__(self, settings: Settings) -> None:
        self._max_turns = settings.max_turns
        self._max_bytes = _bytes_in_flight(settings)
        self._turns = 0
        self._bytes = 0

    def take_turn(self) -> None:
        if self._turns >= self._max_turns:
            raise BusyError(f"max_turns ({self._max_turns}) turns are running. Try again")
        self._turns += 1

    def resize(self, held: int, wanted: int) -> None:
        """A request that is alone gets what it wants, since trying again could not help it."""
        others = self._bytes - held
        room = self._max_bytes * _LARGE_SHARE if wanted > _LARGE_BYTES else self._max_bytes
        if others > 0 and others + wanted > room:
            raise BusyError(
                f"other requests fill max_bytes_in_flight ({self._max_bytes}). Try again"
            )
        self._bytes = others + wanted

    @contextmanager
    def claim(self) -> Iterator["Claim"]:
        claim = Claim(self)
        try:
            yield claim
        finally:
            self._turns -= claim.turns
            self._bytes -= claim.bytes


class Claim:
    """One request's share. It grows as the request arrives, so a promise of bytes holds nothing."""

    def __init__(self, capacity: Capacity) -> None:
        self._capacity = capacity
        self.turns = 0
        self.bytes = 0

    def hold(self, size: int) -> None:
        """At least `size` bytes in all."""
        if size > self.bytes:
            self._capacity.resize(self.bytes, size)
            self.bytes = size

    def take_turn(self) -> None:
        self._capacity.take_turn()
        self.turns += 1
