"""A proxy in a process of its own, which lives exactly as long as its launcher wants it.

It reads its settings from standard input, where no other user can see the keys. It ends when
that pipe closes, so it is not left behind even if the launcher is killed.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from proxy.errors import CallwrightError, ConfigError
from proxy.settings import Settings

_ENDING_SECONDS = 10
# With -P, a folder named `proxy` in the user's project is not taken for ours.
_COMMAND = (sys.executable, "-P", "-c", f"from {__name__} import serve; serve()")


class ChildProxy:
    def __init__(self, settings: Settings, log: Path) -> None:
        self.log = log
        # Nobody is left to wait for a turn once the agent has gone.
        handed = settings.model_copy(update={"grace_period": 0})
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                _COMMAND,
                stdin=subprocess.PIPE,
                stdout=output,  # on the terminal it would garble the agent's screen
                stderr=output,
                start_new_session=True,  # Ctrl-C is meant for the agent
            )
        assert self._process.stdin is not None
        self._lifeline = self._process.stdin
        self._lifeline.write(handed.model_dump_json(exclude_unset=True).encode() + b"\n")
        self._lifeline.flush()

    def check_running(self) -> None:
        if self._process.poll() is not None:
            said = self.log.read_text(errors="replace").strip()
            raise ConfigError(f"the proxy did not start: {said}")

    def __enter__(self) -> "ChildProxy":
        return self

    def __exit__(self, *_: object) -> None:
        self._lifeline.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_ENDING_SECONDS)
        self._process.kill()


def serve() -> None:
    from proxy.commands.serve import run  # the launcher itself needs none of the service

    settings = Settings.model_validate_json(sys.stdin.buffer.readline())
    threading.Thread(target=_end_with_the_launcher, daemon=True).start()
    try:
        run(settings)
    except CallwrightError as error:
        sys.exit(error.message)


def _end_with_the_launcher() -> None:
    os.read(sys.stdin.fileno(), 1)  # a buffered read would hold a lock that Python needs at exit
    signal.raise_signal(signal.SIGTERM)
