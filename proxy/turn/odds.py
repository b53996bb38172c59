"""How likely a model finds some answers, from one greedy completion and its logprobs."""

import math
from collections.abc import Collection

from proxy.turn.steps import Written


def odds_of(answers: Collection[str], written: Written) -> float:
    """The probability that the completion begins with one of `answers`.

    Only one path was generated, so a rival token counts in full if it could lead to an answer.
    With no logprobs, all that is known is the path itself: the result is 1 or 0.
    """
    scores = [score for token in written.tokens for score in token.logprobs]
    if not scores:
        return float(bool(written.text) and _may_be(answers, written.text))
    path, path_odds, rival_odds = "", 1.0, 0.0
    for score in scores:
        for rival in score.alternatives:
            if rival.token not in ("", score.token) and _may_be(answers, path + rival.token):
                rival_odds += path_odds * math.exp(rival.logprob)
        path += score.token
        if not _may_be(answers, path):
            return rival_odds
        path_odds *= math.exp(score.logprob)
        if path.startswith(tuple(answers)):
            break
    return rival_odds + path_odds


def _may_be(answers: Collection[str], text: str) -> bool:
    return any(answer.startswith(text) or text.startswith(answer) for answer in answers)
