"""Who may use the proxy: whoever has the key or, with no key, anything but a foreign web page."""

import base64
import hashlib
import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from proxy.errors import ForbiddenError, UnauthorizedError
from proxy.settings import Settings

OPEN_ROUTES = ("/health", "/ready")
INSPECTOR = "/inspector"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        last_label = host.lower().rstrip(".").rpartition(".")[2]
        return last_label == "localhost"


def is_inspector(route: str) -> bool:
    return route == INSPECTOR or route.startswith(INSPECTOR + "/")


def origins(settings: Settings) -> list[str]:
    return [origin.lower().rstrip("/") for origin in settings.allowed_origins]


def check_access(settings: Settings, route: str, headers: Headers) -> None:
    """`route` is the path of one of callwright's own routes, or empty for any other."""
    if route in OPEN_ROUTES:
        return
    if settings.api_key:
        _check_key(settings.api_key, _offered_keys(route, headers))
        return
    host = headers.get("host", "").lower()
    _check_host(settings, host)
    _check_origin(settings, host, headers)


def _offered_keys(route: str, headers: Headers) -> list[bytes]:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    offered = [headers.get("x-api-key", "").encode("latin-1")]
    if scheme.lower() == "bearer":
        offered.append(credentials.strip().encode("latin-1"))
    # A browser sends a password again by itself, from any page, so only the inspector takes one.
    if scheme.lower() == "basic" and is_inspector(route):
        try:
            offered.append(base64.b64decode(credentials).partition(b":")[2])
        except ValueError as error:
            raise UnauthorizedError("the password is not valid Base64") from error
    return offered


def _check_key(key: str, offered: list[bytes]) -> None:
    expected = hashlib.sha256(key.encode()).digest()  # equal lengths, so the time tells nothing
    matches = [hmac.compare_digest(hashlib.sha256(one).digest(), expected) for one in offered]
    if not any(matches):
        raise UnauthorizedError("the API key is missing or wrong. Send a bearer token or x-api-key")


def _check_host(settings: Settings, host: str) -> None:
    """A page can make its own name resolve to 127.0.0.1, but it cannot change this header."""
    names_are_known = is_loopback(settings.host) or settings.allowed_hosts
    if not host or not names_are_known:
        return
    name = _without_port(host)
    allowed = {entry.lower() for entry in settings.allowed_hosts}
    if not is_loopback(name) and allowed.isdisjoint((name, host, "*")):
        raise ForbiddenError(f"the host {name!r} is not allowed. Add it to --allowed-hosts")


def _without_port(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return host


def _check_origin(settings: Settings, host: str, headers: Headers) -> None:
    origin = headers.get("origin", "").lower()
    if not origin:
        if headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise ForbiddenError(
                "another site's page made this request. Type the address in yourself"
            )
        return
    is_own_page = origin.partition("://")[2] == host
    if not is_own_page and {origin, "*"}.isdisjoint(origins(settings)):
        raise ForbiddenError(f"the origin {origin!r} is not allowed. Add it to --allowed-origins")
