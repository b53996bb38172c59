"""On a model that resumes only at checkpoints, they are made where prompts will part."""

import asyncio
import base64
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from proxy.cache.checkpoints import find_user_messages
from proxy.conversation import Conversation, Message, ToolCall
from tests.profiles import profile_of
from tests.proxy.cache import slots
from tests.proxy.cache.harness import TOOLS, brew, new_store
from tests.proxy.cache.slots import REPLY, SlotServer, answered, chat, prose, system
from tests.proxy.cache.test_misses import FlakyStore
from tests.samples import BREW, SHARED_TEMPLATES, needs_shared, user
from tests.serving import wait_for

FEW = 64  # tokens
DATES = ("2031-03-14", "2031-03-15", "2032-01-01")


@pytest.mark.parametrize("has_chat_route", [True, False])
@pytest.mark.parametrize("size", [20, 900])
def test_a_new_chat_reads_only_its_question(visitor_on, size, has_chat_route):
    one = visitor_on(has_chat_route=has_chat_route)
    first = one.waits(chat(1, size))
    assert first <= one.response.json()["usage"]["prompt_tokens"] + 16
    assert one.waits(chat(2, size)) < size + FEW


def test_what_was_read_for_a_prefix_is_not_called_cached(visitor_on):
    one = visitor_on()
    one.waits(chat(1))
    reply = one.response.json()
    assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
    assert reply["timings"]["prompt_n"] >= reply["usage"]["prompt_tokens"]
    metrics = one.client.get("/metrics").text
    assert 'callwright_interventions_total{kind="checkpointed"} 1.0' in metrics


def test_a_model_that_resumes_anywhere_gets_no_prefix_once_that_has_shown(visitor_on):
    one = visitor_on(has_checkpoints=False)
    one.waits([user("Hi.")])
    for number, date in enumerate(DATES):
        one.waits(chat(number, 900, date=date))
    assert one.server.prefixes == []


@pytest.mark.parametrize("size", [20, 900])
def test_a_reply_that_is_asked_for_again_reads_next_to_nothing(visitor_on, size):
    one = visitor_on()
    one.waits(chat(1, size))
    assert one.waits(chat(1, size)) <= 4


def test_a_replaced_last_message_is_read_alone(visitor_on):
    one = visitor_on()
    one.waits(history := chat(1, 900))
    one.waits(answered(history, prose(2, 900)))
    assert one.waits(answered(history, prose(3, 900))) < 900 + FEW


def test_a_later_message_that_is_edited_twice_at_one_place_resumes_there(visitor_on):
    one = visitor_on()
    one.waits(history := chat(1))
    endings = ["Be brief.", "Take your time.", "Use a table."]
    waited = [one.waits(answered(history, f"{prose(2, 900)} {ending}")) for ending in endings]
    assert waited[2] < FEW


def test_a_turn_within_a_conversation_costs_no_second_request(visitor_on):
    one = visitor_on()
    one.waits(history := chat(1))
    sent = len(one.server.requests)
    assert one.waits(answered(history, "And then?")) < FEW
    assert len(one.server.requests) == sent + 1


def dated(date, seed):
    head = f"{prose('head', 1500)}\nToday is {date}.\n{prose('rest', 700)}"
    return [{"role": "system", "content": head}, user(prose(seed, 20))]


def test_a_branch_point_is_learnt_from_one_parting(visitor_on):
    one = visitor_on()
    waited = [one.waits(dated(date, date)) for date in DATES]
    assert waited[1] > 1500
    assert waited[2] < 720 + FEW


def test_a_branch_point_of_one_salt_is_unknown_to_another(visitor_on):
    one = visitor_on()
    waited = [one.waits(dated(date, date), cache_salt=date) for date in DATES]
    assert waited[2] > 1200


def test_workers_share_what_they_have_learnt(visitor_on):
    store, server = new_store(), SlotServer()
    workers = [visitor_on(server, {"workers": 3}, store) for _ in DATES]
    waited = [one.waits(dated(date, date)) for one, date in zip(workers, DATES, strict=True)]
    assert waited[2] < 720 + FEW
    assert workers[0].waits(dated(DATES[2], DATES[2])) <= 4


VALKEY = {"store": "valkey://127.0.0.1:1"}  # the test's own store takes its place


def test_valkey_gets_nothing_that_depends_on_a_text_which_is_not_to_be_stored(visitor_on):
    def written(secret, **fields):
        one = visitor_on(settings=VALKEY, store=(store := FlakyStore()))
        one.waits([system(secret), user(secret)], **fields)
        one.waits(answered([system(secret), user(secret)], secret), **fields)
        assert one.waits(chat(2, head=secret), **fields) < FEW
        (key,) = {key for key in store.keys if key.startswith("ledger")}
        prompts = json.loads(asyncio.run(store.get([key]))[0])["prompts"]
        return [prompt | {"id": ""} for prompt in prompts]

    assert written("My PIN is 1234.") != written("No.")
    assert written("My PIN is 1234.", store=False) == written("No.", store=False)


def test_a_conversation_that_another_replica_keeps_to_itself_is_not_cut_back(visitor_on):
    store, server = new_store(), SlotServer()
    one, other = (visitor_on(server, VALKEY, store) for _ in "ab")
    one.waits(history := chat(1, 3000), store=False)
    assert other.waits(answered(history, "And then?"), store=False) < FEW


def test_a_conversation_that_only_the_server_knows_is_not_cut_back(visitor_on):
    """As after callwright's own restart."""
    one = visitor_on()
    one.waits(history := chat(1, 3000))
    assert visitor_on(one.server).waits(answered(history, "And then?")) < FEW


def test_conversations_that_begin_alike_do_not_cut_each_other_back(visitor_on):
    """The ledger has one text for both, and the server may have each in a slot of its own."""
    one = visitor_on(settings={"warm_cache": False})
    one.waits(longer := answered(answered(chat(1), prose(2, 900)), prose(3, 900)))
    other_slot = one.server.text, list(one.server.checkpoints)
    one.waits(answered(chat(1), "Something else."))
    one.server.text, one.server.checkpoints = other_slot
    call = {"id": "a", "type": "function", "function": {"name": "brew", "arguments": "{}"}}
    step = [
        {"role": "assistant", "content": REPLY, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "Done."},
    ]
    assert one.waits([*longer, *step]) < FEW


def test_a_history_that_the_server_cannot_have_gets_a_checkpoint_after_its_head(visitor_on):
    one = visitor_on()
    one.waits(answered(chat(1, 900), "And then?"))
    assert one.waits(chat(2)) < FEW


def test_a_checkpoint_that_the_server_lost_unseen_is_made_again(visitor_on):
    one = visitor_on()
    one.waits(chat(1))
    one.server.text = "Somebody else's prompt."
    one.waits(chat(2, 900))
    assert one.waits(chat(3)) < FEW


def talk(one, history, turns=20):
    one.waits(history)
    for number in range(turns):
        one.waits(history := answered(history, prose(number, 30)))
    return history


def work(one, history, steps=20):
    """A task with reasoning, which the next user turn drops."""
    one.server.reply = f"<think>Hm.</think>{brew('mint')}"
    for number in range(steps):
        one.waits(history, tools=[BREW])
        reply = one.response.json()["choices"][0]["message"]
        result = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"]}
        history = [*history, reply, result | {"content": prose(number, 30)}]
    one.server.reply = REPLY
    one.waits(history, tools=[BREW])
    return history


def test_the_checkpoint_after_the_head_outlasts_a_long_session(visitor_on):
    talk(one := visitor_on(), chat(1, 900))
    assert one.waits(chat(2)) < FEW


@pytest.mark.parametrize(("batch", "size"), [(512, 300), (1024, 900), (1024, 1100)])
def test_a_long_session_leaves_the_checkpoint_that_the_own_route_would(visitor_on, batch, size):
    talk(one := visitor_on(has_chat_route=True, batch=batch), chat(1, size))
    assert one.waits(chat(2)) < max(batch - size, 0) + FEW


def test_a_chat_route_that_renders_another_text_is_not_used(visitor_on, monkeypatch):
    def with_a_note(body):
        return rendered(body).replace("Today", "Note: today")

    rendered = slots._rendered
    monkeypatch.setattr(slots, "_rendered", with_a_note)
    one = visitor_on(has_chat_route=True)
    assert one.waits(chat(1)) <= one.response.json()["usage"]["prompt_tokens"] + 16
    assert not any("messages" in body for body in one.server.requests)


def test_warming_makes_the_checkpoints_again_that_a_long_task_has_cost(visitor_on):
    one = visitor_on()
    one.waits(history := chat(1, 300), tools=[BREW])
    work(one, answered(history, prose(2, 300)))
    wait_for(lambda: f"{REPLY}<|im_end|>" in one.server.text.partition(prose(19, 30))[2])
    assert one.waits(answered(history, prose(3, 20)), tools=[BREW]) < FEW
    assert one.waits(chat(4), tools=[BREW]) < FEW


@pytest.mark.parametrize("edit", [False, True])
def test_a_server_that_keeps_more_checkpoints_is_not_cut_back(visitor_on, edit):
    one = visitor_on(room=255, settings={"warm_cache": False})
    one.waits(history := chat(1, 300), tools=[BREW])
    one.waits(history := answered(history, prose(2, 3000)), tools=[BREW])
    history = work(one, answered(history, "Go on."))
    if edit:
        history[-39]["content"] = "Gone."
    assert one.waits(answered(history, "Thanks."), tools=[BREW]) < 3000


def test_a_client_that_leaves_during_a_prefix_gets_it_at_its_next_try(visitor_on):
    class Stalling(SlotServer):
        is_stalled = False

        async def __call__(self, scope, receive, send):
            if not (self.is_stalled and scope["path"] == "/completion"):
                return await super().__call__(scope, receive, send)
            self.is_stalled = False
            while (await receive())["type"] != "http.disconnect":
                pass
            return has_left.set()

    has_left = threading.Event()
    one = visitor_on(Stalling())
    one.waits([user("Hi.")])
    one.server.is_stalled = True
    body = json.dumps({"messages": chat(1, 900)})
    request = "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\n"
    request += f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n{body}"
    with socket.create_connection(("127.0.0.1", one.client.base_url.port)) as connection:
        connection.sendall(request.encode())
        wait_for(lambda: not one.server.is_stalled)
    wait_for(has_left.is_set)
    one.waits(chat(1, 900))
    assert one.waits(chat(2)) < FEW


def test_prefixes_that_get_lost_among_other_turns_do_not_end_them(visitor_on):
    one = visitor_on()
    one.waits(chat(1))
    one.server.keeps_prompt = False
    for seed in (2, 3, 4):
        one.waits(chat(seed))
    one.server.keeps_prompt = True
    one.waits(chat(5, 900, head="other"))
    assert one.waits(chat(6, head="other")) < FEW


def test_another_size_of_batch_is_learnt(visitor_on):
    one = visitor_on(batch=256)
    one.waits(chat(1, 900))
    talk(one, chat(2, 900, head="other"))
    assert one.waits(chat(3, head="other")) < FEW


def test_warming_spends_few_checkpoints(visitor_on):
    one = visitor_on()
    one.waits(history := chat(1))
    one.server.reply = f"<think>Hm.</think>{prose('reply', 3000)}"  # half a minute's reading
    one.waits(answered(history, prose(2, 80)))
    wait_for(lambda: one.server.text.endswith("<|im_start|>user\n"))
    assert 8 < len(one.server.checkpoints) <= 16


def test_with_one_slot_warming_does_not_risk_a_later_conversation(visitor_on, monkeypatch):
    """The server may have no room to put it aside, as with `--cache-ram 0`."""
    monkeypatch.setattr("proxy.cache.warming._SETTLE_SECONDS", 3600)
    one = visitor_on(reply=f"<think>Hm.</think>{prose('reply', 100)}")
    one.waits(chat(1))
    one.server.reply = REPLY
    one.waits(chat(2, head="other"))
    held = one.server.text
    monkeypatch.setattr("proxy.cache.warming._SETTLE_SECONDS", 0)
    time.sleep(0.2)
    assert one.server.text == held


def with_picture(data, text):
    url = "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" + data).decode()
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": text}]
    return [system(), {"role": "user", "content": parts}]


def test_a_prefix_has_the_pictures_that_stand_in_it(visitor_on):
    one = visitor_on(reply=prose("reply", 40))
    one.waits(history := with_picture(b"red", prose(1, 20)))
    one.waits(answered(history, prose(2, 900), one.server.reply))
    before, after = (body["prompt"] for body in one.server.prefixes)
    assert isinstance(before, str)
    assert len(after["multimodal_data"]) == 1
    assert one.waits(with_picture(b"blue", prose(1, 20))) < FEW + 20


def test_turns_that_come_together_do_not_overwrite_each_others_prefixes(visitor_on, monkeypatch):
    monkeypatch.setattr("proxy.cache.slot_cache._HANDOVER_SECONDS", 0.3)
    one = visitor_on()
    one.waits([user(prose(0, 100))])
    before = one.server.read
    with ThreadPoolExecutor() as threads:
        replies = list(threads.map(one.send, [chat(1, head=seed) for seed in "abc"]))
    whole = sum(reply.json()["usage"]["prompt_tokens"] for reply in replies)
    assert one.server.read - before < whole + FEW


@pytest.mark.parametrize("fault", [{"refuses_prefixes": True}, {"keeps_prompt": False}], ids=str)
def test_prefixes_that_are_in_vain_spoil_no_turn_and_soon_end(visitor_on, fault):
    one = visitor_on(**fault)
    for number in range(5):
        one.waits(chat(number))
        assert one.response.json()["choices"][0]["message"]["content"] == REPLY
    assert len(one.server.prefixes) == 2


def test_a_client_that_wants_no_cache_gets_no_prefix(visitor_on):
    one = visitor_on()
    one.waits(chat(1), cache_prompt=False)
    assert one.server.prefixes == []


def test_a_prompt_that_is_too_long_is_refused_unread(visitor_on):
    one = visitor_on(context=2000)
    assert one.send(chat(1, 900)).status_code == 400
    assert one.server.prefixes == []


@needs_shared
@pytest.mark.parametrize("path", SHARED_TEMPLATES, ids=lambda path: path.stem)
def test_the_user_messages_are_found_in_any_real_template(path):
    """On some, a tool's result has a user's header."""
    builder = profile_of(path.read_text()).builder
    call = ToolCall("call00001", "brew", '{"tea": "mint", "cups": 2}')
    messages = (
        Message("system", ("Be kind. " * 40 + "That is all.",)),
        Message("user", ("First question.",)),
        Message("assistant", ("An answer.",)),
        Message("user", ("Second question.",)),
        Message("assistant", calls=(call,)),
        Message("tool", ("Brewed.",), call_id=call.id),
    )
    conversation = Conversation(messages, tools=TOOLS)
    prompt = builder.build(conversation)
    users = asyncio.run(find_user_messages(builder, conversation, prompt))
    assert prompt.text[users.head :].startswith("First question.")
    assert 0 <= prompt.text.index("Second question.") - users.last < 16
    assert not users.is_unanswered
