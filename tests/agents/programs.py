"""Installs the programs that `package.json` pins. CI runs this file ahead of the tests."""

import os
import subprocess
from pathlib import Path

FOLDER = Path(os.environ.get("LIVE_CACHE", Path.home() / ".cache" / "callwright-live")) / "agents"

_PINS = Path(__file__).with_name("package.json")


def install():
    installed = FOLDER / "installed.json"
    if installed.exists() and installed.read_text() == _PINS.read_text():
        return
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / "package.json").write_text(_PINS.read_text())
    quiet = ["--no-package-lock", "--no-audit", "--no-fund", "--loglevel=error"]
    subprocess.run(["npm", "install", *quiet], cwd=FOLDER, check=True)
    installed.write_text(_PINS.read_text())


if __name__ == "__main__":
    install()
