"""mlx_lm.server, whose own parser also runs on `/v1/completions`.

A prompt that equals an earlier prompt and its reply is wholly cached, and kills the server.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from proxy.backends.base import Completion, Finish, Piece, ServedModel, Token, Usage
from proxy.backends.desktop import OnDemand
from proxy.backends.fields import Record
from proxy.backends.options import is_off
from proxy.models.info import Abilities, ModelInfo

_OWN_MODEL = "default_model"
_ENDLESS = 1 << 20  # tokens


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

    async def complete(self, request: Completion) -> AsyncGenerator[Piece, None]:
        """It withholds reasoning that the model opens, but not what follows a prompt that does.

        So it is made to stop at the opener, and then goes on with that in the prompt. It would
        not keep the cache of a request that we broke off.
        """
        may_open, usage, finish = bool(request.reasoning_opener), Usage(), Finish("length")
        async with aclosing(super().complete(request)) as pieces:
            async for piece in pieces:
                if isinstance(piece, Finish):
                    finish = piece
                    continue
                if isinstance(piece, Usage):
                    usage = piece
                else:
                    may_open = False
                yield piece
        # The end of the turn would have been a single token.
        if not (may_open and finish.reason == "stop" and usage.completion > 1):
            yield finish
            return
        async with aclosing(self._after_opener(request, usage)) as pieces:
            async for piece in pieces:
                yield piece

    async def _after_opener(self, request: Completion, used: Usage) -> AsyncGenerator[Piece, None]:
        """The model writes the line's end again, or the prompt would be wholly cached."""
        opener = request.reasoning_opener.strip()
        yield Token(opener)
        spent = used.completion - 1
        left = request.max_tokens and request.max_tokens - spent
        rest = replace(
            request, prompt=request.prompt + opener, max_tokens=left, reasoning_opener=""
        )
        async with aclosing(super().complete(rest)) as pieces:
            async for piece in pieces:
                if isinstance(piece, Usage):
                    piece = replace(used, completion=spent + piece.completion)
                yield piece
