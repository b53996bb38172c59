"""Finds out whether a server that may drop control tokens really does."""

from contextlib import aclosing
from dataclasses import replace

from proxy.backends.base import Backend, Completion, Token

_ONE_VALUE = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"]}
_ENOUGH_TOKENS = 64


async def control_tokens_arrive(backend: Backend, model: Completion) -> bool:
    """Under a schema that allows one value, the model has to write that value and then end.

    The token that ends it is a control token, so a server that prints them prints this one.
    """
    request = replace(
        model,
        prompt="JSON:",
        info=replace(model.info, eos=""),  # or the adapter would take it out
        schema=_ONE_VALUE | {"additionalProperties": False},
        max_tokens=_ENOUGH_TOKENS,
        options={"temperature": 0},
        stop=(),
    )
    async with aclosing(backend.complete(request)) as pieces:
        written = "".join([piece.text async for piece in pieces if isinstance(piece, Token)])
    ending = written.partition("}")[2]
    return any(token in ending for token in model.info.control_tokens)
