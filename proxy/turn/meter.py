"""The tokens and the time that the completions of one choice use."""

from collections import Counter
from collections.abc import Mapping

from proxy.backends.base import Usage

_SUMMED = ("prompt_n", "prompt_ms", "predicted_n", "predicted_ms", "draft_n", "draft_n_accepted")


class Meter:
    def __init__(self, max_tokens: int | None, max_chars: int) -> None:
        self.tokens = 0
        self.chars = 0
        self.prompt = Usage()  # counted once: clients take it for the size of their conversation
        self.timings: list[Mapping[str, float]] = []
        self._max_tokens = max_tokens
        self._max_chars = max_chars

    @property
    def tokens_left(self) -> int | None:
        if self._max_tokens is None:
            return None
        return max(self._max_tokens - self.tokens, 0)

    @property
    def has_too_many_chars(self) -> bool:
        return self.chars > self._max_chars

    def add(self, usage: Usage) -> None:
        self.tokens += usage.completion
        if not self.prompt.prompt:
            self.prompt = Usage(usage.prompt, 0, min(usage.cached, usage.prompt))

    def add_timings(self, timings: Mapping[str, float]) -> None:
        if timings:
            self.timings.append(timings)


def total_timings(timings: list[Mapping[str, float]]) -> Mapping[str, float]:
    """llama-server's `timings`, as if the turn had been one completion."""
    if len(timings) < 2:
        return timings[0] if timings else {}
    sums: Counter[str] = Counter()
    for each in timings:
        sums.update({key: each[key] for key in _SUMMED if key in each})
    total = {**timings[0], **sums}
    for phase in ("prompt", "predicted"):
        count, milliseconds = sums[f"{phase}_n"], sums[f"{phase}_ms"]
        if count and milliseconds:
            total[f"{phase}_per_token_ms"] = milliseconds / count
            total[f"{phase}_per_second"] = count * 1000 / milliseconds
    return total
