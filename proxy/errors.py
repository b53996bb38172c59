"""The one exception tree. Each error knows its HTTP status; each dialect gives it a body.

The ways in which a render ends with no prompt stand last. They never reach a client as they are.
"""


class CallwrightError(Exception):
    status = 500
    code = "internal_error"

    def __init__(self, message: str, *, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code
        self.param = param  # the request's field that is at fault


class InternalError(CallwrightError):
    """A fault of callwright's own. Its cause could quote a conversation, so only the log has it."""

    def __init__(self) -> None:
        super().__init__("an internal error; callwright's log has the cause")


class ConfigError(CallwrightError):
    """A setting, or a file that one names, cannot be used."""

    status = 503
    code = "not_configured"


class RequestError(CallwrightError):
    status = 400
    code = "invalid_request"


class RefusedError(RequestError):
    """The backend would not take a request as it was written, such as for its schema."""


class ContextOverflowError(RequestError):
    code = "context_length_exceeded"

    def __init__(self, detail: str, tokens: int | None = None, limit: int | None = None) -> None:
        size = f"{limit} tokens" if limit else "too small"
        used = f" The prompt has {tokens} tokens." if tokens else ""
        # Clients look for these words, as well as for the code.
        super().__init__(f"This model's maximum context length is {size}.{used} ({detail})")
        self.detail = detail
        self.tokens = tokens
        self.limit = limit


class UnauthorizedError(CallwrightError):
    status = 401
    code = "invalid_api_key"


class ForbiddenError(CallwrightError):
    status = 403
    code = "forbidden"


class NotFoundError(CallwrightError):
    status = 404
    code = "model_not_found"


class MethodError(CallwrightError):
    status = 405
    code = "method_not_allowed"


class RequestTimeoutError(CallwrightError):
    status = 408
    code = "request_timeout"


class ConflictError(CallwrightError):
    status = 409
    code = "conflict"


class TooLargeError(CallwrightError):
    status = 413
    code = "request_too_large"


class HeadersTooLargeError(TooLargeError):
    status = 431


class EncodingError(CallwrightError):
    status = 415
    code = "unsupported_encoding"


class WebSocketError(CallwrightError):
    status = 426  # Codex falls back to HTTP at once on this status, and tries again on any other
    code = "websocket_not_supported"


class BusyError(CallwrightError):
    status = 429
    code = "rate_limit_exceeded"


class BackendError(CallwrightError):
    status = 502
    code = "backend_error"


class UnreachableError(BackendError):
    code = "backend_unreachable"


class GuaranteeError(CallwrightError):
    """The model could not be brought to write what the request demands."""

    status = 502
    code = "guarantee_not_met"


class NotReadyError(CallwrightError):
    status = 503
    code = "not_ready"


class BackendTimeoutError(BackendError):
    status = 504
    code = "backend_timeout"


class RenderError(Exception):
    """The template refused its input, or broke on it."""


class RenderLimitError(RenderError):
    """The template ran too long or built something too large."""


class RenderAbandonedError(Exception):
    """Nobody waits for the prompt any more. It is no fault of the template, so nothing retries."""
