"""The baseline: a relay on callwright's own stack that only copies bytes."""

import sys

import httpx
import uvicorn
from httpx_aiohttp import AiohttpTransport
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route


def main(port, backend):
    transport = AiohttpTransport(limits=httpx.Limits(max_connections=None), verify=False)
    client = httpx.AsyncClient(transport=transport, timeout=600, trust_env=False)

    async def relay(request):
        sent = httpx.Request("POST", backend + request.url.path, content=await request.body())
        reply = await client.send(sent, stream=True)
        closing = BackgroundTask(reply.aclose)
        return StreamingResponse(reply.aiter_raw(), 200, None, "text/event-stream", closing)

    async def ready(_):
        return Response()

    routes = [Route("/v1/chat/completions", relay, methods=["POST"]), Route("/ready", ready)]
    uvicorn.run(Starlette(routes=routes), port=int(port), log_level="warning", ws="none")


if __name__ == "__main__":
    main(*sys.argv[1:])
