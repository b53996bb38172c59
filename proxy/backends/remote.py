"""What the HTTP servers have in common. Each adapter adds a request body and a record reader.

Many servers refuse a cap on the reply that does not fit beside the prompt, and only they know the
prompt's size. So the client's cap goes out as it is, and is lowered only after a refusal, which
costs the server next to nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import ClassVar

from proxy.backends import fields
from proxy.backends.base import (
    Completion,
    Finish,
    Piece,
    ServedModel,
    Token,
    Usage,
    estimate_tokens,
)
from proxy.backends.fields import Record
from proxy.backends.link import Link
from proxy.errors import BackendError, CallwrightError, ContextOverflowError, NotReadyError

RecordReader = Callable[[Record], Iterable[Piece]]

_AMPLE = 8192
_SMALLEST = 16


class StreamCutError(BackendError):
    """The stream ended with no final record."""


class _StreamReader:
    """One stream's pieces, without the EOS token that some servers print at its end.

    A `Finish` is kept for the end, since some servers send the usage after it.
    """

    def __init__(self, read: RecordReader, eos: str) -> None:
        self.started = False
        self.finish: Finish | None = None
        self.usage = Usage()
        self._read = read
        self._eos = eos or None
        self._ending: Token | None = None  # spells EOS, and is text only if more text follows

    def read(self, record: Record) -> list[Piece]:
        pieces: list[Piece] = []
        for piece in self._read(record):
            self.started = True
            if type(piece) is Token:
                if self._ending:
                    pieces.append(self._ending)
                    self._ending = None
                if piece.text == self._eos:
                    self._ending = piece
                    continue
            elif type(piece) is Finish:
                self.finish = piece
                if self._ending and self._ending.logprobs:
                    pieces.append(Token("", self._ending.logprobs))
                continue
            elif type(piece) is Usage:
                self.usage = piece
            pieces.append(piece)
        return pieces


class RemoteBackend(ABC):
    kind: str
    ollama_api = False
    path: ClassVar[str]
    clamps_cap: ClassVar[bool] = False  # a cap beyond the free context is no error

    def __init__(self, link: Link) -> None:
        self.link = link

    @abstractmethod
    async def body(self, request: Completion, cap: int) -> Record: ...

    @abstractmethod
    def reader(self, request: Completion) -> RecordReader:
        """What reads this request's records."""

    def unlisted(self, model: str) -> ServedModel | None:
        return None

    def route(self, request: Completion) -> str:
        return self.path

    def cap(self, request: Completion) -> int:
        """The most tokens to ask for at first."""
        context = request.info.context
        if request.max_tokens is not None:
            wanted = max(request.max_tokens, 1)  # 0 means no limit to some servers
            return min(wanted, context - 1) if context else wanted
        if not context:
            return _AMPLE
        if not self.clamps_cap and (free := _surely_free(request, context)) >= _AMPLE:
            return free
        return context - 1

    async def is_loaded(self, request: Completion) -> bool:
        return await self.link.is_running()

    async def count(self, request: Completion) -> int | None:
        return None

    async def complete(self, request: Completion) -> AsyncGenerator[Piece, None]:
        if not request.may_load and not await self.is_loaded(request):
            raise NotReadyError(f"the backend has not loaded {request.model}")
        cap = self.cap(request)
        while True:
            reply = _StreamReader(self.reader(request), request.info.eos)
            body = await self.body(request, cap)
            try:
                async with aclosing(self.link.records(self.route(request), body)) as records:
                    async for record in records:
                        for piece in reply.read(record):
                            yield piece
            except ContextOverflowError as overflow:
                if reply.started:
                    raise
                cap = await self._cap_after(overflow, request, cap)
                continue
            if reply.finish is None:
                raise StreamCutError("the backend's stream ended before the reply did")
            if reply.finish.reason == "length" and _ended_at_own_cap(request, cap, reply.usage):
                yield replace(reply.finish, own_cap=True)
            else:
                yield reply.finish
            return

    async def _cap_after(self, error: ContextOverflowError, request: Completion, cap: int) -> int:
        """The cap for another try. If none can fit, the error is raised with the true sizes."""
        tokens = error.tokens
        if tokens is None:
            with suppress(CallwrightError):
                tokens = await self.count(request)
        # A variable that held the raised error would tie this frame, and the prompt, into a cycle.
        sized = partial(
            ContextOverflowError, error.detail, tokens, error.limit or request.info.context
        )
        if tokens is None and self.clamps_cap:
            raise sized()
        smaller = smaller_cap(request, cap, sized())
        if smaller is None:
            raise sized()
        return smaller


def by_id(listing: Record) -> dict[str, Record]:
    """The entries of a reply from `/v1/models`."""
    return {fields.name(entry, "id"): entry for entry in fields.tables(listing, "data")}


def entry_of(model: str, listed: dict[str, Record]) -> Record:
    """A server with one model may know it by another name, as it does behind llama-swap."""
    if len(listed) == 1:
        return next(iter(listed.values()))
    return listed.get(model, {})


def _ended_at_own_cap(request: Completion, cap: int, usage: Usage) -> bool:
    """False if it was the client's limit, the server's own, or the end of the context."""
    if request.max_tokens is not None and cap >= request.max_tokens:
        return False
    if 0 < usage.completion < cap:
        return False
    context = request.info.context
    return context is None or usage.prompt + cap < context - 1


def smaller_cap(request: Completion, refused: int, error: ContextOverflowError) -> int | None:
    """A cap that may fit, if it could be the cap and not the prompt that overflowed."""
    if not error.limit:
        return _half(refused)
    if error.tokens:
        return _exactly_free(error.limit - error.tokens, refused)
    surely_free = _surely_free(request, error.limit)
    if _SMALLEST <= surely_free < refused:
        return surely_free
    return _half(refused)


def _exactly_free(free: int, refused: int) -> int | None:
    if free == refused:  # some servers keep one place for themselves
        free -= 1
    if 0 < free < refused:
        return free
    return None


def _half(refused: int) -> int | None:
    if refused < 2 * _SMALLEST:
        return None
    return refused // 2


def _surely_free(request: Completion, context: int) -> int:
    return context - estimate_tokens(request.prompt, request.media) * 5 // 4 - 16
