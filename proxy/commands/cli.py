"""The command line. Its flags are made from the settings, so the two cannot drift apart."""

import argparse
import importlib
import os
import sys
from collections.abc import Iterable, Sequence
from importlib import metadata
from itertools import takewhile
from types import ModuleType
from typing import Any, Literal, NoReturn, get_args, get_origin

from pydantic.fields import FieldInfo

from proxy.commands.terminal import visible
from proxy.errors import CallwrightError
from proxy.settings import ENV_PREFIX, ModelSettings, Settings, likely_meant, load_settings

_COMMANDS = {
    "serve": "run the proxy",
    "inspect": "show what callwright makes of a chat template",
    "chat": "chat with the model in the terminal",
    "doctor": "check a backend and its model, and say how to fix what fails",
    "launch": "start a coding agent against callwright, and the proxy too if need be",
}
# Each agent, with the flags of ours that it has too. Among its arguments, those are its own.
_AGENTS = {
    "claude": ("--help", "--model", "--print", "--max-turns"),
    "codex": ("--help", "--model", "--config", "--url"),
    "opencode": ("--help", "--model", "--port", "--format", "--url", "--no-replay", "--replay"),
}
_MODEL_SETTINGS = [*ModelSettings.model_fields, "search_ports"]
_SERVICE_SETTINGS = [name for name in Settings.model_fields if name != "models"]

# As a shell reports a program that SIGINT or SIGPIPE has ended.
_INTERRUPTED = 130
_PIPE_CLOSED = 141


class _FlagParser(argparse.ArgumentParser):
    """Names the flag that the user is likely to have meant."""

    def error(self, message: str) -> NoReturn:
        """Without the usage, which is so long that it would hide the message."""
        self.exit(2, f"{self.prog}: {visible(message)}\nSee {self.prog} --help.\n")

    def _flag_like(self, argument: str) -> str | None:
        """One of this parser's flags, if `argument` is that flag or a mistyping of it."""
        if not argument.startswith("--"):
            return None
        names = [flag.removeprefix("--") for flag in self._option_string_actions]
        typed = argument.removeprefix("--").partition("=")[0].replace("_", "-")
        meant = likely_meant(typed, names)
        return meant and f"--{meant}"


class _MainParser(_FlagParser):
    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        first = args[0].partition("=")[0] if args else ""
        is_own = any(flag.startswith(first) for flag in self._option_string_actions)
        if first.startswith("-") and not is_own:
            command = next((word for word in args if word in _COMMANDS), "COMMAND")
            self.error(f"{first} belongs after the command: callwright {command} {first} ...")
        return super().parse_known_args(args, namespace)


class _CommandParser(_FlagParser):
    passes_on = False  # whether an agent gets the first argument that is not ours, and all after it

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        end = self._count_own(args) if self.passes_on else len(args)
        self._refuse_unknown_flags(args[:end])
        parsed, unknown = super().parse_known_args(args[:end], namespace)
        if self.passes_on:
            rest = args[end:]
            self._refuse_lost_flags(rest, parsed.agent)
            parsed.arguments = rest[1:] if rest[:1] == ["--"] else rest
        return parsed, unknown

    def _refuse_unknown_flags(self, args: Sequence[str]) -> None:
        """Ahead of argparse, which would take such a flag's value for an argument of its own."""
        for flag in _long_flags(args):
            if not any(known.startswith(flag) for known in self._option_string_actions):
                meant = self._flag_like(flag)
                hint = f" Did you mean {meant}?" if meant else ""
                self.error(f"there is no flag {flag}.{hint}")

    def _refuse_lost_flags(self, args: Sequence[str], agent: str) -> None:
        """A flag that was meant for us, among those that the agent would get."""
        escape = f"If it is meant for {agent}, put -- before all of that agent's arguments."
        for flag in _long_flags(args):
            meant = self._flag_like(flag)
            if meant is None or flag in _AGENTS[agent]:
                continue
            if meant != flag:
                self.error(f"there is no flag {flag}. Did you mean {meant}? {escape}")
            self.error(f"{flag} is callwright's, so it belongs before {args[0]}. {escape}")

    def _count_own(self, args: Sequence[str]) -> int:
        """Its own are its flags, their values, and one word."""
        has_word = False
        count = 0
        while count < len(args):
            flag, equals, _ = args[count].partition("=")
            action = self._option_string_actions.get(flag)
            if action is None:
                if has_word:
                    break
                has_word = not flag.startswith("-")
            elif action.nargs != 0 and not equals:
                count += 1
            count += 1
        return count


def _long_flags(args: Sequence[str]) -> list[str]:
    """Those before any `--`, without their values. A text with a space in it is no flag."""
    names = (word.partition("=")[0] for word in takewhile(lambda word: word != "--", args))
    return [name for name in names if name.startswith("--") and " " not in name]


def _flag_options(field: FieldInfo) -> dict[str, Any]:
    about = field.description or ""
    if field.annotation is bool:
        state = "on" if field.default else "off"
        return {"action": argparse.BooleanOptionalAction, "help": f"{about} (default: {state})"}
    if field.annotation == bool | None:
        return {"action": argparse.BooleanOptionalAction, "help": about}
    if field.default:
        about += f" (default: {field.default})"
    if get_origin(field.annotation) is Literal:
        return {"metavar": "|".join(get_args(field.annotation)), "help": about}
    if get_origin(field.annotation) is dict:
        return {"metavar": "JSON", "help": about}
    return {"help": about}


def _add_flags(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    for name in names:
        options = _flag_options(Settings.model_fields[name])
        parser.add_argument("--" + name.replace("_", "-"), default=argparse.SUPPRESS, **options)


def _add_settings(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    """For a command that also reads its settings from variables and from a file."""
    _add_flags(parser, names)
    parser.add_argument("--config", default=argparse.SUPPRESS, help="a TOML file of settings")
    parser.epilog = (
        f"Each setting is also a variable, such as {ENV_PREFIX}BACKEND, and a TOML key. "
        "A size may be written as 32k or 64M."
    )


def _define_inspect(parser: argparse.ArgumentParser) -> None:
    about = Settings.model_fields["template"].description
    parser.add_argument(
        "template", metavar="SOURCE", nargs="?", default=argparse.SUPPRESS, help=about
    )
    _add_flags(parser, ("backend", "backend_kind", "backend_api_key", "model", "search_ports"))
    _add_flags(parser, ("format", "bos_token", "eos_token", "replay", "keep_reasoning"))
    parser.add_argument("--print-format", action="store_true", help="print only a format file")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def _define_chat(parser: argparse.ArgumentParser) -> None:
    _add_settings(parser, _MODEL_SETTINGS)
    parser.add_argument("--system", help="the system prompt")
    parser.add_argument("--tools", metavar="FILE", help="a JSON list of tools, in OpenAI's form")
    parser.add_argument("--show-prompt", action="store_true", help="print what each turn adds")


def _define_doctor(parser: argparse.ArgumentParser) -> None:
    _add_settings(parser, _MODEL_SETTINGS)
    parser.add_argument(
        "--all-models", action="store_true", help="load and check each model in turn"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def _define_launch(parser: _CommandParser) -> None:
    parser.passes_on = True
    parser.usage = f"%(prog)s {'|'.join(_AGENTS)} [options] [--] [the agent's own arguments]"
    parser.add_argument("agent", type=str.lower, choices=_AGENTS, help="the agent to start")
    parser.add_argument("--url", help="the address of a callwright that is already running")
    parser.add_argument(
        "--print", dest="print_only", action="store_true", help="only show the agent's settings"
    )
    _add_settings(parser, _SERVICE_SETTINGS)


def build_parser() -> argparse.ArgumentParser:
    parser = _MainParser("callwright", description="Reliable function calling for any local model.")
    parser.add_argument("--version", action="store_true", help="print the version")
    group = parser.add_subparsers(dest="command", metavar="COMMAND", parser_class=_CommandParser)

    def command(name: str) -> _CommandParser:
        return group.add_parser(name, help=_COMMANDS[name], description=_COMMANDS[name])

    _add_settings(command("serve"), _SERVICE_SETTINGS)
    _define_inspect(command("inspect"))
    _define_chat(command("chat"))
    _define_doctor(command("doctor"))
    _define_launch(command("launch"))
    return parser


def _take_settings(command: str, flags: dict[str, Any]) -> Settings:
    """What remains in `flags` is the command's own."""
    given = {key: flags.pop(key) for key in (*Settings.model_fields, "config") if key in flags}
    if command == "inspect" and "template" in given:  # the source is described as it is
        return load_settings(given, {})
    return load_settings(given)


def _run(argv: Sequence[str]) -> None:
    parser = build_parser()
    flags = vars(parser.parse_args(argv))
    if flags.pop("version"):
        print(metadata.version("callwright"))
        return
    command = flags.pop("command")
    if command is None:
        parser.error("name a command: " + ", ".join(_COMMANDS))
    # Where rich is installed, httpx loads its own command line: 4 MB and a tenth of the start.
    sys.modules.setdefault("httpx._main", ModuleType("httpx._main"))
    try:
        settings = _take_settings(command, flags)
        # Each command imports only what it needs, which keeps the start short.
        module = importlib.import_module(f"proxy.commands.{command}")
        sys.exit(module.run(settings, **flags))
    except CallwrightError as error:
        parser.exit(2, f"callwright: {visible(error.message)}\n")


def main(argv: Sequence[str] | None = None) -> None:
    try:
        try:
            _run(sys.argv[1:] if argv is None else argv)
        finally:
            print(end="", flush=True)  # at exit it would be too late to handle a closed pipe
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:
        # Python flushes once more at exit, and would complain of what is still in the buffer.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(_PIPE_CLOSED)
