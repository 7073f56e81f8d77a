"""What every request passes: the checks against browsers' tricks, the answer's headers, and the log line."""

import asyncio
import contextlib
import logging
import time
from typing import Any
from urllib.parse import urlsplit

from fastapi import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fleetmend.config.gateway import GatewaySettings, is_loopback
from fleetmend.workers.gateway.alerts import SOURCE_AT
from fleetmend.workers.gateway.guesses import Guesses
from fleetmend.workers.gateway.metrics import Metrics
from fleetmend.workers.gateway.refusals import Refusal, refuse

_CONTENT_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    b"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
    (b"content-security-policy", _CONTENT_POLICY),
    (b"x-frame-options", b"DENY"),
    # With no-referrer, a browser would give our own forms the origin `null`.
    (b"referrer-policy", b"same-origin"),
]
_POLLED = ("/", "/healthz", "/readyz", "/metrics")
_LINGER_SECONDS = 5

logger = logging.getLogger(__name__)


class Edge:
    def __init__(self, app: ASGIApp, settings: GatewaySettings, metrics: Metrics) -> None:
        self._app, self._settings, self._metrics = app, settings, metrics
        self._guesses = Guesses()
        self._public = urlsplit((settings.public_url or "").lower())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Not every sender follows a redirect.
        scope["path"] = scope["path"].rstrip("/") or "/"
        request, began = Request(scope), time.monotonic()
        request.state.log = {}
        body = _Body(request, receive)

        async def answer(message: Message) -> None:
            if message["type"] == "http.response.start":
                if delay := self._guesses.delay_for(request, message["status"]):
                    request.state.log["delayed"] = delay
                    await asyncio.sleep(delay)
                closing = [(b"connection", b"close")] if body.unread else []
                message["headers"] = [*message["headers"], *_HEADERS, *closing]
                self._note(request, message["status"], time.monotonic() - began)
            elif body.unread and not message.get("more_body"):
                await send({**message, "more_body": True})
                await body.discard()
                message = {"type": "http.response.body"}
            await send(message)

        refusal = self._foreign_host(request) or self._cross_site(request)
        app = await refuse(request, refusal) if refusal else self._app
        await app(scope, body.receive, answer)

    def _foreign_host(self, request: Request) -> Refusal | None:
        """A web page can point its own name at 127.0.0.1, and with no callers nothing else would stop it."""
        if self._settings.callers or names_our_host(request, self._settings):
            return None
        message = "With no gateway.callers, the Host header must be localhost, a loopback address or public_url's host."
        return Refusal(403, "foreign_host", message)

    def _cross_site(self, request: Request) -> Refusal | None:
        """A browser sends a password that it remembers with any site's form."""
        site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
        if site is not None:
            ours = site in ("same-origin", "none")
        else:
            hosts = {request.headers.get("host", "").lower(), self._public.netloc} - {""}
            ours = origin is None or _parts(origin)[1] in hosts
        if ours or request.method in ("GET", "HEAD"):
            return None
        return Refusal(403, "cross_site", "A web page of another site may not post to the gateway.")

    def _note(self, request: Request, status: int, seconds: float) -> None:
        path = request.scope["path"]
        if path in SOURCE_AT and request.method == "POST":
            self._metrics.count_delivery(SOURCE_AT[path], status)
        if path in _POLLED and status == 200:
            return
        # The route's pattern, never the URL: a mistyped one can have its token anywhere.
        route = getattr(request.scope.get("route"), "path", "(no route)")
        peer = request.client and request.client.host
        fields: dict[str, Any] = {"status": status, "seconds": round(seconds, 3), "peer": peer, **request.state.log}
        level = logging.INFO if status < 400 else logging.WARNING
        logger.log(level, "%s %s", request.method[:10], route, extra={"fields": fields})


class _Body:
    def __init__(self, request: Request, receive: Receive) -> None:
        self._receive = receive
        self.unread = request.headers.get("content-length", "0") != "0" or "transfer-encoding" in request.headers

    async def receive(self) -> Message:
        message = await self._receive()
        self.unread = message.get("more_body", False)
        return message

    async def discard(self) -> None:
        """Many senders read the answer only after sending all, and would see a broken pipe in place of the refusal."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while self.unread:
                    await self.receive()


def names_our_host(request: Request, settings: GatewaySettings) -> bool:
    host = _parts(f"//{request.headers.get('host', 'localhost')}")[0]
    return is_loopback(host) or host == urlsplit(settings.public_url or "").hostname


def _parts(url: str) -> tuple[str, str]:
    """The host, without and with its port."""
    try:
        parts = urlsplit(url.lower())
    except ValueError:
        return "", ""
    return parts.hostname or "", parts.netloc
