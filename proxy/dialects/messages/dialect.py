"""The Messages dialect: which reader, writer and form of error belong together."""

from proxy.dialects.base import Dialect, ParsedRequest
from proxy.dialects.fields import JsonObject, validate
from proxy.dialects.messages.request import MessagesRequest
from proxy.dialects.messages.writer import NO_THREADS, MessagesWriter, error_body
from proxy.errors import CallwrightError, RequestError


class Messages(Dialect):
    def read(self, body: JsonObject) -> ParsedRequest:
        if body.get("thread") is not None:
            raise RequestError("callwright keeps no threads. Send every message", code=NO_THREADS)
        return validate(MessagesRequest, body).as_conversation(), MessagesWriter

    def token_count(self, tokens: int) -> JsonObject:
        return {"input_tokens": tokens}

    def error(self, error: CallwrightError) -> JsonObject:
        return error_body(error)


MESSAGES = Messages()
