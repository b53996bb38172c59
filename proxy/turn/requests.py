"""Adds a request of ours to a conversation."""

from dataclasses import replace

from proxy.conversation import Conversation, Message


def with_request(conversation: Conversation, request: str) -> Conversation:
    """It goes at the very end, where it costs the server's cache the least."""
    *earlier, last = conversation.messages
    if last.role == "user":
        # Parts are joined by a newline at most, and ours has to stand apart.
        ending = [replace(last, parts=(*last.parts, "\n" + request))]
    else:
        ending = [last, Message("user", (request,))]
    return replace(conversation, messages=(*earlier, *ending), prefill="")
