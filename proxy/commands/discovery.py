"""Finds a model server on this machine, for `--backend auto` and for a `launch` that names none.

It asks nothing beyond loopback, loads no model, and sends no key to a server before it is chosen.
"""

import asyncio
import os
import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from proxy.backends import fields
from proxy.backends.base import Backend, is_named
from proxy.backends.embedded import require_local_extra
from proxy.backends.link import Link, open_client
from proxy.backends.ollama import Ollama
from proxy.backends.server import Server
from proxy.commands.terminal import choose, tell
from proxy.errors import BackendTimeoutError, CallwrightError, ConfigError
from proxy.server.access import is_loopback
from proxy.settings import DEFAULT_MODEL, Settings, server_root
from proxy.settings.values import AUTO_BACKEND, reachable_host

_OLLAMA_PORT = 11434
USUAL_PORTS = (
    9931,  # llama-server
    8080,  # older llama-servers, llama-swap, mlx_lm.server
    _OLLAMA_PORT,
    1234,  # LM Studio
    8000,  # vLLM, older Lemonades
    30000,  # SGLang
    12434,  # Docker Model Runner
    13305,  # Lemonade
    5001,  # KoboldCpp
    5000,  # TabbyAPI
    3000,  # TGI
)
_PATH_PREFIXES = ("", "/engines", "/api")  # the last two are Docker Model Runner's and Lemonade's
_PROBE_SECONDS = 5


@dataclass(frozen=True)
class FoundServer:
    url: str
    about: str  # for the user
    models: tuple[str, ...] = ()
    usable: bool = True
    aliases: tuple[str, ...] = ()

    def has(self, name: str) -> bool:
        return any(is_named(model, name) for model in (*self.models, *self.aliases))


def resolve_backend(settings: Settings, *, needs_model: bool) -> Settings:
    """With an address in place of `auto`, and with `needs_model` one of that server's models."""
    if settings.backend != AUTO_BACKEND:
        return settings
    servers = _usable_servers(settings)
    if servers:
        return _choose_among(servers, settings, needs_model)
    if settings.model or settings.models:
        raise ConfigError(
            "no model server was found. Start one, or give its address with --backend"
        )
    return _built_in(settings)


def discover_for_agent(settings: Settings) -> Settings:
    """As `auto`, if no backend is named. But a model that no server has may be one to run here."""
    if settings.backend or settings.models:
        return resolve_backend(settings, needs_model=True)
    servers = _usable_servers(settings)
    if settings.model and _is_hub_id_or_folder(settings.model):
        servers = [server for server in servers if server.has(settings.model)]
    return _choose_among(servers, settings, needs_model=True) if servers else _built_in(settings)


def with_context(settings: Settings, wanted: int) -> Settings:
    """On Ollama the size is ours to choose, unless a setting or the Modelfile has done so."""
    if not settings.backend or settings.context_size or settings.models:
        return settings
    with suppress(CallwrightError):  # the proxy will say what is wrong with the server
        if size := asyncio.run(_larger_context(settings.backend, settings, wanted)):
            tell(f"asking Ollama for a context of {size} tokens. For another, give --context-size")
            return settings.model_copy(update={"context_size": size})
    return settings


async def _larger_context(url: str, settings: Settings, wanted: int) -> int | None:
    async with open_client(url, settings.backend_api_key, _PROBE_SECONDS) as client:
        backend, served = await Server(Link(url, client), settings.backend_kind).current()
        if not isinstance(backend, Ollama):
            return None
        models = await chat_models(backend, served)
        meant = [model for model in models if is_named(model, settings.model or model)]
        return await backend.larger_context(meant[0], wanted) if len(meant) == 1 else None


def _is_hub_id_or_folder(name: str) -> bool:
    return "/" in name or Path(name).exists()


def _built_in(settings: Settings) -> Settings:
    wanted = f"with {settings.model}" if settings.model else "that can be used"
    tell(f"found no server {wanted}. Start one, or give its address with --backend")
    require_local_extra()
    if settings.model:
        tell(f"running {settings.model} here, as a hub id or folder")
    else:
        tell(f"running the built-in {DEFAULT_MODEL}, which is too small for a coding agent")
    return settings.model_copy(update={"backend": None})


def _choose_among(servers: list[FoundServer], settings: Settings, needs_model: bool) -> Settings:
    if name := settings.model:
        servers = [server for server in servers if server.has(name)] or servers
    picks_model = needs_model and not settings.model and not settings.models
    choices: dict[str, dict[str, str]] = {}
    for server in servers:
        if picks_model and len(server.models) > 1:
            for model in server.models:
                flags = f"--backend {server.url} --model {shlex.quote(model)}"
                choices[flags] = {"backend": server.url, "model": model}
        else:
            choices[f"--backend {server.url}"] = _defaults_for(server, settings)
    chosen = choose("servers" if len(servers) > 1 else "models", choices)
    tell(f"using {chosen['backend']}")
    return settings.model_copy(update=chosen)


def _defaults_for(server: FoundServer, settings: Settings) -> dict[str, str]:
    """Its one chat model is named, since the server may list others that cannot chat."""
    if len(server.models) == 1 and not settings.model and not settings.models:
        return {"backend": server.url, "model": server.models[0]}
    return {"backend": server.url}


def _usable_servers(settings: Settings) -> list[FoundServer]:
    servers = asyncio.run(_search(settings))
    for server in servers:
        tell(f"found at {server.url}: {server.about}")
    return [server for server in servers if server.usable]


async def _search(settings: Settings) -> list[FoundServer]:
    """The user has chosen `OLLAMA_HOST`, so the ports are asked only if it does not serve."""
    named = _ollama_host()
    first = await _probe(named, settings) if named else None
    if first and first.usable and (not settings.model or first.has(settings.model)):
        return [first]
    roots = [f"http://127.0.0.1:{port}" for port in settings.search_ports or USUAL_PORTS]
    others = (_probe(root, settings) for root in dict.fromkeys(roots) if root != named)
    return [server for server in (first, *await asyncio.gather(*others)) if server]


def _ollama_host() -> str | None:
    """Read as Ollama does: the host and the port are both optional."""
    text = os.environ.get("OLLAMA_HOST", "").strip().strip("\"'")
    if not text:
        return None
    has_scheme = "://" in text
    if text.startswith("::"):
        text = f"[{text}]"
    elif text.startswith(":"):
        text = f"127.0.0.1{text}"
    try:
        url = httpx.URL(server_root(text))
    except (ValueError, httpx.InvalidURL):
        tell("OLLAMA_HOST is passed over, since it is no address")
        return None
    host = reachable_host(url.host)
    if not is_loopback(host):
        tell(f"OLLAMA_HOST is passed over, since {host} is not loopback. To use it, give --backend")
        return None
    port = url.port if has_scheme else url.port or _OLLAMA_PORT
    return str(url.copy_with(host="127.0.0.1" if host == "localhost" else host, port=port))


async def _probe(root: str, settings: Settings) -> FoundServer | None:
    async with open_client(root, None, _PROBE_SECONDS) as client:
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                for prefix in _PATH_PREFIXES:
                    if server := await _identify(Link(root + prefix, client), settings):
                        return server
        except (TimeoutError, BackendTimeoutError):
            return FoundServer(root, "a program that does not answer in time", usable=False)
        except CallwrightError:  # nothing listens there, or nothing that speaks HTTP
            return None
    return None


async def _identify(link: Link, settings: Settings) -> FoundServer | None:
    """None for some other program."""
    has_key = bool(settings.backend_api_key)
    response = await link.fetch("/v1/models")
    if response.status_code == 401:
        return FoundServer(link.url, "a server that needs --backend-api-key", usable=has_key)
    if response.status_code == 503 and "loading" in response.text.lower():
        return FoundServer(link.url, "a server that is still loading")
    entries = []
    try:
        entries = fields.tables(await link.maybe_json("/v1/models"), "data")
        if any(entry.get("owned_by") == "callwright" for entry in entries):
            return FoundServer(link.url, "callwright itself, for launch --url", usable=False)
        return await _describe(link, settings)
    except CallwrightError as error:
        # Older llama-servers list their models for anyone, and want the key for all else.
        return FoundServer(link.url, error.message, usable=has_key) if entries else None


async def _describe(link: Link, settings: Settings) -> FoundServer:
    backend, served = await Server(link, "auto").current()
    models = await chat_models(backend, served)
    about = f"{backend.kind}, with {', '.join(models) or 'no model that can chat'}"
    is_wanted_kind = settings.backend_kind in ("auto", backend.kind) or backend.kind == "openai"
    aliases = tuple(alias for model in models for alias in served[model].aliases)
    return FoundServer(link.url, about, models, bool(models) and is_wanted_kind, aliases)


async def chat_models(backend: Backend, names: Iterable[str]) -> tuple[str, ...]:
    """Ollama also lists embedding models and those of its cloud, which have no abilities."""
    if not backend.ollama_api:
        return tuple(names)
    summaries = await backend.summaries()
    return tuple(name for name in names if name in summaries and summaries[name].abilities)
