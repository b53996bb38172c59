"""A turn for each cause of no call, with the words that must explain it."""

from dataclasses import dataclass, field

from tests.samples import BREW, THINKING_TEMPLATE, called, hermes, result, tool, user

NO_TOOLS_TEMPLATE = (
    "{{ bos_token }}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
FUNCTION = {"type": "function", "name": "brew", "parameters": BREW["function"]["parameters"]}
SEARCH = {"type": "tool_search", "execution": "client"}
ONLY_RING = {"mode": "auto", "tools": [{"type": "function", "function": {"name": "ring"}}]}
LONG_RUN = [user("Brew.")]
for step in range(14):
    LONG_RUN += [called((f"c{step}", "ring", {"n": step})), result(f"c{step}", "la " * 400)]


@dataclass
class Case:
    cause: str
    words: str
    written: str = "Hello."
    fields: dict = field(default_factory=dict)
    path: str = "/v1/chat/completions"
    settings: dict = field(default_factory=dict)
    template: str = THINKING_TEMPLATE

    def play(self, proxy, stream=False, **settings):
        server = {"template": self.template, "context": 4096}
        settings |= {"inspector": True, "warm_cache": False, **self.settings}
        client = proxy(self.written, server=server, **settings)
        body = {"model": "tiny", "messages": [user("Hi.")], "tools": [BREW, tool("ring", {})]}
        if self.path == "/v1/responses":
            body = {"input": "Hi."}
        assert client.post(self.path, json=body | self.fields | {"stream": stream}).is_success
        return client


CASES = [
    Case("answered", "offered 2 tools, and chose to answer in text"),
    Case("answered", "That text names brew", "I could brew(mint)."),
    Case("no_tools", "The request offered no tools.", fields={"tools": []}),
    Case("tools_ruled_out", "not allowed to call brew, ring", fields={"tool_choice": "none"}),
    Case(
        "tools_ruled_out",
        "not allowed to call brew:",
        fields={"tool_choice": {"type": "allowed_tools", "allowed_tools": ONLY_RING}},
    ),
    Case(
        "tools_deferred",
        "not shown brew: deferred",
        fields={"tools": [FUNCTION | {"defer_loading": True}, SEARCH]},
        path="/v1/responses",
    ),
    Case(
        "hosted_tool",
        "not told of web_search: a hosted tool",
        fields={"tools": [FUNCTION, {"type": "web_search"}]},
        path="/v1/responses",
    ),
    Case(
        "tool_choice_ignored",
        "ignored, because Ollama's API has no such field",
        fields={"tool_choice": "required"},
        path="/api/chat",
    ),
    Case("truncated", "old tool results", fields={"messages": LONG_RUN}, path="/api/chat"),
    Case(
        "prefilled",
        "prefilled the reply",
        fields={"messages": [user("Hi."), called(content="Well,")]},
        path="/api/chat",
    ),
    Case("stopped", "stop string 'END'", "Well. END " + hermes("ring"), {"stop": "END"}),
    Case("token_limit", "before any call", "On and on and on and on", {"max_tokens": 3}),
    Case("token_limit", "still reasoning", "<think>On and on and on", {"max_tokens": 3}),
    Case("empty", "no answer", ""),
]
