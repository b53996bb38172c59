"""Real servers and real models. llama-server is built on first use; `ollama` has to be on PATH."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import snapshot_download

from tests.live import llama_cpp
from tests.live.llama_cpp import CACHE
from tests.serving import Client, callwright, free_port, in_process

GRANITE = "ibm-granite/granite-4.0-350m"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
PATIENCE = 600  # seconds

_TILE = 256  # pixels; at 128 it sees no colour
_POSITIONS = "model.vision_model.embeddings.position_embedding.weight"


def gguf_file(hub_id):
    """The model as Q8_0, converted on first use."""
    target = CACHE / f"{hub_id.partition('/')[2]}-q8_0.gguf"
    if not target.exists():
        _convert(_download(hub_id), target)
    return target


def projector_file():
    """SmolVLM's image encoder, made to read a picture as one small tile.

    As published it reads 17 tiles of 512 pixels, which takes minutes on a CPU.
    """
    target = CACHE / f"SmolVLM-256M-Instruct-{_TILE}px-mmproj.gguf"
    if not target.exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as work:
            folder = shutil.copytree(_download(SMOLVLM), Path(work) / "SmolVLM")
            _shrink_tile(folder)
            _convert(folder, target, "--mmproj")
    return target


def _shrink_tile(folder):
    config = json.loads((folder / "config.json").read_text())
    vision = config["vision_config"]
    side, merged = _TILE // vision["patch_size"], vision["image_size"] // _TILE
    vision["image_size"] = _TILE
    (folder / "config.json").write_text(json.dumps(config))

    preprocessor = json.loads((folder / "preprocessor_config.json").read_text())
    preprocessor["size"]["longest_edge"] = _TILE
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))

    from safetensors.torch import load_file, save_file  # importing torch takes seconds

    tensors = load_file(folder / "model.safetensors")
    grid = tensors[_POSITIONS].float().unflatten(0, (side, merged, side, merged))
    tensors[_POSITIONS] = grid.mean((1, 3)).flatten(0, 1)
    save_file(tensors, folder / "smaller")
    (folder / "smaller").replace(folder / "model.safetensors")


def _download(hub_id):
    return snapshot_download(hub_id, allow_patterns=["*.json", "*.safetensors", "*.jinja", "*.txt"])


def _convert(folder, target, *flags):
    unfinished = CACHE / f"converting-{os.getpid()}.gguf"
    options = ["--outtype", "q8_0", "--outfile", unfinished, *flags]
    converter = llama_cpp.source() / "convert_hf_to_gguf.py"
    subprocess.run([sys.executable, converter, folder, *options], check=True, **QUIET)
    unfinished.rename(target)


@contextmanager
def llama_server(*flags, program=None):
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [program or llama_cpp.server(), "--port", port, "-c", 8192, "--no-warmup", *flags]
    with in_process(command, f"{url}/health", PATIENCE, **QUIET):
        yield url


@contextmanager
def ollama(**models):
    """Each model is a GGUF file, or a tuple of one and its projector."""
    address = f"127.0.0.1:{free_port()}"
    with tempfile.TemporaryDirectory() as work:
        settings = {"OLLAMA_HOST": address, "OLLAMA_MODELS": work, "OLLAMA_NO_CLOUD": "1"}
        options = {"env": os.environ | settings, **QUIET}
        with in_process(["ollama", "serve"], f"http://{address}/", **options):
            for name, files in models.items():
                lines = [f"FROM {file}" for file in (files if type(files) is tuple else [files])]
                if threads := os.environ.get("LLAMA_ARG_THREADS"):  # as llama-server takes it
                    lines.append(f"PARAMETER num_thread {threads}")
                (modelfile := Path(work) / "Modelfile").write_text("\n".join(lines))
                subprocess.run(["ollama", "create", name, "-f", modelfile], check=True, **options)
            yield f"http://{address}"


@contextmanager
def proxied(*flags):
    """A client of a greedy callwright. Its `backend` is the flags."""
    with (
        callwright(*flags, "--sampling", '{"temperature": 0}', seconds=PATIENCE) as (url, _),
        Client(url, flags, timeout=PATIENCE) as client,
    ):
        yield client


if __name__ == "__main__":
    print(gguf_file(sys.argv[1]))
