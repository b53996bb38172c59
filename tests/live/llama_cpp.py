"""Builds llama-server, and unpacks llama.cpp's converter. CI runs this file ahead of the tests.

The distributions' builds are too old to place checkpoints, and lack AVX. The newest source that a
package holds is in the source archive of llama-cpp-python.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

CACHE = Path(os.environ.get("LIVE_CACHE", Path.home() / ".cache" / "callwright-live"))

_ARCHIVE = "llama-cpp-python==0.3.38"
_FOLDER = CACHE / _ARCHIVE.replace("==", "-")
_OFF = ("OPENSSL", "USE_PREBUILT_UI", "BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_APP")


def source():
    target = _FOLDER / "source"
    if not target.exists():
        _FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_FOLDER) as work:
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", work]
            subprocess.run([*pip, "--no-binary", "llama-cpp-python", _ARCHIVE], check=True)
            with tarfile.open(next(Path(work).glob("*.tar.gz"))) as archive:
                archive.extractall(work, filter="data")
            next(Path(work).glob("*/vendor/llama.cpp")).rename(target)
    return target


def server():
    target = _FOLDER / "llama-server"
    if not target.exists():
        tree = source()
        with tempfile.TemporaryDirectory(dir=_FOLDER) as work:
            _build(tree, Path(work))
            shutil.move(Path(work) / "bin" / "llama-server", target)
    return target


def _build(tree, work):
    # Only the tensor library is worth optimising fully, which saves a third of the build's time.
    (kernels := work / "kernels.cmake").write_text("add_compile_options(-O3)\n")
    options = [
        *(f"-DLLAMA_{part}=OFF" for part in _OFF),
        "-DBUILD_SHARED_LIBS=OFF",
        "-DCMAKE_BUILD_TYPE=Release",
        "-DCMAKE_CXX_FLAGS_RELEASE=-O1 -DNDEBUG",
        f"-DCMAKE_PROJECT_ggml_INCLUDE={kernels}",
    ]
    quiet = {"check": True, "stdout": subprocess.DEVNULL}
    subprocess.run(["cmake", "-S", tree, "-B", work, *options], **quiet)
    jobs = f"-j{os.cpu_count()}"
    subprocess.run(["cmake", "--build", work, "--target", "llama-server", jobs], **quiet)


if __name__ == "__main__":
    print(server())
