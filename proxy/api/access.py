"""Who may use the proxy: whoever has the key or, with no key, anything but a foreign web page."""

import base64
import binascii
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
        return host.lower().rstrip(".").rpartition(".")[2] == "localhost"


def origins(settings: Settings) -> list[str]:
    return [origin.lower().rstrip("/") for origin in settings.allowed_origins]


def check_access(settings: Settings, path: str, headers: Headers) -> None:
    if path in OPEN_ROUTES:
        return
    if settings.api_key:
        _check_key(settings.api_key, path, headers)
    else:
        _check_browser(settings, headers)


def _check_key(key: str, path: str, headers: Headers) -> None:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    offered = [headers.get("x-api-key", "").encode("latin-1")]
    if scheme.lower() == "bearer":
        offered.append(credentials.strip().encode("latin-1"))
    # A browser sends a password again by itself, from any page, so only this page takes one.
    if scheme.lower() == "basic" and path == INSPECTOR:
        try:
            offered.append(base64.b64decode(credentials).partition(b":")[2])
        except (binascii.Error, ValueError) as error:
            raise UnauthorizedError("the password is not valid Base64") from error
    expected = hashlib.sha256(key.encode()).digest()  # equal lengths, so the time tells nothing
    if not sum(hmac.compare_digest(hashlib.sha256(one).digest(), expected) for one in offered):
        raise UnauthorizedError("the API key is missing or wrong. Send a bearer token or x-api-key")


def _check_browser(settings: Settings, headers: Headers) -> None:
    host = headers.get("host", "").lower()
    if host and (is_loopback(settings.host) or settings.allowed_hosts):
        # A page can make its own name resolve to 127.0.0.1, but it cannot change this header.
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            name = host
        allowed = [entry.lower() for entry in settings.allowed_hosts]
        if not (is_loopback(name) or {name, host, "*"}.intersection(allowed)):
            raise ForbiddenError(f"the host {name!r} is not allowed. Add it to --allowed-hosts")
    origin = headers.get("origin", "").lower()
    if origin and origin.partition("://")[2] != host:
        if not {origin, "*"}.intersection(origins(settings)):
            raise ForbiddenError(
                f"the origin {origin!r} is not allowed. Add it to --allowed-origins"
            )
    elif not origin and headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        raise ForbiddenError("another site's page made this request. Type the address in yourself")
