"""A turn for each cause of no call, with the words that must explain it."""

from dataclasses import dataclass, field

from tests.samples import BREW, MINT, THINKING_TEMPLATE, called, hermes, result, tool, user

NO_TOOLS_TEMPLATE = (
    "{{ bos_token }}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
RESPONSES = "/v1/responses"
FUNCTION = {"type": "function", "name": "brew", "parameters": BREW["function"]["parameters"]}
SEARCH = {"type": "tool_search", "execution": "client"}
DEFERRING = {"tools": [FUNCTION | {"defer_loading": True}, FUNCTION | {"name": "ring"}, SEARCH]}
ONLY_RING = {"mode": "auto", "tools": [{"type": "function", "function": {"name": "ring"}}]}
LONG_RUN = [user("Brew.")]
for step in range(14):
    LONG_RUN += [called((f"c{step}", "ring", {"n": step})), result(f"c{step}", "la " * 400)]
SPINNING = [user("Ring.")]
for step in range(6):
    SPINNING += [called((f"c{step}", "ring", {})), result(f"c{step}", "Nobody is in.")]


@dataclass
class Case:
    cause: str
    words: str
    written: str | list = "Hello."
    fields: dict = field(default_factory=dict)
    path: str = "/v1/chat/completions"
    settings: dict = field(default_factory=dict)
    template: str = THINKING_TEMPLATE

    def play(self, proxy, stream=False, **settings):
        server = {"template": self.template, "context": 4096}
        settings |= {"inspector": True, "warm_cache": False, **self.settings}
        script = self.written if isinstance(self.written, list) else [self.written]
        client = proxy(*script, server=server, **settings)
        body = {"model": "tiny", "messages": [user("Hi.")], "tools": [BREW, tool("ring", {})]}
        if self.path == RESPONSES:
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
        path=RESPONSES,
    ),
    Case("tools_deferred", "not shown brew", "<think>No brew.</think>No.", DEFERRING, RESPONSES),
    Case("answered", "did not search for the deferred brew", "Hello.", DEFERRING, RESPONSES),
    Case(
        "hosted_tool",
        "not told of web_search: a hosted tool",
        fields={"tools": [FUNCTION, {"type": "web_search"}]},
        path=RESPONSES,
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
    Case("call_cut", "token limit", hermes("brew", MINT), {"max_tokens": 9}),
    Case(
        "call_ruled_out",
        "rules out a call to brew",
        "Yes. " + hermes("brew", MINT),
        {"tool_choice": {"type": "allowed_tools", "allowed_tools": ONLY_RING}},
    ),
    Case("as_text", "went out as text", '<tool_call>\n{"name": 7, [\n</tool_call>'),
    Case("told_of_repeat", "kept repeating", [hermes("ring"), "Nobody."], {"messages": SPINNING}),
    Case("made_up_turn_cut", "ended before any call", "Yes.\n<|im_start|>user\nThanks!"),
    Case("call_in_reasoning", "reasoning", f"<think>{hermes('ring')} Or not.</think>No need."),
    Case("example", "only showed a call", f"It looks so:\n```\n{hermes('ring')}\n```\nSee?"),
    Case(
        "led_to_no_tool",
        "Leading chose no tool",
        settings={"lead": "on"},
        template=NO_TOOLS_TEMPLATE,
    ),
]
