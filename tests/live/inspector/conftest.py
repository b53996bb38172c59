"""The inspector's page in real Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.live.inspector.pages import KEY
from tests.samples import THINKING_TEMPLATE

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]

expect.set_options(timeout=20_000)


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Opens the page. It may raise no error, break no policy and ask for no other address."""
    faults, contexts = [], []

    def open_page(client, query="", width=1280, **options):
        context = browser.new_context(
            viewport={"width": width, "height": 900},
            permissions=["clipboard-read", "clipboard-write"],
            **options,
        )
        contexts.append(context)

        def check_request(request):
            if f"127.0.0.1:{client.base_url.port}/inspector" not in request.url:
                faults.append(request.url)

        def check_message(message):
            if message.type == "error" and "Failed to load resource" not in message.text:
                faults.append(message.text)

        page = context.new_page()
        page.on("request", check_request)
        page.on("console", check_message)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.goto(client.url.replace("//", f"//anyone:{KEY}@") + "/inspector" + query)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def inspected(proxy):
    def start(*script):
        server = {"template": THINKING_TEMPLATE, "context": 200_000}
        client = proxy(*script, server=server, inspector=True, api_key=KEY)
        client.headers["x-api-key"] = KEY
        return client

    return start
