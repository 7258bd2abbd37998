"""Access control: the Host and Origin checks, CORS, and the API key."""

import hmac
import ipaddress
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from tui.server.errors import HttpError, error_response
from tui.server.request_log import record_of

_HOST = re.compile(r"\[([0-9A-Fa-f:]+)\](?::\d+)?|([^:]+)(?::\d+)?")
# The web views of VS Code and its forks, and Obsidian's. No page or extension can have these.
_EDITORS = re.compile(r"vscode-(webview|file)://.+|app://obsidian\.md")
_PUBLIC_PATHS = ("/health", "/v1/health")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _host_name(header: str) -> str:
    found = _HOST.fullmatch(header)
    return (found[1] or found[2]).lower() if found else ""


@dataclass(frozen=True)
class Access:
    key: str | None = None
    origins: Sequence[str] = ()  # of the pages and extensions that may use the server. "*" is any.
    hosts: Sequence[str] = ()  # further names by which a server on loopback may be addressed

    def check_caller(self, headers: Headers, on_loopback: bool) -> None:
        # Blocks DNS rebinding: a web page's own domain may resolve here, but shows in Host.
        host = _host_name(headers.get("host", ""))
        if on_loopback and not (
            is_loopback(host) or (host and host in map(_host_name, self.hosts))
        ):
            words = "The Host must be localhost or a loopback address. --allow-host adds another."
            raise HttpError(words, 403)
        if "origin" in headers and not self._allows(headers["origin"].lower()):
            words = "Web pages and browser extensions may not use this server."
            raise HttpError(f"{words} --allow-origin lets one.", 403)

    def _allows(self, origin: str) -> bool:
        """Where a key is asked for, it alone decides for an extension or an app."""
        is_listed = any(each.lower().rstrip("/") in (origin, "*") for each in self.origins)
        is_page = origin.startswith(("http", "null", "file"))
        return bool(is_listed or _EDITORS.fullmatch(origin) or (self.key and not is_page))

    def check_key(self, headers: Headers, path: str) -> None:
        if not self.key or path in _PUBLIC_PATHS:
            return
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        offered = (bearer if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
        key = self.key.encode(errors="replace")
        if not any(hmac.compare_digest(each.encode("latin-1"), key) for each in offered):
            raise HttpError("The API key is missing or wrong.", 401, code="invalid_api_key")


def _checked(app: ASGIApp, check: Callable[[Headers, str], None]) -> ASGIApp:
    async def checking(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            check(Headers(scope=scope), scope["path"])
        except HttpError as refusal:
            record_of(scope).error = refusal
            await error_response(refusal, scope["path"])(scope, receive, send)
        else:
            await app(scope, receive, send)

    return checking


def guarded(app: ASGIApp, access: Access, on_loopback: bool) -> ASGIApp:
    """Any origin that passes the first check gets CORS headers. A preflight carries no key."""
    with_cors = CORSMiddleware(
        _checked(app, access.check_key),
        allow_origin_regex=".*",
        allow_methods=("GET", "POST"),
        allow_headers=("*",),
        allow_private_network=True,
    )
    return _checked(with_cors, lambda headers, _: access.check_caller(headers, on_loopback))
