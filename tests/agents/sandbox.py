"""Runs a function with an empty environment, a throwaway home, and no network but loopback.

It has namespaces of its own, so whatever it starts ends with it.
"""

import fcntl
import os
import pickle
import shutil
import socket
import struct
import subprocess
import sys
from pathlib import Path

from tests.agents.programs import FOLDER

_ROOT = Path(__file__).parents[2]
_UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
_SET_INTERFACE_FLAGS = 0x8914  # SIOCSIFFLAGS
_UP = 1
_SECONDS = 600


def sealed(folder, function, *arguments):
    """Gives what `function` returns. It runs in an empty project in the home, under `folder`."""
    project = folder / "home" / "project"
    project.mkdir(parents=True)
    (folder / "tmp").mkdir()
    exchange = folder / "exchange.pickle"
    exchange.write_bytes(pickle.dumps((function, arguments)))
    node = Path(shutil.which("node")).parent
    environment = {
        "HOME": str(project.parent),
        "TMPDIR": str(folder / "tmp"),
        "PATH": f"{FOLDER}/node_modules/.bin:{node}:/usr/bin:/bin",
        "PYTHONPATH": str(_ROOT),
    }
    subprocess.run(
        [*_UNSHARE, sys.executable, "-m", __name__, exchange],
        env=environment,
        cwd=project,
        stdin=subprocess.DEVNULL,
        timeout=_SECONDS,
        check=True,
    )
    return pickle.loads(exchange.read_bytes())


def _enter(exchange):
    assert os.getpid() == 1, "this runs only in namespaces of its own"
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not routes, "there is a way out of loopback"
    function, arguments = pickle.loads(exchange.read_bytes())
    exchange.write_bytes(pickle.dumps(function(*arguments)))


if __name__ == "__main__":
    _enter(Path(sys.argv[1]))
