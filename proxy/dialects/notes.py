"""What a dialect could not read as it was sent. The inspector shows it, and the log says it."""

import logging

log = logging.getLogger("callwright")

_MOST_IN_A_REQUEST = 32
_MOST_LOGGED = 256  # clients choose the names in notes, so they must not be able to fill the log
_LONGEST_NAME = 60

_logged: set[str] = set()


class Notes:
    """One request's notes. They are logged, so they name kinds and never quote a conversation."""

    def __init__(self, earlier: tuple[str, ...] = ()) -> None:
        self._texts = list(earlier)

    def add(self, text: str) -> None:
        if text in self._texts or len(self._texts) >= _MOST_IN_A_REQUEST:
            return
        self._texts.append(text)
        # Once for the process, since an agent sends its whole history with every request.
        if text not in _logged and len(_logged) < _MOST_LOGGED:
            _logged.add(text)
            log.warning("%s", text)

    def all(self) -> tuple[str, ...]:
        return tuple(self._texts)


def quoted(name: object) -> str:
    """A name that a client chose, short and on one line."""
    return repr(str(name)[:_LONGEST_NAME])
