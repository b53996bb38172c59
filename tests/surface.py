"""The public surface of release 0.1.0. A later release may add to it, and takes nothing away."""

# Each setting has its default, and another value as one types it and as it is then understood.
MODEL_SETTINGS = {
    "backend": (None, "http://127.0.0.1:8080/v1", "http://127.0.0.1:8080"),
    "backend_kind": ("auto", "ollama", "ollama"),
    "backend_api_key": (None, "inner", "inner"),
    "model": (None, "coder", "coder"),
    "template": (None, "chatml", "chatml"),
    "format": (None, "hermes", "hermes"),
    "bos_token": (None, "<s>", "<s>"),
    "eos_token": (None, "</s>", "</s>"),
    "guess_template": (True, "false", False),
    "context_size": (None, "8192", 8192),
    "sampling": ({}, '{"temperature": 0.2}', {"temperature": 0.2}),
}
SETTINGS = MODEL_SETTINGS | {
    "host": ("127.0.0.1", "localhost", "localhost"),
    "port": (8484, "9000", 9000),
    "workers": (1, "2", 2),
    "api_key": (None, "outer", "outer"),
    "allowed_origins": ((), "https://app.example", ("https://app.example",)),
    "allowed_hosts": ((), "one, two", ("one", "two")),
    "passthrough": (True, "false", False),
    "stream_arguments": (False, "true", True),
    "mend": (True, "false", False),
    "mend_attempts": (3, "2", 2),
    "loop_guard": (True, "false", False),
    "max_repeats": (5, "4", 4),
    "loop_seconds": (30, "1.5", 1.5),
    "keep_alive": (5, "0", 0),
    "backend_timeout": (600, "1.5", 1.5),
    "grace_period": (30, "0", 0),
    "render_timeout": (30, "1.5", 1.5),
    "max_body_bytes": (16777216, "100000000", 100_000_000),
    "max_nesting": (64, "200", 200),
    "max_messages": (10_000, "5", 5),
    "max_tools": (1024, "5", 5),
    "max_schema_nodes": (100_000, "5", 5),
    "max_output_chars": (4194304, "5", 5),
    "max_turns": (512, "5", 5),
    "log_format": ("text", "json", "json"),
    "inspector": (False, "true", True),
}
BACKEND_KINDS = ["auto", "llamacpp", "ollama", "vllm", "sglang", "tgi", "openai"]
FAMILIES = ["llama3", "command-r", "phi3", "chatml", "mistral", "gemma", "deepseek2", "llama2"]

# The settings that each command takes as flags, and its other arguments.
COMMANDS = {
    "serve": (SETTINGS, "--config FILE"),
    "inspect": (["format", "bos_token", "eos_token"], "SOURCE --print-format --json"),
    "chat": (MODEL_SETTINGS, "--config FILE --system TEXT --tools FILE --show-prompt"),
    "doctor": (MODEL_SETTINGS, "--config FILE --json"),
}
INSPECT_REPORT = {
    "format": str,
    "found_by": str,
    "reason": str,
    "template": str,
    "architecture": str,
    "bos_token": str,
    "eos_token": str,
    "sample_call": str,
    "reasoning": list | None,
    "stops": list,
    "sampling": dict,
    "quirks": dict,
    "extends_previous_prompt": dict,
    "warnings": list,
    "definition": dict,
}

# Each route, with something that its reply holds.
GET_ROUTES = {
    "/v1/models": '"owned_by"',
    "/health": '"ok"',
    "/ready": '"ready"',
    "/metrics": "callwright_",
    "/inspector": "<title>",
}
POST_ROUTES = {
    "/v1/chat/completions": '"choices"',
    "/v1/responses": '"output"',
    "/v1/messages": '"stop_reason"',
    "/v1/messages/count_tokens": '"input_tokens"',
    "/apply-template": '"prompt"',
}

# Samples that exist after one turn with a call.
METRICS = [
    'callwright_turns_total{outcome="tool_calls",route="/v1/chat/completions"}',
    'callwright_tool_calls_total{outcome="parsed"}',
    'callwright_tool_calls_total{outcome="mended"}',
    'callwright_tool_calls_total{outcome="failed"}',
    "callwright_backend_requests_total",
    "callwright_prompt_tokens_total",
    "callwright_cached_tokens_total",
    "callwright_completion_tokens_total",
    'callwright_time_to_first_token_seconds_bucket{le="0.5"}',
    'callwright_turn_seconds_bucket{le="0.5"}',
]
LOG_FIELDS = {
    *("request_id", "route", "model", "status", "outcome", "seconds", "first_token", "requests"),
    *("prompt_tokens", "cached_tokens", "completion_tokens", "calls_parsed"),
}

# `parsers`: what can be called, with its arguments as Python would declare them.
CALLABLES = {
    "parse": "fmt, text, tools, prompt='', reason='stop'",
    "write_calls": "fmt, calls",
    "Parser": "fmt, tools, prompt='', *, forced=False",
    "Parser.feed": "self, text",
    "Parser.finish": "self, reason='stop'",
    "Parser.written": "self",
    "Invocation": "name, arguments, id='call00001'",
    "Format": (
        "name='custom', call=Span(), arguments=Envelope(), section=None, separator='',"
        "reasoning=None, content=None, channels=None, parallel=True, first_index=0,"
        "after_text=False, noise=(), stops=(), variants=()"
    ),
    "Span": "open='', close=''",
    "Channels": (
        "start, channel, body, ends, recipient='to=', author='assistant', reasoning='analysis'"
    ),
    "Json": "syntax='json'",
    "Envelope": "name_key='name', arguments_key='arguments', id_key='', syntax='envelope'",
    "Tags": (
        "open, close, separator='', strings='raw', string_type='string', other_type='', item='',"
        "syntax='tags'"
    ),
    "Literal": "open='(', close=')', assign='=', separator=', ', quote='\"', syntax='literal'",
    "Code": "tools=('python', 'ipython', 'code_interpreter'), syntax='code'",
    "Text": "text",
    "Reasoning": "text",
    "CallStart": "name, id=''",
    "Fragment": "text",
    "Call": "name, arguments, id='', start=0, arguments_at=0, end=0",
    "Malformed": "text, name='', start=0, arguments_at=0, cut=False",
    "Skipped": "text",
}
EVENTS = ["Text", "Reasoning", "CallStart", "Fragment", "Call", "Malformed", "Skipped"]
PRESETS = [
    *("hermes", "qwen3", "qwen3-coder", "qwen3.5", "functionary-v3.1", "functionary-v3.2"),
    *("llama3", "llama4", "lfm", "mistral", "mistral-call-id", "mistral-array", "glm-4.7"),
    *("glm-4.5", "deepseek-v3", "deepseek-v3.1", "deepseek-v3.2", "deepseek-v4", "deepseek-v4.1"),
    *("kimi-k2", "kimi-k3", "gpt-oss", "gemma-4", "command-r", "command-r7b", "granite-3.3"),
    *("firefunction", "generic"),
]
