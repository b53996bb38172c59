"""The Chat dialect: which reader, writer and form of error belong together."""

from functools import partial

from proxy.dialects.base import Dialect, ParsedRequest
from proxy.dialects.chat.request import ChatRequest
from proxy.dialects.chat.writer import ChatWriter
from proxy.dialects.fields import JsonObject, validate
from proxy.dialects.openai import openai_error
from proxy.errors import CallwrightError


class Chat(Dialect):
    def read(self, body: JsonObject) -> ParsedRequest:
        request = validate(ChatRequest, body)
        conversation = request.as_conversation()
        return conversation, partial(ChatWriter, shape=request.reply_shape())

    def error(self, error: CallwrightError) -> JsonObject:
        return openai_error(error)


CHAT = Chat()
