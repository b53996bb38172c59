"""`callwright launch`: start a coding agent against callwright, and the proxy too if need be."""

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from proxy.commands.launch.agents import AGENTS, Agent, AgentConnection, AgentSetup
from proxy.commands.launch.proxy_client import (
    RunningProxy,
    address,
    ask_connection,
    find_proxy,
    inspector_address,
)
from proxy.commands.terminal import has_user, show, tell, wait_for_enter
from proxy.errors import ConfigError
from proxy.settings import Settings

_KEY_IN_A_SHELL = '"$CALLWRIGHT_API_KEY"'
_KILLED_BY_SIGNAL = 128  # a shell adds the signal's number to this


@dataclass(frozen=True)
class _AgentExit:
    status: int
    was_signalled: bool  # the launcher was told to end, so it must not wait for anybody


def run(
    settings: Settings, *, agent: str, url: str | None, print_only: bool, arguments: list[str]
) -> int:
    chosen = AGENTS[agent]
    if print_only:
        _print_settings(chosen, settings, url, arguments)
        return 0
    program = shutil.which(chosen.command)
    if program is None:
        raise ConfigError(
            f"{chosen.command} is not on PATH. Install it with: npm install -g {chosen.package}"
        )
    with (
        tempfile.TemporaryDirectory(prefix="callwright-launch-") as folder,
        find_proxy(settings, url, chosen.usual_context) as proxy,
    ):
        connection = ask_connection(proxy, settings)
        if proxy.child:
            tell(f"started a proxy at {proxy.url}, which logs to {proxy.child.log}")
        _warn_of_context(chosen, connection)
        setup = _setup(chosen, connection, arguments)
        flags = list(setup.flags)
        if chosen.local_flags:
            flags += chosen.local_flags(program, connection, Path(folder))
        page = inspector_address(proxy, connection.key) if settings.inspector else None
        if page:
            password = ", and its password is the API key" if settings.api_key else ""
            tell(f"the inspector is at {page}{password}")
            wait_for_enter(f"start {chosen.title}, which may clear the screen")
        ended = _run_agent([program, *flags, *arguments], setup)
        if proxy.child:
            proxy.child.keeps_log = ended.status != 0
        if has_user() and not ended.was_signalled:
            _take_leave(chosen, proxy, page)
        return ended.status


def _take_leave(agent: Agent, proxy: RunningProxy, page: str | None) -> None:
    # Agents end by printing a command to resume with, which leads to their usual provider.
    tell(f"to resume on this model, use `callwright launch {agent.command}`, not the bare command")
    if page and proxy.child:
        tell(f"the inspector is still at {page}")
        wait_for_enter("end the proxy, which forgets its turns")


def _setup(agent: Agent, connection: AgentConnection, arguments: list[str]) -> AgentSetup:
    setup = agent.setup(connection, arguments)
    return replace(setup, variables=setup.variables | _web_proxy_exception(connection.url))


def _web_proxy_exception(url: str) -> dict[str, str]:
    """Agents obey HTTP_PROXY even for loopback, and some read it from a file that we do not see."""
    exceptions = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if exceptions != "*":  # which means every host only if it stands alone
        exceptions = ",".join(filter(None, (exceptions, urlsplit(url).hostname)))
    return dict.fromkeys(("NO_PROXY", "no_proxy"), exceptions)


def _warn_of_context(agent: Agent, connection: AgentConnection) -> None:
    if connection.context is None:
        tell(
            f"warning: the context size is unknown, so {agent.title} cannot shorten a "
            "conversation in time. Give the size that the server has with --context-size"
        )
    elif connection.context < agent.least_context:
        tell(
            f"warning: a context of {connection.context} tokens is too small for {agent.title}, "
            f"which needs {agent.least_context} or more. Raise it on the server "
            "(llama-server -c, vLLM --max-model-len), or for Ollama with "
            f"--context-size {agent.usual_context // 1024}k"
        )


def _print_settings(
    agent: Agent, settings: Settings, url: str | None, arguments: list[str]
) -> None:
    """As one command for a POSIX shell."""
    with find_proxy(settings, url, agent.usual_context) as proxy:
        connection = ask_connection(proxy, settings)
    _warn_of_context(agent, connection)
    if proxy.child:
        connection = replace(connection, url=address(settings.host, settings.port))
        flags = "".join(
            f" --{name.replace('_', '-')} {found}"
            for name in ("backend", "context_size")
            if (found := getattr(proxy.child.settings, name)) not in (None, getattr(settings, name))
        )
        show(f"# First start `callwright serve{flags}` with the same settings, at {connection.url}")
    setup = _setup(agent, connection, arguments)
    lines = ["env" + "".join(f" -u {name}" for name in setup.unset)]
    for name, value in setup.variables.items():
        shown = _KEY_IN_A_SHELL if value == settings.api_key else shlex.quote(value)
        lines.append(f"{name}={shown}")
    lines.append(shlex.join([agent.command, *setup.flags, *arguments]))
    show(" \\\n  ".join(lines))


def _run_agent(command: list[str], setup: AgentSetup) -> _AgentExit:
    inherited = {name: value for name, value in os.environ.items() if name not in setup.unset}
    process: subprocess.Popen[bytes] | None = None
    passed_on: list[int] = []

    def pass_on(number: int) -> None:
        passed_on.append(number)
        if process:
            process.send_signal(number)

    with ExitStack() as handlers:
        # The terminal sends Ctrl-C to the agent too, where it often ends only the current step.
        _handle(handlers, signal.SIGINT, lambda _: None)
        for ending in signal.Signals:
            if ending.name in ("SIGTERM", "SIGHUP"):  # Windows lacks the latter
                _handle(handlers, ending, pass_on)
        try:
            process = subprocess.Popen(command, env=inherited | setup.variables)
        except OSError as error:
            raise ConfigError(f"cannot start {command[0]}: {error.strerror}") from error
        if passed_on:  # it came while the agent was starting
            process.send_signal(passed_on[0])
        status = process.wait()
    return _AgentExit(status if status >= 0 else _KILLED_BY_SIGNAL - status, bool(passed_on))


def _handle(handlers: ExitStack, number: int, action: Callable[[int], None]) -> None:
    before = signal.signal(number, lambda *_: action(number))
    handlers.callback(signal.signal, number, before)
