"""One turn on the page, against what the backend received and what the client got."""

import json
import os
import random

from playwright.sync_api import expect

from tests.live.inspector.pages import (
    KEY,
    calls_of,
    copied,
    downloaded,
    run,
    shown_calls,
    whole_prompts,
)
from tests.samples import BREW, MINT, hermes, result, user

MARKUP = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>"


def test_a_mended_turn_in_both_themes(inspected, visit):
    """With SCREENSHOTS set to a folder, this leaves the manual's picture there."""
    coerced = hermes("brew", {"tea": "mint", "cups": "2"})
    faulty = "<think>Now the sage.</think>" + hermes("brew", {"tea": "sage", "cups": "one"})
    client = inspected("Tea for three", coerced, faulty, " 1")
    history = [user("Two cups of mint, then one of sage.")]
    client.chat(messages=[user("Write a title for this chat.")], tools=[])
    first = client.send_chat(messages=history, tools=[BREW]).json()["choices"][0]["message"]
    history += [first, result(first["tool_calls"][0]["id"], "The mint is ready.")]
    message = client.send_chat(messages=history, tools=[BREW]).json()["choices"][0]["message"]

    page = visit(client)
    expect(page.locator(".prompt")).to_have_count(2)
    backgrounds = set()
    for theme in ("dark", "light"):
        page.emulate_media(color_scheme=theme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
    if folder := os.environ.get("SCREENSHOTS"):
        page.set_viewport_size({"width": 1180, "height": 1110})
        page.screenshot(path=f"{folder}/inspector.png")
    assert shown_calls(page) == calls_of(message)
    assert page.text_content(".thoughts") == message["reasoning_content"]
    assert page.text_content(".finish") == "tool_calls"
    assert '"one"' in page.text_content(".made-call [data-kind=first_try]")
    assert page.locator(".output").all_text_contents() == [faulty, " 1"]
    assert whole_prompts(page, 2) == [seen.prompt for seen in client.backend.seen[2:]]
    assert "<|im_end|>" in page.locator(".prompt .token").all_text_contents()

    page.get_by_role("link", name="the last turn").click()
    expect(page.locator(".made-call [data-kind=repaired]")).to_contain_text("'2' was read as")
    assert shown_calls(page) == calls_of(first)
    assert page.text_content(".output") == coerced


def test_an_agents_turn_shows_only_what_changed_and_can_be_sent_again(inspected, visit):
    client = inspected(hermes("brew", MINT))
    rules = "".join(f"Rule {number}: don't `run` $HOME, é.\r\n" for number in range(4200))
    history = [{"role": "system", "content": f"It is Monday.\n{rules}"}, user("Tea.")]
    first = client.send_chat(messages=history).json()["choices"][0]["message"]
    client.chat(messages=[user("Write a title.")], tools=[])
    history[0]["content"] = f"It is Tuesday.\n{rules}"
    history += [first, result(first["tool_calls"][0]["id"], "Poured.")]
    request = client.send_chat(messages=history, seed=2**53 + 1).request.content
    prompt = client.backend.seen[-1].prompt
    assert len(request) > 150_000

    page = visit(client)
    expect(page.locator(".prompt .gone")).to_have_text("Monday.")
    new = "".join(page.locator(".prompt .new").all_text_contents())
    assert ("Tuesday." in new, "Poured." in new, "Rule" in new) == (True, True, False)
    assert page.locator(".prompt").bounding_box()["height"] < 600
    expect(page.locator("#tokens")).to_contain_text("Read again: the system prompt changed≈")
    assert copied(page, "Copy the prompt", "the prompt of step 1") == prompt
    assert downloaded(page, "the prompt").decode() == prompt
    assert downloaded(page, "the output").decode() == hermes("brew", MINT)
    assert downloaded(page, "the request") == request
    command = copied(page, "Copy as curl", "the curl command")
    assert KEY not in command + page.content()
    assert json.loads(run(command))["choices"][0]["finish_reason"] == "tool_calls"
    assert client.backend.seen[-1].prompt == prompt
    page.get_by_role("button", name="Request body").click()
    expect(page.locator("#request .body")).to_contain_text('"seed": 9007199254740993')
    assert json.loads(page.text_content("#request .body")) == json.loads(request)


def test_many_changes_do_not_push_the_new_part_out_of_sight(inspected, visit):
    client = inspected()
    steps = [
        f"Step {number} of a long task.\nIt went well, as the others did.\n" for number in range(50)
    ]
    client.chat(messages=[user("Thought.\n".join(steps)), user("Go on.")])
    reply = {"role": "assistant", "content": "Hello."}
    client.chat(messages=[user("".join(steps)), user("Go on."), reply, user("Thanks.")])
    page = visit(client)
    expect(page.locator(".prompt .new")).to_contain_text("Thanks.")
    assert page.locator(".prompt").bounding_box()["height"] < 600
    page.get_by_role("button", name="more changes").click()
    assert page.locator(".prompt .gone").all_text_contents() == ["Thought.\n"] * 49


def test_users_text_stays_text(inspected, visit):
    client = inspected(f"<think>{MARKUP}</think>{MARKUP}" + hermes(MARKUP, {MARKUP: MARKUP}))
    client.chat(messages=[user([{"type": MARKUP, "text": MARKUP}])], model=MARKUP)
    page = visit(client)
    for place in (".prompt", ".output", ".thoughts", "#reply .text", ".row", "#request"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    assert (page.locator("body img, body script").count(), page.title()) == (
        0,
        "callwright inspector",
    )


def test_a_comparison_spells_both_texts_whatever_they_are(inspected, visit):
    chance = random.Random(1)
    words = ["<|im_end|>", "\n", "a long enough phrase.", "another such phrase,", "😀", "😁", " "]
    pairs = []
    for _ in range(300):
        before = chance.choices(words, k=chance.randrange(80))
        after = [word if chance.random() < 0.9 else chance.choice(["", *words]) for word in before]
        pairs.append(["".join(before), "".join(after + chance.choices(words, k=3))])
    script = """async (pairs) => {
        const { diff } = await import("/inspector/page/diff.js");
        return JSON.stringify(pairs.map(([before, after]) => diff(before, after)));
    }"""
    results = json.loads(visit(inspected()).evaluate(script, pairs))
    for pair, parts in zip(pairs, results, strict=True):
        assert pair == [
            "".join(part["text"] for part in parts if part["kind"] != absent)
            for absent in ("new", "gone")
        ]
