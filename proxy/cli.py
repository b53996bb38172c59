"""The command line. Its flags are made from the settings, so the two cannot drift apart."""

import argparse
import importlib
import sys
from collections.abc import Iterable, Sequence
from importlib import metadata
from types import ModuleType
from typing import Any, Literal, get_args, get_origin

from proxy.errors import CallwrightError
from proxy.settings import ENV_PREFIX, ModelSettings, Settings, load_settings

_COMMANDS = {
    "serve": "run the proxy",
    "inspect": "show what callwright makes of a chat template",
    "chat": "chat with the model in the terminal",
    "doctor": "check a backend and its model, and say how to fix what fails",
}


def _add_settings(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    for name in names:
        field = Settings.model_fields[name]
        options: dict[str, Any] = {"default": argparse.SUPPRESS, "help": field.description}
        if field.annotation is bool:
            options["action"] = argparse.BooleanOptionalAction
            options["help"] += f" (default: {'on' if field.default else 'off'})"
        elif field.annotation == bool | None:
            options["action"] = argparse.BooleanOptionalAction
        elif get_origin(field.annotation) is Literal:
            options["metavar"] = "|".join(get_args(field.annotation))
        elif get_origin(field.annotation) is dict:
            options |= {"metavar": "JSON"}
        if field.default and field.annotation is not bool:
            options["help"] += f" (default: {field.default})"
        parser.add_argument("--" + name.replace("_", "-"), **options)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "callwright", description="Reliable function calling for any local model."
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    group = parser.add_subparsers(dest="command", metavar="COMMAND")
    variables = f"Each setting is also a variable, such as {ENV_PREFIX}BACKEND, and a TOML key."
    serve, inspect, chat, doctor = (
        group.add_parser(
            name, help=about, description=about, epilog=variables * (name != "inspect")
        )
        for name, about in _COMMANDS.items()
    )
    _add_settings(serve, (name for name in Settings.model_fields if name != "models"))
    inspect.add_argument(
        "template", metavar="SOURCE", help=Settings.model_fields["template"].description
    )
    _add_settings(inspect, ("format", "bos_token", "eos_token"))
    inspect.add_argument("--print-format", action="store_true", help="print only a format file")
    for command in (chat, doctor):
        _add_settings(command, ModelSettings.model_fields)
    for command in (serve, chat, doctor):
        command.add_argument("--config", default=argparse.SUPPRESS, help="a TOML file of settings")
    for command in (inspect, doctor):
        command.add_argument("--json", action="store_true", help="print the report as JSON")
    chat.add_argument("--system", help="the system prompt")
    chat.add_argument("--tools", metavar="FILE", help="a JSON list of tools, in OpenAI's form")
    chat.add_argument("--show-prompt", action="store_true", help="print what each turn adds")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = build_parser()
    flags = vars(parser.parse_args(argv))
    if flags.pop("version"):
        print(metadata.version("callwright"))
        return
    if (command := flags.pop("command")) is None:
        parser.error("name a command: " + ", ".join(_COMMANDS))
    shared = {key: flags.pop(key) for key in (*Settings.model_fields, "config") if key in flags}
    # Where rich is installed, httpx loads its own command line: 4 MB and a tenth of the start.
    sys.modules.setdefault("httpx._main", ModuleType("httpx._main"))
    try:
        settings = load_settings(shared, {}) if command == "inspect" else load_settings(shared)
        # Each command imports only what it needs, which keeps the start short.
        sys.exit(importlib.import_module(f"proxy.commands.{command}").run(settings, **flags))
    except CallwrightError as error:
        parser.exit(2, f"callwright: {error.message}\n")
    except KeyboardInterrupt:
        sys.exit(130)
