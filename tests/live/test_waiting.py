"""A small form of the benchmark of tokens waited for, on the real llama-server."""

from functools import partial

from tests.benchmarks import waiting

SCENES = (waiting.chats, waiting.shuffled_tools, waiting.tasks)


def test_nobody_waits_for_a_token_that_the_server_has_read():
    waited = {
        (memory, route): waiting.measure(memory, route, SCENES, files=False)
        for memory in ("full", "hybrid", "window")
        for route in waiting.ROUTES
    }
    assert list(waiting.shortfalls(waited)) == []


def test_a_long_session_costs_the_next_one_nothing():
    scenes = [waiting.long_session, partial(waiting.long_sessions, lengths=[20])]
    waited = waiting.measure("hybrid", "callwright", scenes, files=False)
    del waited[waiting.UNPAUSED_AND_PARTED]
    # The own route's first checkpoint lies 516 tokens before the end of a question of 300.
    # After a pause, only what is new is read: a message, a question, a question behind 900 tokens.
    for (move, tokens), least in zip(waited.items(), (216 + 20, 100, 300, 1200), strict=True):
        assert tokens <= least + waiting.MARGIN, move


def test_a_known_head_is_back_after_a_restart():
    waited = waiting.measure("hybrid", "callwright", [waiting.restart])
    assert waited.keys() == {waiting.RESTARTED, waiting.RESTORED}
    assert max(waited.values()) <= waiting.SYSTEM_TOKENS // 20
