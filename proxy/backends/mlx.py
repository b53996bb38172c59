"""mlx_lm.server, whose own parser also runs on `/v1/completions`.

That withholds the reasoning and the calls that the model opens, but not what the prompt opens.
A prompt that equals an earlier prompt and its reply is wholly cached, and kills the server.
"""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import replace

from proxy.backends import fields
from proxy.backends.base import Completion, Finish, Piece, ServedModel, Token, Usage
from proxy.backends.desktop import OnDemand
from proxy.backends.fields import Record
from proxy.backends.openai import CALL_TAKEN_OUT
from proxy.backends.options import is_off
from proxy.backends.remote import RecordReader
from proxy.errors import BackendError
from proxy.models.info import Abilities, ModelInfo

_OWN_MODEL = "default_model"
_ENDLESS = 1 << 20  # tokens
_MOST_REQUESTS = 64  # for one reply, in which each call takes one
# The reader's own signs, which are told by their identity.
_GAP = Token("")  # a record whose text was withheld: of reasoning, or at the end of a call
_TOOK_CALL = Finish("stop")


class MlxLm(OnDemand):
    """It lists the hub's cache, and by its path the folder that it was started with."""

    kind = "mlx"
    _own_folder: str | None = None

    async def listed(self) -> dict[str, Record]:
        listed = await super().listed()
        self._own_folder = next((name for name in listed if name.startswith("/")), None)
        return listed

    async def loaded(self) -> dict[str, int | None]:
        """It does not tell, but with one model there is no other that it could have loaded."""
        listed = await self.listed()
        return dict.fromkeys(listed) if len(listed) == 1 else {}

    def unlisted(self, model: str) -> ServedModel:
        return ServedModel()

    async def describe(self, model: str) -> ModelInfo:
        return ModelInfo(location=model)

    async def abilities_of(self, entry: Record) -> Abilities:
        # It takes a stop string out of the text even where it fails to stop at it.
        return Abilities(counts_cached=True, max_stops=0)

    def cap(self, request: Completion) -> int:
        """None of our own, since the prompt to go on with would be wholly cached."""
        if request.max_tokens is None:
            return request.info.context or _ENDLESS
        return super().cap(request)

    async def body(self, request: Completion, cap: int) -> Record:
        body = await super().body(request, cap)
        if request.reasoning_opener:
            # With the line's end it is several tokens, and is not a mention within a sentence.
            body["stop"] = [request.reasoning_opener.strip() + "\n"]
        if request.model == self._own_folder:
            body["model"] = _OWN_MODEL  # or it is loaded again, without its `--adapter-path`
        if is_off(body.get("top_k")):
            body["top_k"] = 0
        if "repeat_penalty" in body:
            body.setdefault("repetition_penalty", body.pop("repeat_penalty"))
        return body

    def reader(self, request: Completion) -> RecordReader:
        read = super().reader(request)

        def read_with_gaps(record: Record) -> Iterator[Piece]:
            choice = next(iter(fields.tables(record, "choices")), None)
            reason = fields.text(choice or {}, "finish_reason")
            if choice and reason == "tool_calls":
                yield from read(record | {"choices": [choice | {"finish_reason": None}]})
                yield _TOOK_CALL
                return
            if choice and not (reason or choice.get("text")):
                yield _GAP
            yield from read(record)

        return read_with_gaps

    async def complete(self, request: Completion) -> AsyncGenerator[Piece, None]:
        """Each time that it withholds something, the reply goes on with the opener in the prompt.

        No request is broken off, since the server would not keep its cache.
        """
        counted: Usage | None = None
        kept = 0  # tokens, of the requests before this one
        for _ in range(_MOST_REQUESTS):
            reply = _Reply()
            async with aclosing(super().complete(request)) as pieces:
                async for piece in pieces:
                    if text := reply.take(piece):
                        yield Token(text)
            counted = counted or reply.usage
            if not (opener := reply.withheld_opener(request)):
                if reply.blanks:
                    yield Token(reply.blanks)
                yield replace(counted, completion=kept + reply.usage.completion)
                yield reply.finish
                return
            yield Token(opener)
            tokens = len(reply.texts) + 1
            kept += tokens
            request = replace(
                request,
                prompt=request.prompt + "".join(reply.texts) + opener,
                max_tokens=request.max_tokens and max(request.max_tokens - tokens, 1),
                reasoning_opener="",
            )
        raise BackendError(CALL_TAKEN_OUT)


class _Reply:
    """What one request brought, and what the server kept of it."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.usage = Usage()
        self.finish = Finish("length")
        self.blanks = ""  # after a gap, where they may only stand between two withheld calls
        self._has_gap = self._has_prose_after_gap = False

    def take(self, piece: Piece) -> str:
        """The text that can go out now."""
        if piece is _GAP:
            self._has_gap = True
        elif isinstance(piece, Usage):
            self.usage = piece
        elif isinstance(piece, Finish):
            self.finish = piece
        elif isinstance(piece, Token):
            return self._take_text(piece.text)
        return ""

    def _take_text(self, text: str) -> str:
        if self._has_gap and not self._has_prose_after_gap and text.isspace():
            self.blanks += text
            return ""
        self._has_prose_after_gap = self._has_gap
        self.texts.append(self.blanks + text)
        self.blanks = ""
        return self.texts[-1]

    def withheld_opener(self, request: Completion) -> str:
        if self.finish is _TOOK_CALL:
            if not (request.call_opener and self._ends_in_its_calls(request)):
                raise BackendError(CALL_TAKEN_OUT)
            return request.call_opener
        # The end of the turn would have been a single token. The model writes the line's end
        # again, or the prompt would be wholly cached.
        is_at_stop = self.finish.reason == "stop" and self.usage.completion > 1
        return request.reasoning_opener.strip() if is_at_stop and not self.texts else ""

    def _ends_in_its_calls(self, request: Completion) -> bool:
        """With prose after it, a call may have been an example, which must not be moved."""
        if request.prompt.endswith(request.call_opener) and not self.texts:
            return False  # the opener in the prompt was of no help
        if self._has_gap:
            return not self._has_prose_after_gap
        return not "".join(self.texts).strip()  # the call's place is not known
