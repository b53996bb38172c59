"""The page says why there was no call, and what became of the calls that there were."""

import pytest
from playwright.sync_api import expect

from tests.fake_server import Reply
from tests.live import toys
from tests.live.inspector.pages import shown_calls
from tests.live.servers import llama_server
from tests.proxy.observe.causes import CASES, FUNCTION, LONG_RUN, NO_TOOLS_TEMPLATE, SPINNING
from tests.samples import BREW, MINT, called, hermes, result, user


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.cause)
def test_the_cause_of_no_call(proxy, visit, case):
    page = visit(case.play(proxy))
    expect(page.locator("main h2")).to_have_text("No tool was called")
    expect(page.locator(".reason")).to_contain_text(case.words)


def test_an_ignored_tool_choice_is_not_shown_as_auto(inspected, visit):
    client = inspected(hermes("ring"))
    client.post("/api/chat", json=client.body(tool_choice="none"))
    request = visit(client).locator("#request")
    expect(request).to_contain_text("tool_choice was ignored, because Ollama's API")
    expect(request).not_to_contain_text("auto")


def test_a_second_call_that_the_limit_cut(inspected, visit):
    client = inspected(hermes("ring") + hermes("brew", MINT))
    assert client.chat(max_tokens=18).calls == [("ring", {})]
    page = visit(client)
    expect(page.locator("main h2")).to_have_text("Called ring")
    expect(page.locator(".reason")).to_contain_text("A further call was left out")


def test_a_truncated_conversation_has_one_account(proxy, visit):
    client = proxy(kind="openai", server={"context": 1500}, context_size=4000, inspector=True)
    client.post("/api/chat", json=client.body(messages=LONG_RUN, model="tiny"))
    page = visit(client)
    shortened = client.backend.seen[-1].prompt.count("This result is left out")
    expect(page.locator("[data-kind=truncated]")).to_have_count(1)
    expect(page.locator("[data-kind=truncated]")).to_contain_text(f"{shortened} old tool results")


def test_a_led_turn_is_compared_with_its_conversation(proxy, visit):
    client = proxy(server={"template": NO_TOOLS_TEMPLATE}, lead="on", inspector=True)
    client.chat(tools=[BREW])
    client.chat(messages=[user("Hi."), called(content="Hello."), user("Thanks.")], tools=[BREW])
    page = visit(client)
    first, last = page.locator(".step").first, page.locator(".step").last
    expect(last).to_contain_text("compared with the last turn")
    expect(last.locator(".prompt .new")).to_contain_text("Thanks.")
    assert page.locator(".prompt .gone").count() == 0
    expect(first).to_contain_text("The model labels the message")
    expect(first).not_to_contain_text("compared")


def test_calls_are_shown_as_the_client_got_them(inspected, visit):
    client = inspected(hermes("tea__brew", MINT) + hermes("patch", {"input": "*** Begin\n+é"}))
    namespace = {"type": "namespace", "name": "tea", "description": "Tea.", "tools": [FUNCTION]}
    body = {"input": "Hi.", "tools": [namespace, {"type": "custom", "name": "patch"}]}
    function, custom = client.post("/v1/responses", json=body).json()["output"]
    page = visit(client)
    expect(page.locator("main h2")).to_have_text("Called brew, patch")
    assert shown_calls(page) == [
        (function["name"], function["call_id"], function["arguments"]),
        (custom["name"], custom["call_id"], custom["input"]),
    ]
    expect(page.locator(".made-call")).to_contain_text(["in tea", "custom_tool_call"])


def test_a_body_that_is_not_json_is_shown(inspected, visit):
    client, body = inspected(), '{"model": tiny,  "messages": [two words}'
    client.post("/v1/chat/completions", content=body)
    page = visit(client)
    expect(page.locator(".reason")).to_contain_text("not valid JSON")
    expect(page.locator("#request .body")).to_contain_text("two words")
    assert page.text_content("#request .body") == body


def test_the_filter_finds_a_word_deep_in_a_result(inspected, visit):
    client = inspected()
    history = [user("Ring."), called(("k", "ring", {})), result("k", "la " * 200 + "Zebra")]
    client.chat(messages=history)
    client.chat()
    page = visit(client)
    expect(page.locator(".row")).to_have_count(2)
    page.get_by_role("searchbox").fill("zebra")
    expect(page.locator(".row")).to_contain_text(["ring result"])
    expect(page.locator(".row")).to_have_count(1)
    client.chat(messages=[*history, called(content="Hello."), user("Go on.")])
    expect(page.locator(".row")).to_have_count(2)


def test_a_turn_is_not_said_to_run_while_callwright_does_not_answer(inspected, visit):
    client = inspected(Reply("Some words", ending="hang"))
    with client.stream("POST", "/v1/chat/completions", json=client.body(stream=True)):
        page = visit(client)
        expect(page.locator("main h2")).to_have_text("Running")
        page.context.set_offline(True)
        expect(page.locator("main h2")).to_have_text("The end is unknown")
        expect(page.locator(".row")).not_to_contain_text("running")
    page.context.set_offline(False)
    expect(page.locator("main h2")).to_have_text("The client left")


def test_a_continuation_and_a_note_about_a_repeated_call(inspected, visit):
    client = inspected("<think>Hm.</think>", hermes("ring"), hermes("ring"), hermes("brew", MINT))
    assert client.chat().calls == [("ring", {})]
    page = visit(client)
    expect(page.locator(".reason")).to_contain_text("did not get there alone")
    expect(page.locator(".step h4").filter(has_text="The model goes on")).to_have_count(1)
    page.get_by_role("button", name="Follow").click()
    assert client.chat(messages=SPINNING).calls == [("brew", MINT)]
    expect(page.locator(".reason")).to_contain_text("repeated a call")
    expect(page.locator(".row").first).to_contain_text("repeated call")
    expect(page.locator(".step").last.locator(".prompt .new")).not_to_be_empty()


def test_checkpoints_and_warming_on_a_real_server(stack, serve, visit):
    backend = stack.enter_context(llama_server("-m", toys.toy_file("hybrid"), "-np", 1, "-t", 1))
    client = serve(backend=backend, inspector=True, warm_cache=True, sampling={"temperature": 0})
    page = visit(client)
    page.get_by_role("button", name="Follow").click()
    rules = {"role": "system", "content": "".join(f"Rule {n}: be kind. " for n in range(400))}
    history = [rules, user("Read it. " * 200)]
    step = client.send_chat(messages=history, tools=[toys.NEXT_PAGE], **toys.calling())
    expect(page.locator("#cache [data-kind=checkpointed]").first).to_contain_text("at token")
    expect(page.locator("#time")).to_contain_text("for the cache")
    message = step.json()["choices"][0]["message"]
    history += [message, result(message["tool_calls"][0]["id"], "The page. " * 200)]
    client.chat(messages=history, tools=[toys.NEXT_PAGE])
    expect(page.locator("#cache [data-kind=warmed]")).to_contain_text("after the reply")
