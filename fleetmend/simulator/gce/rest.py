"""The HTTP server: a thread for each connection, so that a slow reply holds up nobody else."""

import json
import socket
import socketserver
import threading
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl, unquote

from fleetmend.simulator.gce import contract
from fleetmend.simulator.gce.api import Call
from fleetmend.simulator.gce.errors import ApiError, injected
from fleetmend.simulator.gce.service import Reply, Service
from fleetmend.simulator.gce.traffic import Request, Switch, Traffic
from fleetmend.simulator.gce.world import World

FORM = "application/x-www-form-urlencoded"


class RestServer(socketserver.TCPServer):
    allow_reuse_address = True
    request_queue_size = 256

    def __init__(self, world: World, traffic: Traffic, port: int, services: Mapping[str, Service]) -> None:
        """`services` answer the methods that are not Compute Engine's, by the first part of their names."""
        super().__init__(("127.0.0.1", port), _Handler)
        self.port: int = self.server_address[1]
        self.callback_errors: list[Exception] = []
        self.withheld: set[str] = set()
        self._world, self._traffic, self._services = world, traffic, services
        self._closing = threading.Event()
        self._connections: dict[threading.Thread, socket.socket] = {}
        self._thread = threading.Thread(target=self._accept, name="simulator-rest", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        with suppress(OSError):  # wakes the accepting thread, which thus never has to poll
            socket.create_connection(("127.0.0.1", self.port)).close()
        self._thread.join()
        self.server_close()
        for thread, connection in self._connections.items():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join()

    def _accept(self) -> None:
        while not self._closing.is_set():
            self.handle_request()

    def process_request(self, request: Any, client_address: Any) -> None:
        def serve() -> None:
            try:
                with suppress(ConnectionError):  # clients are killed on purpose
                    self.finish_request(request, client_address)
            finally:
                self.shutdown_request(request)

        thread = threading.Thread(target=serve, name="simulator-request", daemon=True)
        self._connections = {t: c for t, c in self._connections.items() if t.is_alive()} | {thread: request}
        thread.start()

    def respond(self, verb: str, url: str, content: bytes, content_type: str) -> Reply | None:
        """The reply, or None to drop the connection."""
        path, _, query = url.partition("?")
        if (verb, path) == ("GET", "/simulator/requests"):
            return 200, dict(Counter(request.method for request in self._traffic.requests()))
        method, names = contract.route(verb, path)
        names = {name: unquote(value) for name, value in names.items()}
        other = contract.OTHER_APIS.get((verb, path), "")
        if other.startswith("prometheus.") and (verb, content_type) == ("POST", FORM):
            query += "&" + content.decode(errors="replace")
        request = Request(
            method=method.name if method else other or "unknown",
            path=path,
            target=names.get("instance", names.get("reservationSubBlock")),
            query=dict(parse_qsl(query, keep_blank_values=True)),
            body=_parse(content),
            time=time.time(),
        )
        switches = self._traffic.admit(request)
        if other:
            return self._play(self._services[other.partition(".")[0]], request, switches)
        if method is None:
            request.status = 404
            return 404, ApiError(404, "notFound", f"{verb} {path} is not a method of this API.").envelope
        return self._play(_Compute(self._world, method, names, self.withheld), request, switches)

    def _play(self, service: Service, request: Request, switches: list[Switch]) -> Reply | None:
        spoiler = next((switch for switch in switches if switch.kind == "spoil"), None)
        reply = None
        self._call_back(request, [switch for switch in switches if not switch.after_effect])
        if spoiler is None or spoiler.after_effect:
            reply = service.answer(request)
        if spoiler:
            reply = None if spoiler.error is None else service.injected(spoiler.error, spoiler.status)
        request.status = reply[0] if reply else None
        self._call_back(request, [switch for switch in switches if switch.after_effect])
        return None if self._closing.wait(sum(switch.seconds for switch in switches)) else reply

    def _call_back(self, request: Request, switches: list[Switch]) -> None:
        for switch in switches:
            try:
                switch.callback(request)
            except Exception as error:  # raised when the fleet closes; here it would pass for a lost reply
                self.callback_errors.append(error)


@dataclass
class _Compute:
    world: World
    method: contract.Method
    names: dict[str, str]
    withheld: set[str]

    def answer(self, request: Request) -> Reply:
        try:
            contract.check(self.method, self.names, request.query, request.body)
            if self.method.permission in self.withheld:
                return self.injected(403, None)
            call = Call(self.world, self.method, self.names, request.query)
            if self.method is contract.TEST_PERMISSIONS:
                return 200, call.test_permissions((request.body or {}).get("permissions", []), self.withheld)
            return 200, call.answer()
        except ApiError as error:
            return error.status, error.envelope

    def injected(self, error: int | str, status: int | None) -> Reply:
        failure = injected(error, status, self.method.permission, _resource(self.method, self.names))
        return failure.status, failure.envelope


def _resource(method: contract.Method, names: dict[str, str]) -> str:
    """The path up to its last name, which is what a permission applies to."""
    return method.path[: method.path.rindex("}") + 1].format(**names)


def _parse(content: bytes) -> Any:
    try:
        return json.loads(content) if content else None
    except ValueError:
        return content.decode(errors="replace")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: RestServer

    def _handle(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if not length.isdecimal() or "Transfer-Encoding" in self.headers:
            self.send_error(411)
            return
        content = self.rfile.read(int(length))
        complete = len(content) == int(length)
        kind = self.headers.get_content_type()
        reply = self.server.respond(self.command, self.path, content, kind) if complete else None
        if reply is None:
            self.close_connection = True
            return
        payload = json.dumps(reply[1]).encode()
        self.send_response(reply[0])
        self.send_header("Content-Type", "application/json; charset=UTF-8")
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _handle

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are recorded, not logged."""
