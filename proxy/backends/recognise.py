"""Tells the servers apart by what each says of itself."""

from collections.abc import Callable

import httpx

from proxy.backends import fields
from proxy.backends.base import Backend
from proxy.backends.desktop import DockerModelRunner, Lemonade, LmStudio, lm_studio_models
from proxy.backends.link import Link
from proxy.backends.llamacpp import LlamaCpp
from proxy.backends.llamaswap import LlamaSwap
from proxy.backends.mlx import MlxLm
from proxy.backends.ollama import Ollama
from proxy.backends.openai import KoboldCpp, OpenAiCompletions, TabbyApi
from proxy.backends.sglang import Sglang
from proxy.backends.tgi import Tgi
from proxy.backends.vllm import Vllm
from proxy.errors import BackendError

ADAPTERS: dict[str, Callable[[Link], Backend]] = {
    "llamacpp": LlamaCpp,
    "ollama": Ollama,
    "vllm": Vllm,
    "sglang": Sglang,
    "tgi": Tgi,
    "koboldcpp": KoboldCpp,
    "tabbyapi": TabbyApi,
    "llamaswap": LlamaSwap,
    "docker": DockerModelRunner,
    "lemonade": Lemonade,
    "lmstudio": LmStudio,
    "mlx": MlxLm,
    "openai": OpenAiCompletions,
}
# By the `owned_by` with which a server signs its models.
_OWNERS = {
    "llama-swap": "llamaswap",
    "llamacpp": "llamacpp",
    "vllm": "vllm",
    "sglang": "sglang",
    "koboldcpp": "koboldcpp",
    "tabbyapi": "tabbyapi",
    "docker": "docker",
    "lemonade": "lemonade",
}


async def recognise(link: Link) -> str:
    listing = await link.maybe_json("/v1/models")
    owners = {str(entry.get("owned_by")).lower() for entry in fields.tables(listing, "data")}
    for owner, kind in _OWNERS.items():
        if owner in owners:
            return kind
    if {"router", "model_id"} <= (await link.maybe_json("/info")).keys():
        return "tgi"
    # Last, because other servers imitate parts of Ollama's API.
    root = await link.fetch("/")
    if "llama.cpp" in root.headers.get("server", ""):
        return "llamacpp"
    if "Ollama is running" in root.text:
        return "ollama"
    if "data" in listing:
        if await lm_studio_models(link):
            return "lmstudio"
        is_unsigned = owners <= {"none"}
        return "mlx" if is_unsigned and _is_mlx_page(root) else "openai"
    raise BackendError(
        f"{link.url} answers, but not as a completion server: it has no /v1/models. "
        "Check --backend, or set --backend-kind."
    )


def _is_mlx_page(root: httpx.Response) -> bool:
    """mlx_lm.server says nothing of itself, but is built on Python's own HTTP server."""
    return root.headers.get("server", "").startswith("BaseHTTP") and root.text == "Not Found"
