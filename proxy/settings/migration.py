"""What a configuration of version 1 needs, so that it still opens whole."""

import logging
from typing import Any, get_args

from proxy.conversation import Effort
from proxy.settings.values import any_case, json_text

log = logging.getLogger("callwright")

_RENAMED_FORMATS = {"deepseek-r1": "deepseek-v3", "glm": "glm-4.7", "harmony": "gpt-oss"}


def from_version_1(settings: dict[str, Any]) -> dict[str, Any]:
    """For the top level, or for one model's table."""
    if preset := _RENAMED_FORMATS.get(str(settings.get("format")).lower()):
        settings = settings | {"format": preset}
    return _move_sampling_keys(settings)


def _move_sampling_keys(settings: dict[str, Any]) -> dict[str, Any]:
    """Move the keys of `sampling` that are settings of their own. The setting itself wins.

    A file that has such keys must stay readable, so one that cannot be used is only a warning.
    """
    sampling = _as_table(settings.get("sampling"))
    if not sampling:
        return settings
    moved = settings | {"sampling": sampling}
    if "chat_template_kwargs" in sampling:
        misplaced = _as_table(sampling.pop("chat_template_kwargs"))
        own = _as_table(settings.get("chat_template_kwargs", {}))
        if misplaced is None:
            log.warning("sampling: chat_template_kwargs is ignored, since it is no table")
        elif own is not None:
            moved["chat_template_kwargs"] = misplaced | own
    if "reasoning_effort" in sampling:
        effort = any_case(sampling.pop("reasoning_effort"))
        if effort in get_args(Effort):
            moved.setdefault("reasoning_effort", effort)
        else:
            log.warning("sampling: reasoning_effort is ignored, since it names no effort")
    if sampling.pop("n", 1) != 1:
        log.warning("sampling: n is ignored, since only a request can ask for several choices")
    return moved


def _as_table(value: object) -> dict[str, Any] | None:
    """A copy, or None for what the setting's own check will refuse."""
    try:
        table = json_text(value)
    except ValueError:
        return None
    return dict(table) if isinstance(table, dict) else None
