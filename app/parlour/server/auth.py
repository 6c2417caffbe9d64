"""Rejects web pages, foreign Host headers and missing API keys, before a request's body is read."""

import re
import secrets

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from parlour.server.errors import ApiError
from parlour.server.options import ServerOptions, is_loopback

_HOST = re.compile(r"(?:\[(.*)\]|([^:]*))(?::\d+)?")


class AccessControlMiddleware:
    """ASGI middleware that checks the host, the origin and the API key."""

    def __init__(self, app: ASGIApp, options: ServerOptions) -> None:
        self._app = app
        self._options = options

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        error = self._check_headers(Headers(scope=scope))
        await (error.to_response() if error else self._app)(scope, receive, send)

    def _check_headers(self, headers: Headers) -> ApiError | None:
        options = self._options
        # A page can point its own name at this computer, and then counts as being of the server's origin.
        host = _HOST.fullmatch(headers.get("host", "").lower())
        if is_loopback(options.address) and not (host and is_loopback(host[1] or host[2] or "")):
            return ApiError(403, "The server answers only to localhost and loopback addresses.", "host_not_allowed")
        is_from_page = "origin" in headers or headers.get("sec-fetch-site", "none") != "none"
        if is_from_page and headers.get("origin") not in options.origins:
            return ApiError(
                403, "Web pages may not use the server, unless their origin is allowed.", "origin_not_allowed"
            )
        scheme, _, key = headers.get("authorization", "").partition(" ")
        is_valid_key = scheme.lower() == "bearer" and secrets.compare_digest(
            key.strip().encode(), options.api_key.encode()
        )
        if options.api_key and not is_valid_key:
            return ApiError(401, "The API key is missing or wrong. Send it as a Bearer token.", "invalid_api_key")
        return None
