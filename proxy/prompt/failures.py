"""The ways in which a render ends with no prompt."""


class RenderError(Exception):
    """The template refused its input, or broke on it."""


class LimitError(RenderError):
    """The template ran too long or built something too large."""


class AbandonedError(Exception):
    """Nobody waits for the prompt any more. It is no fault of the template, so nothing retries."""
