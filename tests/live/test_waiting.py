"""A small form of the benchmark of tokens waited for, on the real llama-server."""

from tests.benchmarks import waiting

SCENES = (waiting.chats, waiting.shuffled_tools, waiting.tasks)


def test_nobody_waits_for_a_token_that_the_server_has_read():
    waited = {
        (memory, route): waiting.measure(memory, route, SCENES, files=False)
        for memory in ("full", "hybrid", "window")
        for route in waiting.ROUTES
    }
    assert list(waiting.shortfalls(waited)) == []


def test_a_known_head_is_back_after_a_restart():
    waited = waiting.measure("hybrid", "callwright", [waiting.restart])
    assert waited.keys() == {waiting.RESTARTED, waiting.RESTORED}
    assert max(waited.values()) <= waiting.SYSTEM_TOKENS // 20
