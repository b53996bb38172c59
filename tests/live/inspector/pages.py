"""Reads the page as a user does."""

import os
import subprocess

from playwright.sync_api import expect

KEY = "the-inspectors-key"


def whole_prompts(page, count):
    expect(page.locator(".prompt")).to_have_count(count)
    for button in page.get_by_role("button", name="Whole").all():
        button.click()
    return page.locator(".prompt").all_text_contents()


def shown_calls(page):
    parts = (".name", ".id", ".arguments")
    calls = page.locator(".made-call").all()
    return [tuple(call.locator(part).text_content() for part in parts) for call in calls]


def calls_of(message):
    calls = message.get("tool_calls", ())
    return [(c["function"]["name"], c["id"], c["function"]["arguments"]) for c in calls]


def copied(page, button, what):
    page.get_by_role("button", name=button).click()
    expect(page.get_by_role("status")).to_have_text(f"Copied {what}")
    return page.evaluate("navigator.clipboard.readText()")


def downloaded(page, what):
    with page.expect_download() as download:
        page.get_by_role("button", name=f"Download {what}").click()
    return download.value.path().read_bytes()


def run(command):
    """What a command prints in a shell that has the key in its variable."""
    variables = {"PATH": os.environ["PATH"], "CALLWRIGHT_API_KEY": KEY}
    done = subprocess.run(["sh"], input=command.encode(), env=variables, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
