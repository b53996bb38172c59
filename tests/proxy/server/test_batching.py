"""Writes to a client are joined, and none is late, lost or hidden from flow control."""

import asyncio
from unittest.mock import Mock, call

from proxy.server.connection import batching


def writes(scenario):
    """What reaches the real transport while `scenario` uses the batching one."""
    real = Mock(is_closing=lambda: real.close.called)

    async def run():
        await scenario(batching(real))
        await asyncio.sleep(0)

    asyncio.run(run())
    return real.mock_calls


def test_writes_are_joined_until_the_writer_waits():
    async def scenario(transport):
        transport.write(b"a")
        transport.write(b"b")
        await asyncio.sleep(0)
        transport.write(b"c")

    assert writes(scenario) == [call.write(b"ab"), call.write(b"c")]


def test_closing_sends_what_is_held_and_nothing_later():
    async def scenario(transport):
        transport.write(b"last")
        transport.close()
        transport.write(b"late")

    assert writes(scenario) == [call.write(b"last"), call.close()]


def test_a_large_batch_goes_at_once():
    async def scenario(transport):
        transport.write(b"x" * 100_000)
        transport.pause_reading()

    assert writes(scenario) == [call.write(b"x" * 100_000), call.pause_reading()]
