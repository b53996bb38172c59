"""What OpenAI's two APIs have in common."""

from collections.abc import Callable

from proxy.api.fields import Json
from proxy.errors import CallwrightError, RequestError


def openai_error(error: CallwrightError) -> Json:
    kinds = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
    kind = kinds.get(
        error.status, "invalid_request_error" if error.status < 500 else "server_error"
    )
    return {"error": {"message": error.message, "type": kind, "param": None, "code": error.code}}


def tool_choice(choice: object, name_of: Callable[[Json], str]) -> Json:
    """OpenAI's `tool_choice`, as fields of a `Conversation`."""
    if isinstance(choice, str) and choice.lower() in ("auto", "none", "required", "any"):
        return {"tool_choice": choice.lower().replace("any", "required")}
    try:
        if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
            allowed = choice.get("allowed_tools", choice)
            ours = (t for t in allowed["tools"] if t.get("type") in (None, "function", "custom"))
            names = [name_of(tool) for tool in ours]
            return tool_choice(allowed.get("mode", "auto"), name_of) | {"only_tools": tuple(names)}
        if isinstance(choice, dict):
            return {"tool_choice": "required", "only_tools": (name_of(choice),)}
    except (KeyError, TypeError, AttributeError):
        pass
    raise RequestError(
        "tool_choice must be 'auto', 'none', 'required', a named function or 'allowed_tools'"
    )
