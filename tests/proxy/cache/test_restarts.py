"""A known agent's head is back in the server after a restart: from a file, or read while idle."""

import time

import pytest
from starlette.responses import JSONResponse

from tests.proxy.cache.slots import SlotServer, answered, chat, prose
from tests.samples import user
from tests.serving import wait_for

FEW = 75  # tokens: a twentieth of a head
A_WHILE = 0.2  # in which the restart would have been noticed
NO_WARMING = {"warm_cache": False}

memories = pytest.mark.parametrize("has_checkpoints", [True, False])


def two_chats(one, **fields):
    for seed in (1, 2):
        one.waits(chat(seed), **fields)


def heads_in(files):
    return [text for text, _ in files.values() if "Today is" in text or len(text) > 1000]


@memories
def test_a_head_is_read_again_while_the_server_is_idle(visitor_on, has_checkpoints):
    one = visitor_on(has_checkpoints=has_checkpoints)
    one.waits(chat(1))
    one.server.restart()
    wait_for(lambda: one.server.text.endswith("<|im_start|>user\n"))
    assert one.waits(chat(2)) < FEW


def test_a_server_that_goes_on_running_is_left_alone(visitor_on):
    one = visitor_on()
    one.waits(chat(1))
    read = one.server.read
    time.sleep(A_WHILE)
    assert one.server.read == read


def test_a_model_that_sleeps_is_not_woken_for_it(visitor_on):
    one = visitor_on()
    one.waits(chat(1))
    one.server.is_asleep, one.server.text = True, ""
    time.sleep(A_WHILE)
    assert one.server.wakings == 0
    one.waits([user("Hi.")])
    wait_for(lambda: "Today is" in one.server.text)


class Swapped(SlotServer):
    """Behind llama-swap, where any request for the model starts it, or keeps it running."""

    is_running = True
    requests_for_it = 0

    async def __call__(self, scope, receive, send):
        running = [{"model": "tiny", "state": "ready"}] * self.is_running
        own = {
            "/running": {"running": running},
            "/v1/models": {"data": [{"id": "tiny", "owned_by": "llama-swap"}]},
        }
        path = scope["path"]
        if path != "/completion" and not path.startswith("/upstream/"):
            response = JSONResponse(own.get(path, {}), 200 if path in own else 404)
            return await response(scope, receive, send)
        self.is_running = True
        self.requests_for_it += 1
        inner = scope | {"path": path.removeprefix("/upstream/tiny")}
        return await super().__call__(inner, receive, send)


def test_behind_llama_swap_a_model_is_neither_started_nor_kept_running_for_it(visitor_on):
    one = visitor_on(server := Swapped())
    one.waits(chat(1))
    asked = server.requests_for_it
    time.sleep(A_WHILE)
    server.is_running = False
    server.restart()
    time.sleep(A_WHILE)
    assert server.requests_for_it == asked
    server.is_running = True
    wait_for(lambda: "Today is" in server.text)


def test_what_another_client_has_sent_since_the_restart_is_not_evicted(visitor_on):
    one = visitor_on()
    one.waits(chat(1))
    one.server.text = theirs = prose("theirs", 1000)
    one.server.marker = "<__media_new__>"
    time.sleep(A_WHILE)
    assert one.server.text == theirs


@memories
def test_a_shared_head_is_restored_from_its_file(visitor_on, has_checkpoints):
    one = visitor_on(has_checkpoints=has_checkpoints, files={}, settings=NO_WARMING)
    two_chats(one)
    one.server.restart()
    assert one.waits(chat(3)) < FEW
    assert 'kind="cache_restored"} 1.0' in one.client.get("/metrics").text


def test_a_conversation_that_goes_on_after_a_restart_gets_its_head_back(visitor_on):
    one = visitor_on(files={}, settings=NO_WARMING)
    two_chats(one)
    one.server.restart()
    assert one.waits(answered(chat(2), "And then?")) < FEW + 20


def test_a_new_callwright_finds_the_file_too(visitor_on):
    one = visitor_on(files={}, settings=NO_WARMING)
    two_chats(one)
    one.server.restart()
    assert visitor_on(one.server).waits(chat(3)) < FEW


@memories
def test_a_file_has_the_head_and_no_word_of_a_user(visitor_on, has_checkpoints):
    one = visitor_on(has_checkpoints=has_checkpoints, files={})
    for ending in "abc":
        one.waits([chat(1)[0], user(f"{'A secret. ' * 100}{ending}")])
    (text,) = heads_in(one.server.files)
    assert "Today is" in text
    assert "secret" not in text


def test_the_head_of_one_conversation_is_not_saved(visitor_on):
    one = visitor_on(files={})
    for messages in (chat(1), chat(1), answered(chat(1), "And?"), answered(chat(1), "So?")):
        one.waits(messages)
    assert one.server.files == {}


def test_a_head_is_not_saved_for_two_salts_nor_for_those_who_want_nothing_stored(visitor_on):
    one = visitor_on(files={})
    for seed in (1, 2):
        one.waits(chat(seed), cache_salt=str(seed))
    two_chats(one, store=False)
    assert one.server.files == {}


def test_a_head_that_was_read_with_an_adapter_is_not_saved(visitor_on):
    one = visitor_on(files={})
    two_chats(one, lora=[{"id": 0, "scale": 1}])
    assert one.server.files == {}


def test_one_salts_file_is_not_restored_for_another(visitor_on):
    one = visitor_on(files={}, settings=NO_WARMING)
    two_chats(one, cache_salt="mine")
    one.server.restart()
    assert one.waits(chat(3), cache_salt="yours") > 1500


def test_the_files_are_few_and_the_head_in_use_keeps_its_own(visitor_on):
    one = visitor_on(files={}, settings=NO_WARMING)
    for head in range(7):
        two_chats(one)
        for seed in (1, 2):
            one.waits(chat(seed, head=head))
    assert len(one.server.files) == 4
    one.server.restart()
    assert one.waits(chat(3)) < FEW


def test_a_file_of_other_weights_is_emptied_and_not_restored(visitor_on):
    one = visitor_on(files={}, settings=NO_WARMING)
    two_chats(one)
    one.server.weights = 2.0
    one.server.restart()
    assert one.waits(chat(3)) > 1500
    assert len(heads_in(one.server.files)) == 1  # the new weights' own


def test_a_file_that_is_gone_is_saved_again(visitor_on):
    one = visitor_on(files={}, settings=NO_WARMING)
    two_chats(one)
    one.server.files.clear()
    one.server.restart()
    one.waits(chat(3))
    assert heads_in(one.server.files)


def test_a_conversation_that_slips_into_the_slot_does_not_stay_on_disk(visitor_on):
    one = visitor_on(files={})

    def slip_in():
        one.server.text, one.server.before_saving = "A secret. " * 200, None

    one.server.before_saving = slip_in
    two_chats(one)
    assert one.server.files
    assert "secret" not in str(one.server.files)
