"""What a dialect could not read as it was sent. The inspector shows it, and the log says it."""

from proxy.observe.log_once import log_once

_MOST_IN_A_REQUEST = 32
_LONGEST_NAME = 60


class Notes:
    """One request's notes. They are logged, so they name kinds and never quote a conversation."""

    def __init__(self, earlier: tuple[str, ...] = ()) -> None:
        self._texts = list(earlier)

    def add(self, text: str) -> None:
        if text in self._texts or len(self._texts) >= _MOST_IN_A_REQUEST:
            return
        self._texts.append(text)
        log_once("%s", text)

    def all(self) -> tuple[str, ...]:
        return tuple(self._texts)


def quoted(name: object) -> str:
    """A name that a client chose, short and on one line."""
    return repr(str(name)[:_LONGEST_NAME])
