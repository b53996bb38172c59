"""What the tests of a served turn share."""

from tests.samples import MINT
from tests.serving import Answer

BREWED = Answer("", [("brew", MINT)], "tool_calls")
RUNG = Answer("", [("ring", {})], "tool_calls")


def named(name):
    return {"type": "function", "function": {"name": name}}


def added(client):
    """What each request had after the prompt."""
    return [seen.prompt.rpartition("<|im_start|>assistant\n")[2] for seen in client.backend.seen]
