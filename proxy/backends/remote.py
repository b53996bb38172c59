"""What the HTTP servers have in common. Each adapter adds a request body and a record reader."""

import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Mapping
from contextlib import aclosing
from typing import Any, ClassVar

from proxy.backends.base import Completion, Finish, Piece, estimate_tokens
from proxy.backends.link import Link
from proxy.errors import BackendError, ContextOverflowError, RequestError
from proxy.models.abilities import Abilities

log = logging.getLogger("callwright")

Record = dict[str, Any]

_UNKNOWN_CONTEXT_CAP = 8192
_SMALLEST_CAP = 16
_SAMPLING = {
    *("temperature", "top_p", "top_k", "min_p", "typical_p", "seed", "logit_bias"),
    *("presence_penalty", "frequency_penalty", "repeat_penalty", "repetition_penalty"),
}
_SYNONYMS = {"repeat_penalty": "repetition_penalty", "repetition_penalty": "repeat_penalty"}


def server_options(
    options: Mapping[str, Any], kind: str, penalty: str, only: Collection[str] | None = None
) -> dict[str, Any]:
    """`options` by the server's names. `only` lists all that it takes, if it rejects the rest."""
    named = {penalty if key in _SYNONYMS else key: value for key, value in options.items()}
    for key in [key for key in named if only is not None and key not in only]:
        if key in _SAMPLING and named[key]:
            raise RequestError(f"the {kind} backend cannot honour {key!r}")
        if named.pop(key):
            log.warning("the %s backend has no option %r; it was left out", kind, key)
    return named


class StreamCutError(BackendError):
    """The stream ended with no final record."""


class RemoteBackend(ABC):
    kind: str
    usual_abilities: ClassVar[Abilities] = Abilities(constraints=True)
    path: ClassVar[str]
    clamps_cap: ClassVar[bool] = False  # a cap beyond the free context is no error

    def __init__(self, link: Link) -> None:
        self.link = link

    @abstractmethod
    def body(self, request: Completion, cap: int) -> Record: ...

    @abstractmethod
    def reader(self, request: Completion) -> Callable[[Record], Iterable[Piece]]:
        """What reads this request's records."""

    async def abilities(self, model: str) -> Abilities:
        return self.usual_abilities

    async def count(self, request: Completion) -> int | None:
        return None

    async def complete(self, request: Completion) -> AsyncGenerator[Piece, None]:
        cap = self._cap(request)
        while True:
            read = self.reader(request)
            started = finished = False
            try:
                async with aclosing(
                    self.link.records(self.path, self.body(request, cap))
                ) as stream:
                    async for record in stream:
                        for piece in read(record):
                            started = True
                            finished = finished or type(piece) is Finish
                            yield piece
            except ContextOverflowError as overflow:
                smaller = None if started else self._smaller_cap(cap, overflow, request)
                if smaller is None:
                    raise
                cap = smaller
                continue
            except (KeyError, IndexError, TypeError, AttributeError) as error:
                raise BackendError(
                    f"the backend sent a record of unknown shape: {error!r}"
                ) from error
            if not finished:
                raise StreamCutError("the backend's stream ended before the reply did")
            return

    def _cap(self, request: Completion) -> int:
        """Always sent, because some servers default to 16 tokens and others to no limit."""
        context = request.info.context
        if not context:
            return request.max_tokens or _UNKNOWN_CONTEXT_CAP
        free = context
        if not self.clamps_cap:
            free = max(context - estimate_tokens(request.prompt) * 5 // 4 - 16, context // 8)
        return min(request.max_tokens or free, free)

    def _smaller_cap(
        self, cap: int, error: ContextOverflowError, request: Completion
    ) -> int | None:
        """A cap that may fit, if it could be the cap and not the prompt that overflowed."""
        limit = error.limit or request.info.context
        if self.clamps_cap:
            return None
        if error.tokens and limit:
            free = limit - error.tokens - 1
            return free if 0 < free < cap else None
        return cap // 4 if cap // 4 >= _SMALLEST_CAP else None
