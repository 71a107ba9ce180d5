"""What an HTTP request must pass before a route sees it: token, origin, content type and size."""

import hmac
import ipaddress
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from softgauge.core.errors import UserError
from softgauge.live.config import Http

MOST_BYTES = 16_000_000
_TOO_LARGE = f"The request is over {MOST_BYTES:,} bytes. Send fewer samples at a time."
_SHORTEST_TOKEN = 16
"""So many random characters are far beyond guessing over a network."""
_TOKEN_VARIABLE = re.compile(r"SOFTGAUGE_(READ_)?TOKEN(?:_(\w+))?")
_OPEN_PATHS = ("/", "/health", "/openapi.json")
_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
    ),
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}
"""Added to every answer that does not set them itself, as the workbench does for a report."""


class Token(NamedTuple):
    """A bearer token, from the environment."""

    name: str
    """Under which its changes are recorded."""
    secret: str
    read_only: bool = False


def read_tokens(http: Http) -> list[Token]:
    """The tokens in SOFTGAUGE_TOKEN and SOFTGAUGE_READ_TOKEN, each perhaps with _NAME after it."""
    remedy = 'python -c "import secrets; print(secrets.token_urlsafe())" makes one.'
    tokens: dict[str, Token] = {}
    for variable, text in sorted(os.environ.items()):
        match = _TOKEN_VARIABLE.fullmatch(variable)
        secret = text.strip()
        if not (match and secret):
            continue
        if len(secret) < _SHORTEST_TOKEN or not secret.isascii():
            raise UserError(f"{variable} must have at least {_SHORTEST_TOKEN} characters, all ASCII.", remedy)
        if secret in tokens:
            raise UserError(f"{variable} is the same as another token.", f"Give each its own. {remedy}")
        read_only, name = match.groups()
        tokens[secret] = Token((name or "shared token").lower().replace("_", " "), secret, bool(read_only))
    if not tokens and not is_loopback(http.host):
        raise UserError(f"To listen on {http.host!r}, set the environment variable SOFTGAUGE_TOKEN.", remedy)
    return list(tokens.values())


def is_loopback(host: str) -> bool:
    """Whether that name or address can be reached only from this computer."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@dataclass
class Guard:
    """ASGI middleware that refuses a request, or passes it on with its `Token` in the scope's `auth`."""

    app: ASGIApp
    tokens: Sequence[Token]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        size = 0

        async def receive_bounded() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > MOST_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        answer = self.app
        refusal = self._refusal(scope)
        if refusal:
            status, detail = refusal
            challenge = {"www-authenticate": "Bearer"} if status == 401 else None
            answer = JSONResponse({"detail": detail}, status, challenge)
        await answer(scope, receive_bounded, send_with_headers)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        """The status and the reason, if the request is refused."""
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        scope["auth"] = None
        if not self.tokens:
            # Another site can point its own name at this machine, and its pages then count as same-origin.
            if not is_loopback(_hostname(host)):
                return (
                    403,
                    "Without a token, use localhost or 127.0.0.1. For other names, set SOFTGAUGE_TOKEN.",
                )
        elif scope["path"] not in _OPEN_PATHS and not scope["path"].startswith("/page/"):
            scheme, _, given = headers.get("authorization", "").partition(" ")
            for token in self.tokens:
                if hmac.compare_digest(given.encode(), token.secret.encode()):
                    scope["auth"] = token
            if scheme.lower() != "bearer" or scope["auth"] is None:
                return 401, "The token is missing or wrong. Send it as `Authorization: Bearer TOKEN`."
        if scope["method"] in ("GET", "HEAD"):
            return None
        if scope["auth"] and scope["auth"].read_only:
            return 403, "This token may only read. Sign in with one that may make changes."
        origin = headers.get("origin")
        if origin and origin.partition("://")[2] != host:
            return 403, "Pages of other sites may not change anything here. Use this service's own page."
        # A browser sends JSON to another site only after asking, and is then told no.
        content_type = headers.get("content-type", "").partition(";")[0].strip().lower()
        if scope["method"] != "DELETE" and content_type != "application/json":
            return 415, "Send JSON, with the header `Content-Type: application/json`."
        if int(headers.get("content-length", 0)) > MOST_BYTES:
            return 413, _TOO_LARGE
        return None


def _hostname(host: str) -> str:
    """A `Host` header without its port."""
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
