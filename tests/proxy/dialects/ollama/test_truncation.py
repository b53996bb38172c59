"""A chat that outgrows the context loses its oldest messages, as it does on Ollama."""

import pytest

from tests.proxy.dialects.ollama.test_chat import ask, joined
from tests.proxy.dialects.ollama.test_reading import calling, result
from tests.samples import user

SYSTEM = {"role": "system", "content": "Be brief."}
FILLER = "la " * 60


def chat(turns):
    messages = [SYSTEM]
    for number in range(turns):
        messages += [user(f"Question {number}. {FILLER}"), {"role": "assistant", "content": "Yes."}]
    return [*messages, user("The last question.")]


def oldest_question(seen):
    return int(seen.prompt.partition("Question ")[2].partition(".")[0])


@pytest.mark.parametrize("kind", ["llamacpp", "ollama"])
def test_a_long_chat_goes_on_and_is_seldom_cut_anew(proxy, kind):
    client = proxy("Fine.", kind=kind, server={"context": 2000}, warm_cache=False)
    for turns in range(100, 108):
        assert joined(ask(client, messages=chat(turns)), "content") == "Fine."
    seen = client.backend.seen
    assert all("Be brief." in one.prompt and "The last question." in one.prompt for one in seen)
    assert 70 < oldest_question(seen[0]) < 90
    assert len(set(map(oldest_question, seen))) <= 2


def test_a_prompt_that_the_estimate_let_through_is_cut_too(proxy):
    client = proxy("Fine.", kind="ollama", server={"context": 1000}, context_size=2000)
    assert joined(ask(client, messages=chat(20)), "content") == "Fine."
    assert oldest_question(client.backend.seen[0]) > 0


def test_a_long_task_keeps_its_question_and_whole_steps(proxy):
    client = proxy("Fine.", server={"context": 1000})
    ask(client, messages=[user("The task."), *[calling("ring"), result(content=FILLER)] * 40])
    prompt = client.backend.seen[0].prompt
    assert "The task." in prompt
    assert 0 < prompt.count("<tool_call>") == prompt.count("<tool_response>") < 40


def test_what_cannot_or_may_not_be_cut_is_an_error(proxy):
    client = proxy(server={"context": 1000})
    for fields in ({"messages": chat(50), "truncate": False}, {"messages": [user(FILLER * 50)]}):
        response = ask(client, **fields)
        assert response.status_code == 400
        assert "maximum context length" in response.json()["error"]
