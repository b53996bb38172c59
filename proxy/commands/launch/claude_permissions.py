"""Starts Claude Code in the mode that asks, unless its user has chosen a mode.

Left to itself it starts in auto mode, where the model judges whether its own commands are safe.
Its flag wins over every settings file, so those have to be read here first.
"""

import argparse
import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from proxy.errors import ConfigError
from proxy.settings import read_text

_ASKING = ("--permission-mode", "default")  # newer versions also call it `manual`
_PROJECT_MODES = {"default", "manual", "acceptEdits", "dontAsk", "plan"}  # it may grant no more
_MODES = _PROJECT_MODES | {"auto", "bypassPermissions"}
_MANAGED_FOLDERS = {
    "darwin": "/Library/Application Support/ClaudeCode",
    "win32": "C:/Program Files/ClaudeCode",
}
_MANAGED_FOLDER = Path(_MANAGED_FOLDERS.get(sys.platform, "/etc/claude-code"))


def permission_flags(arguments: Sequence[str]) -> tuple[str, ...]:
    given = _read_flags(arguments)
    if given.print or given.permission_mode or given.dangerously_skip_permissions:
        return ()
    if any(_default_mode(text) in modes for text, modes in _settings_texts(given)):
        return ()
    return _ASKING


def _read_flags(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-p", "--print", action="store_true")
    parser.add_argument("--dangerously-skip-permissions", action="store_true")
    parser.add_argument("--restricted", action="store_true")
    parser.add_argument("--permission-mode")
    parser.add_argument("--settings", default="")
    parser.add_argument("--setting-sources", default="user,project,local")
    try:
        return parser.parse_known_args(arguments)[0]
    except argparse.ArgumentError:  # Claude Code will say what is wrong with them
        return parser.parse_args([])


def _settings_texts(given: argparse.Namespace) -> Iterator[tuple[str, set[str]]]:
    """Each that Claude Code will read, with the modes that it takes from there."""
    is_json = given.settings.lstrip().startswith("{")
    yield given.settings if is_json else _read(Path(given.settings)), _MODES
    for path in (
        _MANAGED_FOLDER / "managed-settings.json",
        *_MANAGED_FOLDER.glob("managed-settings.d/*.json"),
    ):
        yield _read(path), _MODES
    own_folder = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    files = {
        "user": (own_folder / "settings.json", _MODES),
        "project": (Path(".claude/settings.json"), _PROJECT_MODES),
        "local": (Path(".claude/settings.local.json"), _PROJECT_MODES),
    }
    for source, (path, modes) in files.items():
        if source in given.setting_sources and not given.restricted:
            yield _read(path), modes


def _read(path: Path) -> str:
    try:
        return read_text(path)
    except ConfigError:
        return ""


def _default_mode(text: str) -> str:
    try:
        return str(json.loads(text)["permissions"]["defaultMode"])
    except (ValueError, KeyError, TypeError):
        return ""
