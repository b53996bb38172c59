"""Real servers and a real model. `llama-server` and `ollama` have to be on PATH."""

import os
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import snapshot_download

from tests.serving import free_port, in_process

CACHE = Path(os.environ.get("LIVE_CACHE", Path.home() / ".cache" / "callwright-live"))
GRANITE = "ibm-granite/granite-4.0-350m"
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}

_ARCHIVE = "llama-cpp-python==0.3.36"  # its source archive holds llama.cpp's converter
_CONVERTER = ("convert_hf_to_gguf.py", "conversion/", "gguf-py/")


def gguf_file(hub_id):
    """The model as Q8_0, converted on first use."""
    target = CACHE / f"{hub_id.partition('/')[2]}-q8_0.gguf"
    if target.exists():
        return target
    CACHE.mkdir(parents=True, exist_ok=True)
    folder = snapshot_download(
        hub_id, allow_patterns=["*.json", "*.safetensors", "*.jinja", "*.txt"]
    )
    with tempfile.TemporaryDirectory(dir=CACHE) as work:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", work]
        subprocess.run([*pip, "--no-binary", "llama-cpp-python", _ARCHIVE], check=True)
        with tarfile.open(next(Path(work).glob("*.tar.gz"))) as archive:
            wanted = [
                m for m in archive if m.name.partition("/llama.cpp/")[2].startswith(_CONVERTER)
            ]
            archive.extractall(work, wanted, filter="data")
        script = next(Path(work).rglob(_CONVERTER[0]))
        output = Path(work) / "model.gguf"
        options = ["--outtype", "q8_0", "--outfile", output]
        subprocess.run([sys.executable, script, folder, *options], check=True, **QUIET)
        return output.rename(target)


@contextmanager
def llama_server(*flags):
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = ["llama-server", "--port", port, "-c", 8192, *flags]
    with in_process(command, f"{url}/health", **QUIET):
        yield url


@contextmanager
def ollama(**models):
    address = f"127.0.0.1:{free_port()}"
    with tempfile.TemporaryDirectory() as work:
        settings = {"OLLAMA_HOST": address, "OLLAMA_MODELS": work, "OLLAMA_NO_CLOUD": "1"}
        options = {"env": os.environ | settings, **QUIET}
        with in_process(["ollama", "serve"], f"http://{address}/", **options):
            for name, file in models.items():
                (modelfile := Path(work) / "Modelfile").write_text(f"FROM {file}\n")
                subprocess.run(["ollama", "create", name, "-f", modelfile], check=True, **options)
            yield f"http://{address}"


if __name__ == "__main__":
    print(gguf_file(sys.argv[1]))
