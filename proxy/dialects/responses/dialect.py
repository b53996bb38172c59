"""The Responses dialect and its compaction, with the routes of stored responses."""

from collections.abc import Callable
from functools import partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from proxy.dialects.base import Dialect, ParsedRequest
from proxy.dialects.fields import JsonObject, Notes, validate
from proxy.dialects.openai import openai_error
from proxy.dialects.responses.compaction import CompactionWriter, asking_for_summary, kept_messages
from proxy.dialects.responses.request import ResponsesRequest
from proxy.dialects.responses.store import ResponseStore, StoredHistory
from proxy.dialects.responses.tools import ToolReader
from proxy.dialects.responses.writer import ResponseShape, ResponsesWriter
from proxy.dialects.wire import json_response
from proxy.errors import CallwrightError, RequestError
from proxy.settings import Settings
from proxy.store.base import Store


class Responses(Dialect):
    def __init__(self, store: Store | None, settings: Settings) -> None:
        self._responses = ResponseStore(store, settings.max_body_bytes)

    async def reader(self, body: JsonObject) -> Callable[[JsonObject], ParsedRequest]:
        recalled = await self._responses.recall(body)
        return self.read if recalled is None else partial(self._read, recalled=recalled)

    def read(self, body: JsonObject) -> ParsedRequest:
        return self._read(body, StoredHistory())

    def _read(self, body: JsonObject, recalled: StoredHistory) -> ParsedRequest:
        request = validate(ResponsesRequest, body)
        items = self._responses.resolve(request.items(), recalled)
        tools = ToolReader(Notes())
        conversation = request.as_conversation(recalled.earlier_items(), items, tools)
        pending = self._responses.pending(recalled, items) if request.store else None
        repeated = request.repeated_fields(conversation)
        shape = ResponseShape(repeated, tools.declared, request.packs_reasoning())
        return conversation, partial(ResponsesWriter, shape=shape, pending=pending)

    def error(self, error: CallwrightError) -> JsonObject:
        return openai_error(error)

    def routes(self) -> list[Route]:
        return [Route("/v1/responses/{id}", self._stored, methods=["GET", "DELETE"])]

    async def _stored(self, request: Request) -> Response:
        response_id = request.path_params["id"]
        if request.method == "DELETE":
            await self._responses.delete(response_id)
            return json_response({"id": response_id, "object": "response", "deleted": True})
        if request.query_params.get("stream", "").lower() == "true":
            raise RequestError("a stored response cannot be streamed again", param="stream")
        return json_response(await self._responses.fetch(response_id))


class Compaction(Responses):
    def _read(self, body: JsonObject, recalled: StoredHistory) -> ParsedRequest:
        request = validate(ResponsesRequest, body)
        if not request.model:
            raise RequestError("model: it is required", param="model")
        earlier = recalled.earlier_items()
        items = self._responses.resolve(request.items(), recalled)
        conversation = request.as_conversation(earlier, items, ToolReader(Notes()))
        kept = kept_messages(earlier + items)
        return asking_for_summary(conversation), partial(CompactionWriter, kept=kept)
