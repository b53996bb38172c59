"""The real agent libraries over a scripted backend, or with LIVE_PROXY set, over that proxy."""

import os
import re
import runpy

import pytest

from tests.clients import loops
from tests.samples import ROOT, THINKING_TEMPLATE, hermes

ANSWER = "Snow falls in Oslo."
SNIPPETS = {
    title: code
    for page in ("README.md", "docs/clients.md")
    for title, code in re.findall(
        r"^#+ ([^\n]+)\n(?:(?!^#).)*?```python\n(.*?)```", (ROOT / page).read_text(), re.M | re.S
    )
}


def weather_model(seen):
    """Calls the tool until it has the result. It also goes on from a forced opening."""
    written = seen.prompt.rpartition("<|im_start|>assistant\n")[2]
    if loops.RESULT not in seen.prompt:
        reply = hermes("get_weather", {"city": "Oslo"})
    else:
        reply = hermes("final_answer", {"answer": ANSWER}) if written else ANSWER
    return reply.removeprefix(written)


@pytest.mark.parametrize("fragments", [False, True], ids=["calls", "fragments"])
@pytest.mark.parametrize("loop", loops.LOOPS, ids=lambda loop: loop.__name__)
def test_a_tool_loop(proxy, loop, stream, fragments):
    loops.asked.clear()
    client = proxy(weather_model, stream_arguments=fragments)
    assert loop(client.url, stream) == ANSWER
    assert loops.asked == ["Oslo"]
    if loop is loops.autogen:
        assert f"scout: {loops.RESULT}" in client.backend.seen[-1].prompt


def test_openai_agents_leaves_the_history_and_its_reasoning_to_the_store(proxy, stream):
    thought = "<think>I need the weather.</think>"
    replies = [thought + hermes("get_weather", {"city": "Oslo"}), ANSWER]
    # With replay on, the reasoning would come back even if the stored response had lost it.
    client = proxy(*replies, server={"template": THINKING_TEMPLATE}, replay=False, warm_cache=False)
    assert loops.openai_agents(client.url, stream, auto_previous_response_id=True) == ANSWER
    first, second = client.backend.seen
    assert second.prompt.startswith(first.prompt + replies[0])
    assert loops.RESULT in second.prompt


def test_the_ollama_package_reads_the_models_of_another_server(proxy):
    import ollama

    client = ollama.Client(proxy(server={"context": 9000}).url)
    assert [entry.model for entry in client.list().models] == ["tiny"]
    assert [entry.context_length for entry in client.ps().models] == [9000]
    assert "tools" in client.show("tiny").capabilities
    assert client.chat("tiny").done_reason == "load"
    with pytest.raises(ollama.ResponseError, match="maximum context length"):
        client.chat("tiny", [{"role": "user", "content": "la " * 20_000}])


@pytest.mark.parametrize("title", SNIPPETS)
def test_a_documented_snippet(proxy, title, tmp_path, capsys):
    code = SNIPPETS[title].replace("http://127.0.0.1:8484", proxy(weather_model).url)
    (script := tmp_path / "snippet.py").write_text(code)
    runpy.run_path(str(script), run_name="snippet")
    assert "Oslo" in capsys.readouterr().out


@pytest.mark.skipif("LIVE_PROXY" not in os.environ, reason="LIVE_PROXY names no running proxy")
@pytest.mark.parametrize("loop", loops.LOOPS, ids=lambda loop: loop.__name__)
def test_a_tool_loop_on_a_real_model(loop, stream):
    loops.asked.clear()
    answer = loop(os.environ["LIVE_PROXY"], stream)
    assert "Oslo" in loops.asked
    assert "snow" in answer.lower()
