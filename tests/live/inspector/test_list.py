"""Finding a turn, and watching turns as they happen."""

import json
import re

from playwright.sync_api import expect

from tests.fake_server import Reply
from tests.live.inspector.pages import KEY, copied, run
from tests.samples import hermes, user


def test_turns_arrive_by_themselves_and_what_is_open_stays_open(inspected, visit):
    client = inspected("Snow.", Reply("Some words", ending="hang"))
    page = visit(client)
    expect(page.locator(".sample")).to_contain_text('"tiny"')
    reply = json.loads(run(copied(page, "Copy the sample", "the sample request")))
    expect(page.locator("#reply .text")).to_have_text(reply["choices"][0]["message"]["content"])
    page.get_by_role("button", name="Request body").click()

    with client.stream("POST", "/v1/chat/completions", json=client.body(stream=True)):
        expect(page.locator(".row").first).to_contain_text("running")
        expect(page.locator("#request .body")).to_contain_text("Oslo")
        expect(page.get_by_role("button", name="Request body")).to_be_focused()
        page.get_by_role("button", name="Follow").click()
        expect(page.locator(".output")).to_have_text("Some words")
        expect(page.locator("main h2")).to_have_text("Running")
        page.get_by_role("button", name="Whole").click()
    expect(page.locator("main h2")).to_have_text("The client left")
    expect(page.get_by_role("button", name="Whole")).to_have_attribute("aria-pressed", "true")


def test_a_narrow_page_works_by_keyboard(inspected, visit):
    client = inspected(hermes("ring"), "Hello.", Reply("Once", ending="error"))
    client.chat(messages=[user("Ring the bell.")])
    client.chat(messages=[user("Say hello.")])
    client.chat(messages=[user("Tell a story.")], stream=True)
    client.post("/v1/messages", json={}, headers={"x-api-key": KEY + "s"})
    page = visit(client, "?turn=req_0", width=640)
    rows, title, keys = page.locator(".row"), page.locator("main h2"), page.keyboard
    expect(title).to_have_text("This turn has expired")
    expect(rows).to_have_count(4)

    keys.press("Escape")
    expect(rows.first).to_be_focused()
    expect(rows).to_contain_text(["401 invalid_api_key", "stream broke", "Hello.", "ring {}"])
    expect(rows.last).to_contain_text(re.compile(r"Ring the bell\..*\d\d:\d\d:\d\d · tiny"))
    keys.press("/")
    keys.type("BROKE story")
    expect(rows).to_have_count(1)
    keys.press("ArrowDown")
    keys.press("Enter")
    expect(title).to_have_text("The stream ended in an error")
    expect(page.locator(".error")).to_contain_text("status 200")
    assert title.bounding_box()["y"] < 100
    assert page.locator("main").evaluate("main => main.scrollWidth") <= 640

    for key in ("/", "Escape", "Escape", "ArrowDown", "Enter", "j"):
        keys.press(key)
    expect(title).to_have_text("Called ring")
    keys.press("Tab")
    keys.press("Enter")
    page.get_by_role("button", name="Trouble").press("Space")
    expect(rows).to_have_count(2)
