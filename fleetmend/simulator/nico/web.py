"""What a site serves over HTTP: NICo's metrics, the REST layer, and NMX-M."""

import base64
import json
import secrets
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

from fleetmend.simulator.nico import metrics, nmxm, rest
from fleetmend.simulator.nico.errors import HttpRefusal, Refusal
from fleetmend.simulator.nico.traffic import Dropped, Request, Traffic
from fleetmend.simulator.nico.world import World

Reply = tuple[int, bytes | Any]
"""A status, with text or with something to send as JSON."""

NMXM_USER = "ro-user"


class WebServer(ThreadingHTTPServer):
    def __init__(self, world: World, traffic: Traffic, *, nmxm: bool, rest: bool) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.world, self.traffic, self.nmxm, self.rest = world, traffic, nmxm, rest
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.rest_token, self.nmxm_password = secrets.token_hex(16), secrets.token_hex(16)
        self._thread = threading.Thread(target=self.serve_forever, args=[0.05], name="simulator-nico-web", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        self._thread.join()


class _Handler(BaseHTTPRequestHandler):
    server: WebServer

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _serve(self) -> None:
        given = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        method, effect = self._route(json.loads(given or "{}"))

        def locked() -> Reply:
            with self.server.world.lock:
                return effect()

        try:
            status, body = self.server.traffic.serve(Request(method, self.path), locked)
        except HttpRefusal as refusal:
            status, body = refusal.status, _error(method, refusal.status, refusal.details)
        except Refusal as refusal:
            status, body = 500, _error(method, 500, refusal.details)
        except Dropped:
            return
        text = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4" if text is body else "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def _route(self, body: Any) -> tuple[str, Callable[[], Reply]]:
        server, url = self.server, urlsplit(self.path)
        match self.command, url.path:
            case "GET", "/metrics":
                return "metrics", lambda: (200, metrics.exposition(server.world))
            case "GET", "/nmx/v1/partitions" if server.nmxm:
                return "nmxm.partitions", lambda: self._nmxm(nmxm.partitions(server.world))
            case "GET", "/nmx/v1/gpus" if server.nmxm:
                return "nmxm.gpus", lambda: self._nmxm(nmxm.gpus(server.world, parse_qs(url.query).get("domain", [])))
        match url.path.split("/")[1:]:
            case "v2", "org", org, name, *path if server.rest and name == server.world.api_name:
                if found := rest.route(server.world, self.command, org, path, parse_qs(url.query), body):
                    return found[0], lambda: self._with_a_token(found[1])
        return "unknown", lambda: (404, _error("unknown", 404, "The requested path could not be found"))

    def _nmxm(self, items: list[Any]) -> Reply:
        expected = base64.b64encode(f"{NMXM_USER}:{self.server.nmxm_password}".encode()).decode()
        if self.headers.get("Authorization") != f"Basic {expected}":
            raise HttpRefusal(401, "Unauthorized")
        if ("nmx", None) in self.server.world.blocks:
            raise HttpRefusal(500, "The controllers did not answer")
        return 200, items

    def _with_a_token(self, effect: Callable[[], Reply]) -> Reply:
        if self.headers.get("Authorization") != f"Bearer {self.server.rest_token}":
            raise HttpRefusal(401, "Request is missing a valid authorization token")
        return effect()


def _error(method: str, status: int, details: str) -> dict[str, Any]:
    if method.startswith("nmxm."):
        return {"httpErrorCode": status, "customErrorCode": "", "description": details}
    return {"source": "nico", "message": details, "data": None}
