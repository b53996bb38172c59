"""A proxy in a process of its own, which lives exactly as long as its launcher wants it.

It reads its settings from standard input, where no other user can see the keys. It ends when
that pipe closes, so it is not left behind even if the launcher is killed.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from proxy.commands.terminal import tell
from proxy.errors import CallwrightError, ConfigError
from proxy.settings import Settings

_ENDING_SECONDS = 10
# In either form of log line. Status 499 is the user's own interruption.
_FAILURE = re.compile(r'\bstatus(=|": )(?!499)[45]\d\d| ERROR |"level": "error"')
# With -P, a folder named `proxy` in the user's project is not taken for ours.
_COMMAND = (sys.executable, "-P", "-c", f"from {__name__} import serve; serve()")


class ChildProxy:
    def __init__(self, settings: Settings) -> None:
        descriptor, name = tempfile.mkstemp(prefix="callwright-launch-", suffix=".log")
        self.log = Path(name)
        self.keeps_log = False
        self.settings = settings
        # Nobody is left to wait for a turn once the agent has gone.
        handed = settings.model_copy(update={"grace_period": 0})
        with os.fdopen(descriptor, "wb") as output:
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
            said = self._read_log().strip()
            raise ConfigError(f"the proxy did not start: {said}")

    def __enter__(self) -> "ChildProxy":
        return self

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        self._lifeline.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_ENDING_SECONDS)
        self._process.kill()
        self._keep_or_delete_log(self.keeps_log or raised is not None)

    def _keep_or_delete_log(self, launch_failed: bool) -> None:
        """An interactive agent ends with status 0, however many of its turns have failed."""
        failures = [line for line in self._read_log().splitlines() if _FAILURE.search(line)]
        if failures:
            tell(f"the proxy's last failure: {failures[-1]}")
        if failures or launch_failed:
            tell(f"the proxy's log is kept at {self.log}")
        else:
            self.log.unlink(missing_ok=True)

    def _read_log(self) -> str:
        try:
            return self.log.read_text(errors="replace")
        except FileNotFoundError:  # a long session can outlast the cleaning of temporary files
            return ""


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
