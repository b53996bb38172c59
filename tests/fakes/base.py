"""What the imitations of all servers share."""

import json
from dataclasses import dataclass, field

from starlette.responses import JSONResponse

BOS, EOS = "<s>", "<|im_end|>"
CACHED = 3
PLACEHOLDER = "<image>"  # the template's, on the servers that want that one
PROMPT_MS, PREDICTED_MS = 40.0, 250.0


@dataclass
class Seen:
    """A completion request, in the terms that the servers share."""

    body: dict
    headers: dict
    prompt: str  # as the model sees it, with whatever BOS the server added
    cap: int | None
    stop: list
    schema: dict | None
    options: dict
    media: list = field(default_factory=list)  # bare base64
    logprobs: int | None = None
    closed_at: float | None = None
    sent: int = 0


@dataclass
class Step:
    """What one record of a stream has to say."""

    token: str
    logprob: float = 0.0
    top: list = field(default_factory=list)  # (token, logprob), best first
    finish: str | None = None


def count(text):
    return len(text) // 4 + 1


def refuse(message, status=400, **more):
    return JSONResponse({"error": {"code": status, "message": message, **more}}, status)


def scored(token, logprob):
    return {"token": token, "logprob": logprob, "bytes": list(token.encode())}


def entry(step):
    """A token's scores in the shape of OpenAI's chat route."""
    return scored(step.token, step.logprob) | {"top_logprobs": [scored(*top) for top in step.top]}


class Imitation:
    paths = ("/v1/completions",)  # of completions
    owner = ""
    matches_stops = True

    def __init__(self, fake):
        self.fake = fake

    def listed(self, name):
        """The model's entry in `/v1/models`."""
        return {"id": name, "object": "model", "owned_by": self.owner}

    def routes(self):
        """Each route but those of completions, with a function of its body and its query."""
        return {"/v1/models": lambda *_: {"data": [self.listed(n) for n in self.fake.models]}}

    def keeps(self, token, seen):
        """Whether a control token is printed."""
        return True

    def refusal(self, seen):
        """The response that stands in place of a completion, if any."""

    def opening(self, seen):
        """The records that come before the first token."""
        return []

    def closing(self, last, seen):
        """The records that follow that of the `last` step."""
        return []

    def line(self, record):
        return f"data: {json.dumps(record, ensure_ascii=False)}\n\n".encode()
