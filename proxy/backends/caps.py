"""How many tokens to ask for.

A cap is always sent, because some servers default to 16 tokens and others to no limit. Many refuse
a cap that does not fit beside the prompt, and only they know the prompt's size. So the client's
cap goes out as it is, and is lowered only after a refusal, which costs the server next to nothing.
"""

from proxy.backends.base import Completion, estimate_tokens
from proxy.errors import ContextOverflowError

_AMPLE = 8192
_SMALLEST = 16


def first_cap(request: Completion, *, server_clamps: bool) -> int:
    context = request.info.context
    if request.max_tokens is not None:
        wanted = max(request.max_tokens, 1)  # 0 means no limit to some servers
        return min(wanted, context - 1) if context else wanted
    if not context:
        return _AMPLE
    if not server_clamps:
        surely_free = _surely_free(request, context)
        if surely_free >= _AMPLE:
            return surely_free
    return context - 1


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
