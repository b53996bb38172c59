"""For each dialect, a sound request that uses as many of its fields and shapes as fit together."""

from tests.proxy.dialects.exchange import (
    PNG,
    PNG_URL,
    WAV,
    anthropic_tool,
    assistant,
    function,
    tool_result,
    tool_use,
)
from tests.samples import BREW, MINT, called, result, user

_SCHEMA = BREW["function"]["parameters"]
_TEXT = {"type": "text", "text": "Tea?"}
_SHARED = {
    "model": "m",
    "temperature": 0.5,
    "top_p": 0.9,
    "top_k": 5,
    "seed": 1,
    "min_p": 0.1,
    "chat_template_kwargs": {"mood": "calm"},
}

_CHAT = _SHARED | {
    "messages": [
        {"role": "system", "content": "Be brief."},
        user([_TEXT, {"type": "image_url", "image_url": {"url": PNG_URL}}]) | {"name": "ann"},
        called(("c1", "brew", MINT), content=[{"type": "reasoning", "reasoning": "Hm."}]),
        result("c1", [{"type": "input_audio", "input_audio": {"data": WAV, "format": "wav"}}]),
        assistant(None)
        | {
            "reasoning_content": "So.",
            "tool_calls": [{"id": "c2", "type": "custom", "custom": {"name": "say", "input": "a"}}],
        },
        result("c2", "Said."),
        user([{"type": "file", "file": {"filename": "a", "file_data": "VGVh"}}]),
    ],
    "tools": [BREW, {"type": "custom", "custom": {"name": "say", "format": {"grammar": {}}}}],
    "tool_choice": {
        "type": "allowed_tools",
        "allowed_tools": {"mode": "auto", "tools": [{"function": {"name": "brew"}}]},
    },
    "parallel_tool_calls": True,
    "response_format": {"type": "json_schema", "json_schema": {"schema": {"allOf": [{}]}}},
    "max_tokens": 99,
    "stop": ["END"],
    "stream": True,
    "stream_options": {"include_usage": True},
    "reasoning_effort": "low",
    "thinking_token_budget": 50,
    "continue_final_message": False,
    "n": 1,
    "logprobs": True,
    "top_logprobs": 2,
    "logit_bias": {"5": 1},
}

_RUN = {"stdout": "a", "outcome": {"type": "exit", "exit_code": 0}}
_RESPONSES = _SHARED | {
    "instructions": "Be brief.",
    "input": [
        {"type": "additional_tools", "tools": [{"type": "apply_patch"}]},
        user([{"type": "input_text", "text": "Tea?"}, {"type": "input_image", "image_url": PNG}]),
        {"type": "reasoning", "summary": [_TEXT], "encrypted_content": "callwright.1.SG0u"},
        {
            "type": "function_call",
            "call_id": "c1",
            "name": "a",
            "namespace": "b",
            "arguments": "{}",
        },
        {"type": "shell_call", "call_id": "c2", "action": {"commands": ["ls"]}},
        {"type": "tool_search_call", "call_id": "c3", "arguments": {"query": "tea"}},
        {"type": "function_call_output", "call_id": "c1", "output": "Hot."},
        {"type": "shell_call_output", "call_id": "c2", "output": [_RUN]},
        {"type": "tool_search_output", "call_id": "c3", "tools": [function("pour")]},
        {"type": "web_search_call", "id": "w1", "action": {"query": "tea"}},
        {"type": "compaction", "encrypted_content": "x"},
    ],
    "tools": [
        function("brew", parameters=_SCHEMA, strict=True),
        {
            "type": "namespace",
            "name": "b",
            "tools": [{"type": "custom", "name": "a", "format": {}}],
        },
        {"type": "shell", "environment": {"type": "local", "skills": [{"name": "tea"}]}},
        {"type": "tool_search", "execution": "client", "parameters": {"type": "object"}},
    ],
    "tool_choice": {"type": "allowed_tools", "tools": [{"type": "function", "name": "brew"}]},
    "text": {"format": {"type": "text"}},
    "reasoning": {"effort": "low"},
    "max_output_tokens": 99,
    "include": ["reasoning.encrypted_content"],
    "top_logprobs": 1,
    "previous_response_id": None,
    "store": True,
    "metadata": {"a": "b"},
    "stream": True,
}

_ADDITION = {"type": "tool_addition", "tool": {"definition": anthropic_tool("stir")}}
_MESSAGES = _SHARED | {
    "system": [_TEXT],
    "messages": [
        user("Old."),
        assistant([{"type": "compaction", "content": "Tea.", "tool_changes": [_ADDITION]}, "So."]),
        user(
            [
                {"type": "image", "source": {"media_type": "image/png", "data": PNG}},
                {"type": "document", "title": "a", "source": {"type": "text", "data": "b"}},
                {"type": "search_result", "source": "a", "content": [_TEXT]},
            ]
        ),
        assistant([{"type": "thinking", "thinking": "Hm."}, tool_use("brew")]),
        user([tool_result([{"type": "tool_reference", "tool_name": "pour"}]) | {"is_error": True}]),
    ],
    "tools": [
        anthropic_tool("brew", input_schema=_SCHEMA, description="Brews."),
        anthropic_tool("pour", defer_loading=True),
        {"type": "bash_20250124", "name": "bash"},
    ],
    "tool_choice": {"type": "auto", "name": "brew", "disable_parallel_tool_use": True},
    "thinking": {"type": "enabled", "budget_tokens": 50},
    "output_config": {"effort": "high", "format": None},
    "stop_sequences": ["END"],
    "max_tokens": 99,
    "stream": False,
}

_OLLAMA = {
    "model": "m",
    "messages": [
        user("Tea?") | {"images": [PNG]},
        assistant("")
        | {"thinking": "Hm.", "tool_calls": [{"function": {"name": "brew", "arguments": MINT}}]},
        {"role": "tool", "content": "Hot.", "tool_name": "brew", "tool_call_id": "c1"},
    ],
    "tools": [BREW],
    "format": {"type": "object"},
    "options": {"temperature": 0.5, "num_predict": 99, "num_ctx": 4096, "stop": ["END"]},
    "think": True,
    "keep_alive": "5m",
    "logprobs": True,
    "top_logprobs": 1,
    "stream": True,
}

REQUESTS = {
    "/v1/chat/completions": _CHAT,
    "/v1/responses": _RESPONSES,
    "/v1/messages": _MESSAGES,
    "/api/chat": _OLLAMA,
}
