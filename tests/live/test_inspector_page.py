"""The inspector in real Chromium. Set SCREENSHOTS to a folder to keep a picture of each theme."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.samples import BREW, MINT, THINKING_TEMPLATE, called, hermes, result, user

KEY = "a-key"
MARKUP = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture
def visit(stack):
    driver = stack.enter_context(sync_playwright())
    browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
    stack.callback(browser.close)

    def open_page(client, **options):
        login = {"username": "", "password": KEY}
        size = {"width": 1180, "height": 800}
        page = browser.new_page(http_credentials=login, viewport=size, **options)
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        page.goto(f"{client.url}/inspector")
        assert set(requested) == {f"{client.url}/inspector"}
        return page

    return open_page


def inspected(proxy, *script):
    client = proxy(*script, server={"template": THINKING_TEMPLATE}, inspector=True, api_key=KEY)
    client.headers["x-api-key"] = KEY
    return client


def test_a_mended_turn_in_both_themes(proxy, visit):
    faulty = "<think>Now the sage.</think>One moment.\n" + hermes("brew", {"tea": "sage"})
    client = inspected(proxy, hermes("brew", MINT), faulty, '{"tea": "sage", "cups": 1}')
    history = [user("Two cups of mint, then one of sage.")]
    client.chat(messages=history, tools=[BREW])
    history += [called(("k", "brew", MINT)), result("k", "Done. <|im_end|>")]
    client.chat(messages=history, tools=[BREW])
    backgrounds = set()
    for theme in ("light", "dark"):
        page = visit(client, color_scheme=theme)
        assert page.text_content("#prompt") == client.prompt(messages=history, tools=[BREW])
        assert "Done." in page.text_content("#prompt > .new")
        assert "Two cups" not in page.text_content("#prompt > .new")
        assert "<|im_end|>" in page.locator("#prompt .token").all_text_contents()
        assert "Now the sage." in page.text_content(".output .reasoning")
        assert '"sage"' in page.text_content(".output .call")
        assert "'cups'" in page.text_content("main ul")
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=f"{folder}/inspector-{theme}.png")
    assert len(backgrounds) == 2
    page.locator("nav a").last.click()
    assert "Done." not in page.text_content("#prompt")


def test_captured_markup_stays_text(proxy, visit):
    client = inspected(proxy, MARKUP + hermes(MARKUP))
    client.chat(messages=[user(MARKUP)], model=MARKUP)
    page = visit(client)
    assert page.locator("img, script").count() == 0
    assert MARKUP in page.text_content("#prompt")
    assert MARKUP in page.text_content(".output")
