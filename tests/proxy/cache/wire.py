"""A client of each dialect, reduced to how it sends a reply back and adds to a history."""

import json
from dataclasses import dataclass, field

from tests.samples import BREW, user

FUNCTION = BREW["function"]


@dataclass(frozen=True)
class Habit:
    """What a client does to a reply before it sends that back."""

    sorts_keys: bool = False
    respells: bool = False
    trims: bool = False
    keeps_reasoning: bool = True

    def value(self, arguments):
        value = json.loads(json.dumps(arguments, sort_keys=self.sorts_keys))
        return json.loads(json.dumps(value), parse_int=float) if self.respells else value

    def json(self, arguments):
        if not (self.sorts_keys or self.respells):
            return arguments
        return json.dumps(self.value(json.loads(arguments)), indent=2 if self.respells else None)

    def text(self, text):
        return text.strip() if self.trims else text


HABITS = {
    "unchanged": Habit(),
    "sorted keys": Habit(sorts_keys=True),
    "respelled JSON": Habit(respells=True),
    "trimmed text": Habit(trims=True),
    "no reasoning": Habit(keeps_reasoning=False),
}


@dataclass
class Talker:
    client: object
    habit: Habit
    history: list = field(default_factory=list)

    def post(self, path, **body):
        response = self.client.post(path, json={"model": "tiny", **body})
        assert response.status_code == 200, response.text
        return response.json()

    def ask(self, text):
        self.history.append(user(text))


class Chat(Talker):
    def step(self, result):
        """Gets a reply, and answers each of its calls with `result`."""
        reply = self.post("/v1/chat/completions", messages=self.history, tools=[BREW])
        self.history.append(message := reply["choices"][0]["message"])
        message["content"] = self.habit.text(message["content"] or "")
        if not self.habit.keeps_reasoning:
            message.pop("reasoning_content", None)
            message.pop("reasoning", None)
        for call in message.get("tool_calls") or ():
            call["function"]["arguments"] = self.habit.json(call["function"]["arguments"])
            self.history.append({"role": "tool", "tool_call_id": call["id"], "content": result})


class Responses(Talker):
    def step(self, result):
        tools = [{"type": "function", **FUNCTION}]
        output = self.post("/v1/responses", input=self.history, tools=tools, store=False)["output"]
        results = []
        for item in output:
            if item["type"] == "reasoning" and not self.habit.keeps_reasoning:
                continue
            self.history.append(item)
            if item["type"] == "message":
                item["content"][0]["text"] = self.habit.text(item["content"][0]["text"])
            elif item["type"] == "function_call":
                item["arguments"] = self.habit.json(item["arguments"])
                answer = {"call_id": item["call_id"], "output": result}
                results.append({"type": "function_call_output", **answer})
        self.history += results


class Messages(Talker):
    def step(self, result):
        tools = [{"name": FUNCTION["name"], "input_schema": FUNCTION["parameters"]}]
        thinking = {"type": "enabled", "budget_tokens": 1024}
        options = {"tools": tools, "max_tokens": 2048, "thinking": thinking}
        blocks, results = [], []
        for block in self.post("/v1/messages", messages=self.history, **options)["content"]:
            if block["type"] == "thinking" and not self.habit.keeps_reasoning:
                continue
            blocks.append(block)
            if block["type"] == "text":
                block["text"] = self.habit.text(block["text"])
            elif block["type"] == "tool_use":
                block["input"] = self.habit.value(block["input"])
                results.append(
                    {"type": "tool_result", "tool_use_id": block["id"], "content": result}
                )
        self.history.append({"role": "assistant", "content": blocks})
        if results:
            self.history.append(user(results))


class Ollama(Talker):
    """Like Ollama's Python client, it has no place for a call's id."""

    def step(self, result):
        reply = self.post("/api/chat", messages=self.history, tools=[BREW], stream=False)
        self.history.append(message := reply["message"])
        message["content"] = self.habit.text(message["content"])
        if not self.habit.keeps_reasoning:
            message.pop("thinking", None)
        for call in message.get("tool_calls", ()):
            call.pop("id", None)
            call["function"]["arguments"] = self.habit.value(call["function"]["arguments"])
            self.history.append({"role": "tool", "tool_name": "brew", "content": result})


DIALECTS = (Chat, Responses, Messages, Ollama)
