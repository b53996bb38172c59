"""Warnings that every request would repeat, since an agent sends its whole history each time."""

import logging
from collections import defaultdict

log = logging.getLogger("callwright")

MOST_OF_A_KIND = 256  # clients choose the arguments, so they must not be able to fill the log

_logged: defaultdict[str, set[int]] = defaultdict(set)


def log_once(message: str, *arguments: object) -> None:
    """Warn, unless this process has said the same. `message` is a constant, as for `logging`."""
    logged, key = _logged[message], hash(message % arguments)
    if key not in logged and len(logged) < MOST_OF_A_KIND:
        logged.add(key)
        log.warning(message, *arguments)
