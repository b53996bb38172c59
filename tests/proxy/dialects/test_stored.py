"""Stored responses."""

import asyncio
import json
import re

import openai
import pytest

from parsers import Reasoning, Text
from proxy.dialects.responses.dialect import Responses
from proxy.errors import CallwrightError, TooLargeError
from proxy.server.app import create_app
from proxy.settings import Settings
from proxy.store.base import StoreError
from tests.fake_server import FakeServer
from tests.proxy.dialects.exchange import SETTINGS, STATELESS, call, function, outline, play, read
from tests.samples import MINT, ROOT, THINKING_TEMPLATE, hermes, user
from tests.serving import Client, in_thread

TURN = [Reasoning("Hm."), Text("On it."), *call("brew", MINT)]
RESULT = {"type": "function_call_output", "call_id": "call_1", "output": "Hot."}
HISTORY = [("user", "Tea?"), ("assistant", "On it.", "brew"), ("tool", "Hot.")]


class OpenStore:
    """A store whose entries a test can see and change."""

    def __init__(self):
        self.entries = {}
        self.reads = 0

    async def get(self, keys):
        self.reads += 1
        return [self.entries.get(key) for key in keys]

    async def put(self, entries):
        self.entries.update(entries)

    async def delete(self, key):
        return self.entries.pop(key, None) is not None

    async def close(self):
        pass

    def size(self):
        return sum(map(len, self.entries.values()))


class DownStore:
    async def get(self, _):
        raise StoreError("the store does not answer")

    put = delete = get


@pytest.fixture
def store():
    return OpenStore()


@pytest.fixture
def dialect(store):
    return Responses(store, SETTINGS)


def reference(item):
    return {"type": "item_reference", "id": item["id"]}


def refusal(dialect, **body):
    with pytest.raises(CallwrightError) as raised:
        read(dialect, **body)
    return raised.value.status, dialect.error(raised.value)["error"]


def chain(dialect, steps, **fields):
    previous = None
    for step in range(steps):
        body = {"input": f"Step {step}. " + "tea " * 500, "previous_response_id": previous}
        previous = play(dialect, body | fields, [Text(f"Done {step}.")])["id"]
    return previous


def test_a_previous_response_brings_its_history_but_not_its_instructions(dialect, stream):
    reply = play(dialect, {"input": "Tea?", "instructions": "Old.", "stream": stream}, TURN)
    first = reply[-1]["response"] if stream else reply
    conversation = read(dialect, input=[RESULT], previous_response_id=first["id"])
    assert outline(conversation) == HISTORY
    assert conversation.messages[1].reasoning == "Hm."


def test_references_stand_for_the_items_of_a_response(dialect):
    *words, asked = play(dialect, {"input": "Tea?"}, TURN)["output"]
    items = [user("Tea?"), *map(reference, words), {"id": asked["id"]}, RESULT]
    conversation = read(dialect, input=items)
    assert outline(conversation) == HISTORY
    assert conversation.messages[1].reasoning == "Hm."


def test_encrypted_content_carries_reasoning_back_with_no_store():
    thought, *rest = play(STATELESS, {"input": "Tea?", "store": False}, TURN)["output"]
    bare = {"type": "reasoning", "summary": [], "encrypted_content": thought["encrypted_content"]}
    assert read(STATELESS, input=[user("Tea?"), bare, *rest]).messages[1].reasoning == "Hm."
    for foreign in ("gAAAAAB", thought["encrypted_content"][:-1]):
        items = [user("Tea?"), bare | {"encrypted_content": foreign}, *rest]
        assert read(STATELESS, input=items).messages[1].reasoning == ""


def test_store_false_keeps_nothing(dialect, store):
    assert play(dialect, {"input": "Tea?", "store": False}, TURN)["store"] is False
    assert (store.entries, store.reads) == ({}, 0)


def test_neither_the_store_nor_an_item_gives_away_a_responses_id(dialect, store):
    response = play(dialect, {"input": "Tea?"}, TURN)
    secret = response["id"].removeprefix("resp_")
    assert len(secret) >= 32
    assert secret[:12] not in str([response["output"], list(store.entries)])


def test_unknown_ids_get_openais_errors(dialect):
    status, error = refusal(dialect, input="Hi.", previous_response_id="resp_1")
    assert (status, error) == (
        400,
        {
            "message": "Previous response with id 'resp_1' not found.",
            "type": "invalid_request_error",
            "param": "previous_response_id",
            "code": "previous_response_not_found",
        },
    )
    status, error = refusal(dialect, input=[reference({"id": "rs_1"})])
    assert (status, error["message"]) == (404, "Item with id 'rs_1' not found.")
    assert "store is off" in refusal(STATELESS, previous_response_id="resp_1")[1]["message"]


def test_a_chain_with_a_lost_or_unreadable_link_is_not_found(dialect, store):
    last = chain(dialect, 3)
    key = next(key for key in store.entries if key.startswith("link:"))
    for value in (store.entries[key].replace(b'"version":1', b'"version":2'), b"\xff", None):
        store.entries[key] = value
        error = refusal(dialect, input="Hi.", previous_response_id=last)[1]
        assert error["code"] == "previous_response_not_found"


def test_a_store_that_is_down_fails_only_what_refers_to_it():
    dialect = Responses(DownStore(), SETTINGS)
    response = play(dialect, {"input": "Tea?"}, TURN)
    assert (response["status"], response["store"]) == ("completed", False)
    assert refusal(dialect, input="Hi.", previous_response_id=response["id"])[0] == 503


def test_a_long_chain_is_whole_and_costs_few_reads_and_linear_memory(dialect, store):
    chain(dialect, 10)
    short = store.size()
    store.entries.clear()
    last = chain(dialect, 40)
    assert store.size() < 4.5 * short
    store.reads = 0
    messages = read(dialect, input="End.", previous_response_id=last).messages
    assert [message.text for message in messages[1::2]] == [f"Done {at}." for at in range(40)]
    assert store.reads == 4


def test_a_history_that_is_sent_whole_each_time_is_stored_once(dialect, store):
    history, sizes = [], []
    for step in range(40):
        history.append(user(f"Step {step}. " + "tea " * 500))
        response = play(dialect, {"input": history}, [Text(f"Done {step}.")])
        history += response["output"]
        sizes.append(store.size())
    assert sizes[39] < 4.5 * sizes[9]
    continued = read(dialect, input="End.", previous_response_id=response["id"])
    assert continued.messages == read(dialect, input=[*history, user("End.")]).messages


def test_recalled_history_is_held_to_the_limit_on_a_body(store):
    dialect = Responses(store, Settings(max_body_bytes=5000))
    with pytest.raises(TooLargeError):
        chain(dialect, 4)
    (item,) = play(dialect, {"input": "Hi."}, [Text("tea " * 500)])["output"]
    with pytest.raises(TooLargeError):
        read(dialect, input=[reference(item)] * 3)


def test_entries_of_version_1_still_open(dialect, store):
    sample = json.loads((ROOT / "tests" / "data" / "stored-responses-v1.json").read_text())
    asyncio.run(store.put({key: value.encode() for key, value in sample["entries"].items()}))
    conversation = read(dialect, input=[RESULT], previous_response_id=sample["id"])
    assert outline(conversation)[-3:] == HISTORY
    assert len(conversation.messages) == 9
    assert outline(read(dialect, input=[reference(sample["item"])])) == [("assistant", "On it.")]


def test_the_sdk_continues_fetches_and_deletes_a_response(proxy):
    client = proxy(
        f"<think>Hm.</think>{hermes('brew', MINT)}", "Done.", server={"template": THINKING_TEMPLATE}
    )
    sdk = openai.OpenAI(base_url=f"{client.url}/v1", api_key="none").responses
    fields = {"model": "m", "tools": [function("brew")]}
    first = sdk.create(input="Tea?", **fields)
    answer = RESULT | {"call_id": first.output[-1].call_id}
    assert (
        sdk.create(input=[answer], previous_response_id=first.id, **fields).output_text == "Done."
    )
    before, after = (seen.prompt for seen in client.backend.seen[:2])
    assert after.startswith(before + "<think>Hm.</think>")
    assert sdk.retrieve(first.id) == first
    sdk.delete(first.id)
    for gone in (sdk.retrieve, sdk.delete):
        with pytest.raises(openai.NotFoundError, match=first.id):
            gone(first.id)


def test_deleting_leaves_nothing_of_a_response_and_all_of_another(stack):
    store, fake = OpenStore(), FakeServer(script=["Amber.", "Beryl.", "Coral."])
    app = create_app(Settings(backend=stack.enter_context(in_thread(fake))), store=store)
    client = stack.enter_context(Client(stack.enter_context(in_thread(app, lifespan="on"))))

    def respond(**body):
        return client.post("/v1/responses", json=body).json()["id"]

    common = [user(f"Common {at}.") for at in range(5)]
    kept = respond(input=common)
    deleted = respond(input=common + [user(f"Private {at}.") for at in range(5)])
    assert b"Private 1" in b"".join(store.entries.values())
    client.delete(f"/v1/responses/{deleted}")
    assert not re.search(b"Private|Beryl", b"".join(store.entries.values()))
    later = respond(input="More.", previous_response_id=kept)
    assert "Common 0" in fake.seen[-1].prompt
    for response_id in (kept, later):
        client.delete(f"/v1/responses/{response_id}")
    assert store.entries == {}
