"""Chooses the embedded engine's next token."""

import torch
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from proxy.backends.base import Completion
from proxy.backends.options import AS_REPETITION_PENALTY, USUAL, Options
from proxy.errors import RequestError
from proxy.settings import explain

_OPTIONS = Options(
    USUAL | {"repetition_penalty"},
    AS_REPETITION_PENALTY,
    lacks=frozenset({"typical_p"}),
    closed=True,
)


class _Settings(BaseModel):
    """The defaults are llama-server's."""

    model_config = ConfigDict(allow_inf_nan=False)

    temperature: float = 0.8
    top_k: int = 40
    top_p: float = Field(0.95, ge=0)
    min_p: float = Field(0, le=1)
    seed: int | None = None
    logit_bias: dict[int, float] = {}
    repetition_penalty: float = Field(1, gt=0)
    presence_penalty: float = 0
    frequency_penalty: float = 0


class Sampler:
    def __init__(self, request: Completion) -> None:
        try:
            self._settings = _Settings(**_OPTIONS.select(request, "embedded"))
        except ValidationError as error:
            raise RequestError(explain(error.errors())) from error
        self.chosen: list[int] = []
        self._random = torch.Generator()
        if self._settings.seed is None:
            self._random.seed()
        else:
            self._random.manual_seed(self._settings.seed % (1 << 63))

    def choose(self, logits: torch.Tensor) -> int:
        logits = self._biased(logits.clone())
        token = int(logits.argmax()) if self._settings.temperature <= 0 else self._draw(logits)
        self.chosen.append(token)
        return token

    def _draw(self, logits: torch.Tensor) -> int:
        settings = self._settings
        top_k = settings.top_k if 0 < settings.top_k < len(logits) else len(logits)
        best, tokens = logits.topk(top_k)
        odds = (best / settings.temperature).softmax(-1)
        past_top_p = odds.cumsum(-1) - odds > settings.top_p
        below_min_p = odds < odds[0] * settings.min_p
        odds = odds.masked_fill(past_top_p | below_min_p, 0)
        return int(tokens[torch.multinomial(odds, 1, generator=self._random)])

    def _biased(self, logits: torch.Tensor) -> torch.Tensor:
        settings = self._settings
        for token, bias in settings.logit_bias.items():
            if not 0 <= token < len(logits):
                raise RequestError(f"logit_bias: the model has no token {token}")
            logits[token] += bias
        if self.chosen:
            seen, counts = torch.unique(torch.tensor(self.chosen), return_counts=True)
            penalty = settings.repetition_penalty
            scores = logits[seen]
            scores = torch.where(scores > 0, scores / penalty, scores * penalty)
            logits[seen] = scores - settings.presence_penalty - settings.frequency_penalty * counts
        return logits
