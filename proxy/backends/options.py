"""Which of a request's options a server gets, and by what names.

Only options that are known to steer sampling pass. Any other field of a client's request could
hold a hosted service's secret, or change the shape of the reply as `n` does.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from proxy.backends.base import Completion
from proxy.errors import RequestError
from proxy.observe.log_once import log_once

BASIC = frozenset({"temperature", "top_p", "top_k", "seed", "frequency_penalty"})
USUAL = BASIC | {"min_p", "presence_penalty", "logit_bias"}
# The samplers that llama.cpp has, and that servers which follow it have too.
EXOTIC = frozenset(
    {
        *("typical_p", "tfs_z", "top_n_sigma", "min_keep", "repeat_last_n", "penalize_nl"),
        *("mirostat", "mirostat_tau", "mirostat_eta", "dynatemp_range", "dynatemp_exponent"),
        *("dry_multiplier", "dry_base", "dry_allowed_length", "dry_penalty_last_n"),
        *("dry_sequence_breakers", "xtc_probability", "xtc_threshold"),
        *("adaptive_target", "adaptive_decay"),
    }
)
AS_REPEAT_PENALTY = {"repetition_penalty": "repeat_penalty"}
AS_REPETITION_PENALTY = {"repeat_penalty": "repetition_penalty"}

_SEVERAL_REPLIES = frozenset({"n", "n_cmpl", "best_of"})
_NEVER_LEFT_OUT = frozenset({"grammar"})
_ONLY_FOR_OLLAMA = ("keep_alive", "options")  # its clients send them with every request
_NEUTRAL = {"typical_p": 1}  # any other option has no effect when it is zero or empty


@dataclass(frozen=True)
class Options:
    takes: frozenset[str]  # by the server's names
    names: Mapping[str, str] = field(default_factory=dict)  # the server's, where they differ
    lacks: frozenset[str] = frozenset()  # refused, since the reply would differ without them
    closed: bool = False  # it rejects what it does not know, even if the settings name it

    def select(self, request: Completion, kind: str) -> dict[str, Any]:
        selected = {}
        known = self.takes | self._trusted(request)
        for key, value in request.options.items():
            name = self.names.get(key, key)
            if name in known:
                selected[name] = value
            elif _has_effect(key, value):
                self._leave_out(key, kind)
        return selected

    def _trusted(self, request: Completion) -> frozenset[str]:
        """Whoever runs callwright may know of an option that it does not."""
        if self.closed:
            return frozenset()
        return request.own_options - self.lacks - _SEVERAL_REPLIES

    def _leave_out(self, key: str, kind: str) -> None:
        if key in self.lacks | _NEVER_LEFT_OUT:
            raise RequestError(f"the {kind} backend cannot honour {key!r}")
        if key not in _ONLY_FOR_OLLAMA:
            log_once(
                "%r is no sampling option of the %s backend, so it is left out", key[:64], kind
            )


def _has_effect(key: str, value: object) -> bool:
    return bool(value) and value != _NEUTRAL.get(key)


def is_off(top_k: object) -> bool:
    """Clients turn `top_k` off with 0 or with -1, and some servers take only one or neither."""
    return isinstance(top_k, int) and top_k <= 0
