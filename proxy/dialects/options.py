"""Sorts out the fields that no dialect declares. Most are the server's own sampling options."""

import math
from collections.abc import Mapping
from typing import Any

from proxy.dialects.notes import Notes, quoted
from proxy.errors import RequestError

# With these a client could undo what callwright asks of the backend.
_OURS = frozenset(
    {
        *("prompt", "raw", "echo", "suffix", "template", "chat_template", "prompt_embeds"),
        *("n_predict", "num_predict", "max_new_tokens", "truncate_prompt_tokens"),
        *("grammar", "json_schema", "format", "structured_outputs", "guided_json"),
        *("preserved_tokens", "skip_special_tokens", "add_special_tokens"),
        *("n_cmpl", "best_of", "n_probs", "images", "image_data", "multimodal_data"),
    }
)
# These concern only a hosted service's accounts, storage and routing, and change no reply.
_BOOKKEEPING = frozenset(
    {
        *("user", "user_profile_id", "workspace_id", "safety_identifier", "api_key"),
        *("metadata", "client_metadata", "diagnostics", "betas", "stream_options"),
        *("store", "storage_routing", "resumption", "background_options", "container"),
        *("service_tier", "speed", "inference_geo", "server_timeout_minutes", "access_programs"),
        *("billing_policy", "fallbacks", "fallback_credit_token", "prediction"),
        *("cache_control", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
        *("context_management", "truncation", "max_tool_calls", "verbosity"),
    }
)
# A hosted service would act on these, so the user is told that nothing does here.
_HOSTED = frozenset({"mcp_servers", "moderation", "compaction", "image"})
# One dialect reads these. From any other they would reach the server behind the turn's back.
_OF_A_DIALECT = frozenset(
    {
        *("n", "logprobs", "top_logprobs", "stop", "max_tokens", "max_completion_tokens"),
        *("response_format", "reasoning_effort", "messages", "input", "functions"),
        *("thinking_budget_tokens", "reasoning_budget_tokens"),
    }
)


def server_options(fields: Mapping[str, Any], notes: Notes) -> dict[str, Any]:
    """Those of a request's remaining fields that may be options. Each backend takes its own."""
    options = {}
    for key, value in fields.items():
        if value is None or key in _BOOKKEEPING:
            continue
        if key in _OURS:
            if value not in (False, "", []):
                raise RequestError(f"{key!r} is not supported: callwright sets it for the backend")
        elif key in _HOSTED or key in _OF_A_DIALECT:
            notes.add(f"the field {quoted(key)} has no meaning here, and is not passed on")
        else:
            refuse_infinite(value, key)
            options[key] = value
    return options


def refuse_infinite(value: object, key: str) -> None:
    """JSON has no spelling for what `1e999` becomes, so no server could be sent it."""
    waiting = [value]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict):
            waiting += node.values()
        elif isinstance(node, list):
            waiting += node
        elif isinstance(node, float) and not math.isfinite(node):
            raise RequestError(f"{key}: a number is too large")
