"""What a client of llama-server's own chat route may ask for."""

import pytest

from proxy.backends.base import PromptProgress
from proxy.turn.presentation import _SteadyProgress
from tests.samples import OPEN_THINKING_TEMPLATE, THINKING_TEMPLATE, called, user
from tests.serving import Answer, records

BEGUN = [user("Hi."), {"role": "assistant", "content": "Well,"}]
THOUGHT = "<think>\nHm.\n</think>\n\nHello."
THINKER = {"template": THINKING_TEMPLATE}


@pytest.mark.parametrize("echo", [False, True])
def test_a_final_assistant_message_is_continued_as_the_server_would(proxy, stream, echo):
    client = proxy(" hello.", server={"flags": {}, "prefills": True})
    answer = client.chat(messages=BEGUN, stream=stream, echo=echo)
    assert client.backend.seen[-1].prompt.endswith("Well,")
    assert answer.text.lstrip() == ("Well, hello." if echo or not stream else "hello.")


def test_it_is_a_finished_turn_to_a_server_that_does_not_continue_it(proxy):
    client = proxy("Hello.", server={"flags": {}, "prefills": False})
    assert client.chat(messages=BEGUN).text == "Hello."
    assert not client.backend.seen[-1].prompt.endswith("Well,")


def test_a_final_message_with_calls_is_not_continued(proxy):
    client = proxy("Hello.", server={"flags": {}, "prefills": True})
    messages = [user("Hi."), called(("a", "ring", {}), content="Well,")]
    assert client.chat(messages=messages).text == "Hello."
    assert client.send_chat(messages=messages, continue_final_message=True).status_code == 400


def test_each_choice_echoes(proxy):
    fields = {"messages": BEGUN, "continue_final_message": "content", "echo": True, "n": 2}
    choices = proxy("yes.").send_chat(**fields).json()["choices"]
    assert [choice["message"]["content"] for choice in choices] == ["Well,yes."] * 2


def test_reasoning_may_stay_in_the_text_and_comes_back_as_reasoning(proxy, stream):
    client = proxy(THOUGHT, server=THINKER)
    answer = client.chat(reasoning_format="none", stream=stream)
    assert ("".join(answer.text.split()), answer.reasoning) == ("<think>Hm.</think>Hello.", "")
    apart = {"role": "assistant", "content": "Hello.", "reasoning_content": "Hm."}
    inline = {"role": "assistant", "content": answer.text}
    prompts = [
        client.prompt(messages=[user("Hi."), reply, user("And?")], reasoning_format="none")
        for reply in (apart, inline)
    ]
    assert prompts[0] == prompts[1]


@pytest.mark.parametrize("word", ["deepseek", "parsed", "hidden"])
def test_other_reasoning_formats_keep_it_apart(proxy, word):
    answer = proxy(THOUGHT, server=THINKER).chat(reasoning_format=word)
    assert answer == Answer("Hello.", finish="stop", reasoning="Hm.")


def test_a_limit_of_nothing_has_the_prompt_read(proxy):
    client = proxy("Hello.")
    assert client.send_chat(max_tokens=0).status_code == 200
    assert client.backend.seen[-1].cap == 1


@pytest.mark.parametrize(
    ("path", "details", "key"),
    [
        ("/v1/chat/completions", "completion_tokens_details", "reasoning_tokens"),
        ("/v1/responses", "output_tokens_details", "reasoning_tokens"),
        ("/v1/messages", "output_tokens_details", "thinking_tokens"),
    ],
)
def test_reasoning_tokens_are_counted(proxy, stream, path, details, key):
    client = proxy(f"<think>\n{'so ' * 40}\n</think>\n\n{'ok ' * 40}", "Hello.", server=THINKER)
    body = {"input" if "responses" in path else "messages": [user("Hi.")], "stream": stream}
    counts = []
    for _ in range(2):
        found = records(client.post(path, json=body | {"stream_options": {"include_usage": True}}))
        *_, usage = filter(None, (each.get("response", each).get("usage") for each in found))
        counts.append(
            usage[details][key] / (usage.get("output_tokens") or usage["completion_tokens"])
        )
    assert 0.4 < counts[0] < 0.7
    assert counts[1] == 0


@pytest.mark.parametrize(
    "template", [THINKING_TEMPLATE, OPEN_THINKING_TEMPLATE], ids=["shut", "open"]
)
def test_reasoning_can_be_continued(proxy, stream, template):
    client = proxy(", tea.\n</think>\n\nTea.", "Tea.", server={"template": template})
    messages = [user("Hi."), {"role": "assistant", "reasoning_content": "Hm"}]
    answer = client.chat(messages=messages, continue_final_message=True, stream=stream)
    assert answer == Answer("Tea.", finish="stop", reasoning=", tea.")
    assert client.chat(messages=messages, continue_final_message="content").text == "Tea."
    resumed, closed = (seen.prompt.split("<think>", 1)[1].split() for seen in client.backend.seen)
    assert (resumed, "".join(closed)) == (["Hm"], "Hm</think>")


@pytest.mark.parametrize(
    ("path", "key"), [("chat/completions", "messages"), ("responses", "input")]
)
def test_progress_and_timings_come_only_when_asked_for(proxy, path, key):
    client, body = proxy("One two three."), {key: [user("Hi.")], "stream": True}
    plain = records(client.post(f"/v1/{path}", json=body))
    assert not any("prompt_progress" in each or "timings" in each for each in plain[:-1])
    asked = {"return_progress": True, "timings_per_token": True}
    found = records(client.post(f"/v1/{path}", json=body | asked))
    (progress,) = (each["prompt_progress"] for each in found if "prompt_progress" in each)
    assert progress["processed"] == progress["total"] > 0
    counts = [each["timings"]["predicted_n"] for each in found if "timings" in each]
    assert len(set(counts)) > 2
    assert counts == sorted(counts)


def test_progress_over_several_requests_only_advances():
    prefix = [(900, 100, 100, 0), (900, 100, 400, 30)]
    rest = [(900, 396, 396, 0), (900, 396, 900, 50)]
    steady = _SteadyProgress()
    sent = [each for told in prefix + rest for each in steady(PromptProgress(*told))]
    assert sent == [PromptProgress(*told) for told in (*prefix, (900, 100, 900, 80))]


def test_a_prefill_follows_reasoning_that_is_closed_as_the_model_closes_it(proxy):
    client = proxy(server={"template": OPEN_THINKING_TEMPLATE})
    prompt = client.prompt(messages=BEGUN, continue_final_message=True, add_generation_prompt=False)
    assert prompt.endswith("<think>\n\n</think>\n\nWell,")
