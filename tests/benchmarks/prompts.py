"""What a prompt costs, beside transformers' render of the same conversation.

python -m tests.benchmarks.prompts TEMPLATE... [--messages 1000]
"""

import argparse
import json
import time
from functools import partial
from pathlib import Path

from transformers.utils.chat_template_utils import render_jinja_template

from proxy.dialects.chat.dialect import CHAT
from tests.profiles import BOS, EOS, profile_of
from tests.samples import BREW, called, result, user


def agent_messages(count):
    """Tasks of four calls and an answer, cut off after a result."""
    messages = []
    for task in range(count // 10 + 1):
        messages.append(user(f"Brew round {task}."))
        for step in range(4):
            call_id = f"k{task:04}s{step:03}"
            arguments = {"tea": f"blend {task}", "cups": step}
            messages.append(called((call_id, "brew", arguments), content=""))
            messages.append(result(call_id, "The pot is hot. " * 20) | {"name": "brew"})
        messages.append({"role": "assistant", "content": "All four pots are ready."})
    messages = messages[:count]
    while messages[-1]["role"] == "assistant":
        messages.pop()
    return messages


def reference(source, messages):
    texts, _ = render_jinja_template(
        [messages],
        [BREW],
        chat_template=source,
        add_generation_prompt=True,
        bos_token=BOS,
        eos_token=EOS,
    )
    return texts[0]


def least_seconds(work, rounds):
    seconds = []
    for _ in range(rounds):
        started = time.process_time()
        work()
        seconds.append(time.process_time() - started)
    return min(seconds)


def measure(path, count, rounds):
    source = path.read_text()
    messages = agent_messages(count)
    conversation, _ = CHAT.read({"messages": messages, "tools": [BREW]})
    parsed = json.loads(json.dumps(messages))
    for call in (call for message in parsed for call in message.get("tool_calls", ())):
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    ours = partial(profile_of(source).builder.build, conversation)
    theirs = partial(reference, source, parsed)
    same = ours().text == theirs()
    spent, baseline = least_seconds(ours, rounds), least_seconds(theirs, rounds)
    print(
        f"{path.stem}, {len(messages)} messages: {spent * 1000:.2f} ms of CPU against "
        f"{baseline * 1000:.2f} ms, ratio {spent / baseline:.3f}, "
        f"{'the same prompt' if same else 'an adapted prompt'}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("templates", nargs="+", type=Path)
    parser.add_argument("--messages", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for template in options.templates:
        measure(template, options.messages, options.rounds)
