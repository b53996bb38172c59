"""A request's reasoning effort, in the terms of a template."""

from typing import Any

_THREE_LEVELS = {"none": "low", "minimal": "low", "xhigh": "high", "max": "high"}
_KIMI_LEVELS = {"low": "low", "minimal": "low", "medium": "high", "high": "high"}


def thinking_variables(effort: str | None) -> dict[str, Any]:
    """`reasoning_effort` under each of the names by which templates know it."""
    if effort is None:
        return {}
    thinks = effort != "none"
    level = _THREE_LEVELS.get(effort, effort)
    return {
        "enable_thinking": thinks,
        "thinking": thinks,
        "reasoning_effort": effort if effort == "max" else level,
        "reasoning_strength": level,
        "thinking_effort": _KIMI_LEVELS.get(effort, "max"),
        **({} if thinks else {"thinking_budget": 0, "thinking_mode": "disabled"}),
    }
