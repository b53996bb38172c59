"""Finds a running proxy or starts one, and asks it about the model."""

import shlex
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import httpx

from proxy.commands.discovery import discover_for_agent, with_context
from proxy.commands.launch.agents import AgentConnection
from proxy.commands.launch.child_proxy import ChildProxy
from proxy.commands.terminal import choose, tell
from proxy.errors import ConfigError, NotFoundError, NotReadyError
from proxy.server.access import INSPECTOR
from proxy.settings import Settings, server_root
from proxy.settings.values import reachable_host

# These make sense for a proxy that is already running. Any other setting describes a new one.
_FOR_A_CLIENT = {"host", "port", "api_key", "model", "context_size", "search_ports"}
_PROBE_SECONDS = 10
_POLL_SECONDS = 0.1
_NO_KEY = "none"  # agents insist on one


@dataclass(frozen=True)
class RunningProxy:
    url: str
    child: ChildProxy | None = None  # if it was started for this agent


def address(host: str, port: int) -> str:
    return str(httpx.URL(scheme="http", host=reachable_host(host), port=port))


@contextmanager
def find_proxy(settings: Settings, url: str | None, context: int) -> Iterator[RunningProxy]:
    """`context` is the size that the agent needs."""
    for_a_new_one = sorted(settings.model_fields_set - _FOR_A_CLIENT)
    names_a_port = "port" in settings.model_fields_set
    usual = address(settings.host, settings.port)
    if url:
        url = _checked(url)
    elif (names_a_port or not for_a_new_one) and _is_callwright(usual):
        url = usual
    if url:
        if for_a_new_one:
            tell(f"the proxy at {url} keeps its own settings for: {', '.join(for_a_new_one)}")
        yield RunningProxy(url)
        return
    # On the usual port, another agent could take it for a proxy that stays.
    port = _free_port(settings.host, settings.port if names_a_port else 0)
    settings = with_context(discover_for_agent(settings), context).model_copy(update={"port": port})
    with ChildProxy(settings) as child:
        yield RunningProxy(address(settings.host, settings.port), child)


def _checked(url: str) -> str:
    try:
        return server_root(url)
    except ValueError as error:
        raise ConfigError(f"bad --url: {error}") from error


def _free_port(host: str, port: int) -> int:
    """`port` itself, or any if it is 0. On a taken one we would be talking to a stranger."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host.strip("[]"), port), family=family) as listener:
            return int(listener.getsockname()[1])
    except OSError as error:
        raise ConfigError(f"cannot start a proxy on port {port}: {error.strerror}") from error


def _client(url: str, key: str, seconds: float) -> httpx.Client:
    return httpx.Client(
        base_url=url,
        headers={"authorization": f"Bearer {key}"},
        timeout=httpx.Timeout(seconds, connect=_PROBE_SECONDS),
        verify=url.startswith("https:"),  # loading the certificate store is slow
        trust_env=False,
    )


def _is_callwright(url: str) -> bool:
    try:
        with _client(url, _NO_KEY, _PROBE_SECONDS) as client:
            return _ask(client, "/ready") == {"status": "ready"}
    except NotReadyError:
        return True
    except (httpx.HTTPError, ConfigError, NotFoundError):
        return False


def _ask(client: httpx.Client, path: str, body: object = None) -> dict[str, Any]:
    response = client.request("GET" if body is None else "POST", path, json=body)
    try:
        reply = dict(response.json())
        if response.status_code == 200:
            return reply
        code, message = reply["error"]["code"], reply["error"]["message"]
    except (ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"the server at {client.base_url} is not callwright") from error
    if code == NotReadyError.code:
        raise NotReadyError(message)
    if code == NotFoundError.code:
        raise NotFoundError(message)
    if response.status_code == 401:
        raise ConfigError(f"the proxy at {client.base_url} needs its key. Give it with --api-key")
    raise ConfigError(message)


def ask_connection(proxy: RunningProxy, settings: Settings) -> AgentConnection:
    key = settings.api_key or _NO_KEY
    with _client(proxy.url, key, settings.backend_timeout) as client:
        model = _await_model(client, proxy, settings)
    sizes = [size for size in (model.get("context_length"), settings.context_size) if size]
    sees = "vision" in model.get("capabilities", ())
    return AgentConnection(proxy.url, key, model["id"], min(sizes, default=None), sees)


def inspector_address(proxy: RunningProxy, key: str) -> str | None:
    """None if it is off, as it may be on a proxy that was already running."""
    try:
        with _client(proxy.url, key, _PROBE_SECONDS) as client:
            return proxy.url + INSPECTOR if client.get(INSPECTOR).is_success else None
    except httpx.HTTPError as error:
        raise _explained(error, proxy.url) from error


def _await_model(client: httpx.Client, proxy: RunningProxy, settings: Settings) -> dict[str, Any]:
    """Waits while the proxy starts and while its model loads, and says each new reason."""
    deadline = time.monotonic() + settings.backend_timeout
    reason = "the proxy does not answer"
    name = settings.model
    while time.monotonic() < deadline:
        try:
            entries = _listed_models(client)
            name = name or _choose_model(entries)
            return _load_model(client, name)
        except NotReadyError as error:
            if error.message != reason:
                reason = error.message
                tell(f"waiting: {reason}")
        except (httpx.HTTPError, ConfigError) as error:
            if proxy.child:
                proxy.child.check_running()
            still_starting = proxy.child and isinstance(error, httpx.ConnectError)
            if not still_starting:
                raise _explained(error, proxy.url) from error
        time.sleep(_POLL_SECONDS)
    raise NotReadyError(f"gave up after backend_timeout: {reason}")


def _explained(error: Exception, url: str) -> ConfigError:
    if isinstance(error, ConfigError):
        return error
    return ConfigError(f"cannot reach callwright at {url}: {error}")


def _load_model(client: httpx.Client, name: str) -> dict[str, Any]:
    """The model's entry in `/v1/models`, under the name that the agent is to use."""
    # A render fails now if the model has no template. A router loads the model for it,
    # and only then knows the context size.
    greeting = {"model": name, "messages": [{"role": "user", "content": "Hello."}]}
    _ask(client, "/apply-template", greeting)
    try:
        return _ask(client, "/v1/models/" + quote(name, safe=""))
    except NotFoundError:  # since the render worked, the default model answers to this name
        return _default_model(_listed_models(client)) | {"id": name}


def _listed_models(client: httpx.Client) -> list[dict[str, Any]]:
    """llama-server has every route that we ask, so its address would pass for ours."""
    entries: list[dict[str, Any]] | None = _ask(client, "/v1/models").get("data")
    if entries is None or any(entry.get("owned_by") != "callwright" for entry in entries):
        raise ConfigError(
            f"the server at {client.base_url} is not callwright. "
            "Give a model server's address with --backend"
        )
    return entries


def _default_model(entries: list[dict[str, Any]]) -> dict[str, Any]:
    return next((entry for entry in entries if entry.get("default")), {})


def _choose_model(entries: list[dict[str, Any]]) -> str:
    if not entries:
        raise NotFoundError("the backend has no model")
    default = _default_model(entries)
    names: list[str] = [entry["id"] for entry in ([default] if default else entries)]
    return choose("models", {f"--model {shlex.quote(name)}": name for name in names})
