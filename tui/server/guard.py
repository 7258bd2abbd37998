"""Access control: the Host and Origin checks, and the API key."""

import hmac
import ipaddress
import re
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from tui.server.errors import HttpError, error_response

_HOST = re.compile(r"\[([0-9A-Fa-f:]+)\](?::\d+)?|([^:]+)(?::\d+)?")
_PUBLIC_PATH = "/health"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Guard:
    app: ASGIApp
    key: str | None
    on_loopback: bool

    def _check(self, path: str, headers: Headers) -> None:
        # Blocks DNS rebinding: a web page's own domain may resolve here, but shows in Host.
        host = _HOST.fullmatch(headers.get("host", ""))
        if self.on_loopback and not (host and is_loopback(host[1] or host[2])):
            raise HttpError("The Host must be localhost or a loopback address.", 403)
        # Editors' web views are allowed, and have other schemes, such as vscode-webview://.
        if headers.get("origin", "").lower().startswith(("http", "null", "file")):
            raise HttpError("Web pages may not use this server.", 403)
        if self.key and path != _PUBLIC_PATH:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            matches = hmac.compare_digest(
                given.encode("latin-1"), self.key.encode(errors="replace")
            )
            if scheme.lower() != "bearer" or not matches:
                raise HttpError("The API key is missing or wrong.", 401, code="invalid_api_key")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._check(scope["path"], Headers(scope=scope))
        except HttpError as refusal:
            await error_response(refusal)(scope, receive, send)
        else:
            await self.app(scope, receive, send)
